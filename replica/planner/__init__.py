"""Every scheduling decision, as pure functions of a snapshot and the time."""

from replica.planner.demand import pending_workers
from replica.planner.explain import Why, explain_waiting
from replica.planner.refills import refills
from replica.planner.refusals import never_fits
from replica.planner.rendezvous import rendezvous
from replica.planner.snapshot import Snapshot
from replica.planner.stages import Plan, plan
from replica.planner.terms import Refusal

__all__ = [
    "Plan",
    "Refusal",
    "Snapshot",
    "Why",
    "explain_waiting",
    "never_fits",
    "pending_workers",
    "plan",
    "refills",
    "rendezvous",
]
