"""Errors that users are meant to read: each says what happened and what to do next."""


class MakeroomError(Exception):
    """An expected failure, shown as a message and never as a traceback."""


class BadInput(MakeroomError, ValueError):
    """Something that a user typed or saved cannot be used."""


class UnusableServer(MakeroomError):
    """Redis cannot be reached, or cannot hold a fleet."""
