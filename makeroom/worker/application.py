"""Loads the users' application, in the fork server or a spawned job process."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from makeroom.worker import django_support
from makeroom.worker.log_setup import set_up_logging
from makeroom.worker.options import JobOptions
from makeroom.worker.rq_settings import read_settings
from shared_state.errors import BadInput

_OUR_PACKAGES = ("replica", "shared_state")


def check_paths(paths: tuple[str, ...]) -> None:
    """Jobs would get our package where they import theirs."""
    for path in paths:
        is_our_checkout = Path(path, "makeroom", "worker").is_dir()
        for name in _OUR_PACKAGES:
            spec = PathFinder.find_spec(name, [path])
            if spec and spec.origin and not is_our_checkout:
                raise BadInput(
                    f"your application has a top-level `{name}` ({spec.origin}), and so has makeroom; "
                    "rename it or move it into a package"
                )


def load_application(options: JobOptions) -> None:
    sys.path.extend(options.paths)
    set_up_logging(options, read_settings(options.settings, options.paths).get("DICT_CONFIG"))
    django_support.set_up()
    for module in options.preload:
        importlib.import_module(module)
