"""Hard limits for jobs, behind one interface: cgroups, a watchdog, and containers."""

from typing import Literal

from makeroom.limits.interface import (
    CELL_VARIABLE,
    LIMIT_NAMES,
    Cell,
    Enforcer,
    Limits,
    LimitTooLow,
    Usage,
)
from shared_state.errors import MakeroomError

__all__ = [
    "CELL_VARIABLE",
    "LIMIT_NAMES",
    "Cell",
    "Enforcer",
    "LimitTooLow",
    "Limits",
    "Usage",
    "choose_enforcer",
    "sweep",
]


def choose_enforcer(kind: Literal["auto", "cgroup", "watchdog"] = "auto") -> Enforcer:
    """The strongest enforcer that works here. Under cgroup v2 this may move the calling process."""
    from makeroom.limits import cgroup_v1, cgroup_v2, cgroupfs, cgroups, watchdog

    if kind == "watchdog":
        return watchdog.Watchdog("the watchdog was asked for")
    own = cgroupfs.locate()
    try:
        if "memory" in own:
            return cgroup_v1.CgroupV1(own)
        if cgroupfs.UNIFIED in own:
            return cgroup_v2.CgroupV2(own[cgroupfs.UNIFIED])
        raise cgroups.Unavailable("this host has no cgroups")
    except cgroups.Unavailable as reason:
        if kind == "cgroup":
            raise MakeroomError(f"cgroups cannot be used: {reason}") from None
        return watchdog.Watchdog(str(reason))


def sweep(remains: list[str]) -> None:
    """Kill and remove what a dead worker has left, given its `Enforcer.remains()`. Safe to repeat."""
    from functools import partial

    from makeroom.limits import cgroup_v2, cgroupfs, container_folder, marked_tree, watchdog

    def of_kind(kind: str) -> list[str]:
        return [each.removeprefix(kind) for each in remains if each.startswith(kind)]

    cgroupfs.destroy(of_kind("cgroup:"))
    for family in of_kind("marks:"):
        watchdog.kill_until_gone(partial(marked_tree.kill_family, int(family)))
    for prefix in of_kind("containers:"):
        container_folder.clear_all(prefix)
    for leaf in of_kind("leaf:"):
        cgroup_v2.step_back(leaf)
