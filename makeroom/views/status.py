import time
from collections import Counter
from collections.abc import Callable, Iterator

from redis import RedisError
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from makeroom.client.figures import show_bytes, show_seconds, show_size
from makeroom.client.status import HoldStatus, Status, WorkerStatus
from makeroom.text import counted
from makeroom.views.parts import line, shortened, table

_STATE_STYLES = {"idle": "dim", "busy": "green", "held": "yellow", "draining": "yellow", "lost": "red"}
_CLASSES_SHOWN = 20
_FAILURES_SHOWN = 5
_KINDS_SHOWN = 3


def hold_line(worker: str, hold: HoldStatus) -> Text:
    jobs = shortened(hold.description) + (f" x {hold.count}" if hold.count > 1 else "")
    start = (
        "" if not hold.expected_start_in else f"; it should start in {show_seconds(hold.expected_start_in)}"
    )
    return line(f"Making room on {worker} for {jobs} ({show_size(hold.memory, hold.cpus)}){start}", "yellow")


def _jobs(worker: WorkerStatus) -> str:
    kinds = Counter(job.kind for job in worker.jobs).most_common()
    shown = [f"{count} {shortened(kind, 24)}" for kind, count in kinds[:_KINDS_SHOWN]]
    rest = sum(count for _, count in kinds[_KINDS_SHOWN:])
    return ", ".join([*shown, f"{rest} more"] if rest else shown)


def _workers(status: Status) -> Iterator[RenderableType]:
    yield table(
        ("WORKER", "STATE", "RESERVED", "USED", "CPUS", "JOBS"),
        (
            (
                worker.name,
                line(worker.state, _STATE_STYLES[worker.state]),
                f"{show_bytes(worker.memory_reserved)} / {show_bytes(worker.memory)}",
                show_bytes(worker.memory_used),
                f"{worker.cpus_reserved:g} / {worker.cpus:g}",
                _jobs(worker),
            )
            for worker in status.workers
        ),
    )
    yield from (hold_line(worker.name, worker.hold) for worker in status.workers if worker.hold)


def _waiting(status: Status) -> Iterator[RenderableType]:
    yield table(
        ("WAITING", "QUEUE", "KIND", "SIZE", "OLDEST", "REASON"),
        (
            (
                f"{each.count:,}",
                each.queue,
                shortened(each.kind),
                show_size(each.memory, each.cpus),
                "" if each.oldest_age is None else show_seconds(each.oldest_age),
                each.reason,
            )
            for each in status.waiting[:_CLASSES_SHOWN]
        ),
    )
    if status.waiting_classes > _CLASSES_SHOWN:
        yield line(f"and {status.waiting_classes - _CLASSES_SHOWN:,} more classes", "dim")


def _queues(status: Status) -> Iterator[RenderableType]:
    yield table(
        ("QUEUE", "WORKERS", "QUEUED", "SCHEDULED", "DEFERRED", "FAILED"),
        (
            (q.name, *(f"{n:,}" for n in (q.workers, q.queued, q.scheduled, q.deferred, q.failed)))
            for q in status.queues
        ),
    )


def _projects(status: Status) -> Iterator[RenderableType]:
    yield table(
        ("PROJECT", "SIZE", "RUNNING", "RESERVED", "WAITING"),
        (
            (
                each.name,
                show_bytes(each.memory) if each.memory else "default",
                f"{each.running:,}" + (f" / {each.max_running:,}" if each.max_running else ""),
                show_bytes(each.memory_reserved),
                f"{each.waiting:,}",
            )
            for each in status.projects
        ),
    )


def _failures(status: Status) -> Iterator[RenderableType]:
    yield table(
        ("FAILED", "JOB", "REASON", "AGO"),
        (
            (shortened(each.description), each.job, line(each.reason, "red"), show_seconds(each.age))
            for each in status.failures[:_FAILURES_SHOWN]
        ),
    )


def render_status(status: Status) -> Group:
    fleet = f"{counted(len(status.replicas), 'replica')}, {counted(len(status.workers), 'worker')}"
    parts: list[RenderableType] = [
        line(f"{fleet}; {status.running:,} running, {status.queued:,} queued; policy {status.policy}", "bold")
    ]
    for amiss, warning in (
        (not status.replicas, "No replica is running, so no job starts; start one with `makeroom replica`."),
        (not status.workers, "No worker is running; start one with `makeroom worker`."),
        (status.suspended, "RQ is suspended, so no job starts; `rq resume` ends that."),
    ):
        if amiss:
            parts.append(line(warning, "red"))
    for rows, section in (
        (status.workers, _workers),
        (status.waiting, _waiting),
        (status.queues, _queues),
        (status.projects, _projects),
        (status.failures, _failures),
    ):
        if rows:
            parts += ["", *section(status)]
    return Group(*parts)


def watch_status(out: Console, read: Callable[[], Status], seconds: float) -> None:
    """Show the status until interrupted, also through an outage of Redis."""
    with Live(console=out, auto_refresh=False) as live:
        while True:
            try:
                view: RenderableType = render_status(read())
            except RedisError as error:
                view = line(f"Redis does not answer: {error}", "red")
            if out.is_terminal:
                live.update(view, refresh=True)
            else:
                out.print(view, "")
            time.sleep(seconds)
