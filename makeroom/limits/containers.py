"""Command jobs with an image, in Podman or Docker."""


def remove_all(owner_name: str) -> None:
    """Remove the containers of one worker."""
