"""What a worker exports about itself. The fleet's metrics need none of it."""

from makeroom.telemetry.instruments import OWN_CPUS, OWN_MEMORY, OWN_RUNNING, Readings
from makeroom.worker.attempt import Stage
from makeroom.worker.supervisor import Supervisor
from shared_state.records import Size
from shared_state.units import MIB


def worker_readings(supervisor: Supervisor, budget: Size) -> Readings:
    # Copied in one step, since the worker's own thread changes it.
    running = [attempt for attempt in supervisor.attempts.copy().values() if attempt.stage != Stage.ENDED]
    return {
        (OWN_RUNNING, ()): [len(running)],
        (OWN_MEMORY, ("budget",)): [budget.memory * MIB],
        (OWN_MEMORY, ("reserved",)): [sum(attempt.terms.size.memory for attempt in running) * MIB],
        (OWN_MEMORY, ("used",)): [sum(attempt.memory for attempt in running) * MIB],
        (OWN_CPUS, ("budget",)): [budget.cpus / 100],
        (OWN_CPUS, ("reserved",)): [sum(attempt.terms.size.cpus for attempt in running) / 100],
    }
