"""`makeroom worker`."""

import os
import signal
from typing import Any

import click

from makeroom.cli.common import CPUS, DURATION, MEMORY, resolve_url, url_option
from makeroom.cli.service import log_level, service_name, service_options, signal_when_orphaned
from shared_state.errors import BadInput
from shared_state.request import parse_labels, parse_resources, parse_text

_LIMITS = ("memory", "cpu", "pids", "io")
_POSITIVE = click.IntRange(min=1)


def _pairs(texts: tuple[str, ...], option: str) -> dict[str, str]:
    if bad := [text for text in texts if "=" not in text]:
        raise BadInput(f"{option}: write {bad[0]!r} as NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def _required_limits(text: str) -> tuple[str, ...]:
    names = tuple(name.strip().lower() for name in text.split(",") if name.strip())
    if unknown := [name for name in names if name not in _LIMITS]:
        raise BadInput(f"--require-limits: {unknown[0]!r} is not one of {', '.join(_LIMITS)}")
    return names


@click.command()
@click.argument("queues", metavar="[QUEUE]...", nargs=-1)
@url_option
@click.option("--memory", type=MEMORY, help="The budget. Default: the host's, less a reserve.")
@click.option("--cpus", type=CPUS, help="The budget. Default: the host's, less a reserve.")
@click.option(
    "--reserve-memory", metavar="SIZE", help="Kept from a default budget. Default: a tenth, at most 4g."
)
@click.option("--reserve-cpus", metavar="CPUS", help="Kept from a default budget. Default: 1 of 4 or more.")
@click.option("--resource", "resources", multiple=True, metavar="NAME=COUNT", help="Such as gpu=2.")
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="Such as arch=arm64.")
@click.option("--pool", default="", help="The pool that it belongs to, for autoscaling.")
@click.option("--max-running", type=_POSITIVE, help="The most jobs at once.")
@click.option("--reuse-processes", is_flag=True, help="Run one job after another in the same process.")
@click.option("--spawn", is_flag=True, help="Start job processes anew, for libraries that cannot be forked.")
@click.option("--preload", multiple=True, metavar="MODULE", help="Import this once, ahead of all jobs.")
@click.option(
    "--path", "-P", "paths", multiple=True, default=["."], metavar="DIR", help="Where to import from."
)
@click.option(
    "--limits", type=click.Choice(["auto", "cgroup", "watchdog"]), default="auto", help="How to enforce."
)
@click.option(
    "--require-limits", default="", metavar="NAMES", help="Of memory,cpu,pids,io: refuse to run without."
)
@click.option("--grace", type=DURATION, help="After SIGTERM, stop jobs that still run this much later.")
@click.option("--burst", "-b", is_flag=True, help="Leave when there is nothing more to run.")
@click.option("--max-jobs", type=_POSITIVE, help="Leave after this many jobs.")
@click.option("--max-idle-time", type=DURATION, help="Leave after this long without a job.")
@service_options
def command(**given: Any) -> None:
    """Run jobs from these queues, in this order of preference. Default: the queue `default`."""
    import uvloop

    from makeroom.logs import configure_logging
    from makeroom.worker.main import work
    from makeroom.worker.options import JobOptions, WorkerOptions

    def reserve(name: str, kind: click.ParamType[int]) -> int | None:
        text = given[f"reserve_{name}"]
        return None if text is None else 0 if text.strip() == "0" else kind.convert(text, None, None)

    counts = _pairs(given["resources"], "--resource")
    jobs = JobOptions(
        url=resolve_url(given["url"]),
        worker_name=service_name(given["name"]),
        queues=tuple(dict.fromkeys(parse_text(queue, "QUEUE") for queue in given["queues"])) or ("default",),
        paths=tuple(map(os.path.abspath, given["paths"])),
        preload=given["preload"],
        reuse_processes=given["reuse_processes"],
        spawn=given["spawn"],
        log_level=log_level(given["verbose"], given["quiet"]),
    )
    options = WorkerOptions(
        jobs=jobs,
        reserve_memory=reserve("memory", MEMORY),
        reserve_cpus=reserve("cpus", CPUS),
        resources=parse_resources(
            {k: int(n) if n.isdecimal() else n for k, n in counts.items()}, "--resource"
        ),
        labels=parse_labels(_pairs(given["labels"], "--label"), "--label"),
        required_limits=_required_limits(given["require_limits"]),
        **{
            name: given[name]
            for name in (
                "memory",
                "cpus",
                "pool",
                "max_running",
                "limits",
                "grace",
                "burst",
                "max_jobs",
                "max_idle_time",
            )
        },
    )
    configure_logging(jobs.log_level)
    if given["exit_with_parent"]:
        signal_when_orphaned(signal.SIGQUIT)
    uvloop.run(work(options))
