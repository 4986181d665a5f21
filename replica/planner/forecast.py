"""When a worker is expected to have room, and what may run on it meanwhile."""

from collections.abc import Iterator

from replica.planner.estimator import NEVER, Estimator
from replica.planner.ledger import UNLIMITED, Ledger
from replica.planner.views import Room
from shared_state.config import HoldSettings
from shared_state.records import Hold, Terms, Tier

# How long a passage serves a worker on which nothing changes.
PASSAGE_LIFE = 1000


def clearing(estimator: Estimator, room: Room, terms: Terms, now: int) -> Iterator[tuple[int, Ledger]]:
    """The worker's ledger now and after each of its jobs has ended, with the time; it changes in place."""
    ledger = room.ledger.copy()
    yield now, ledger
    # Among jobs that may never end, those of the same project free its share as well.
    endings = sorted(
        (
            min(NEVER, each.since + estimator.expected(each.terms, now - each.since)),
            each.terms.project != terms.project,
            index,
            each,
        )
        for index, each in enumerate(room.worker.reservations)
    )
    for end, _, _, reservation in endings:
        for _ in reservation.jobs:
            ledger.debit(reservation.terms, -1)
            yield end, ledger
    if endings and (excess := room.worker.excess_memory):
        ledger.memory += excess
        ledger.live += excess
        yield endings[-1][0], ledger


def fits_at(estimator: Estimator, room: Room, terms: Terms, now: int) -> int:
    """When one such job is expected to fit if nothing else starts there, or NEVER."""
    for end, ledger in clearing(estimator, room, terms, now):
        if ledger.admits(terms):
            return end
    return NEVER


class Passage:
    """What a held worker can take without delaying the hold."""

    def __init__(
        self, estimator: Estimator, settings: HoldSettings, room: Room, hold: Hold, now: int
    ) -> None:
        self.estimator = estimator
        # Fixed when the hold is taken, so that short jobs cannot push the start back again and again.
        limit = hold.since + settings.max // 2 if hold.planned_start is None else hold.planned_start
        self.good_until = min(now + PASSAGE_LIFE, limit if now < limit else NEVER)

        start, self.spare = NEVER, room.ledger
        for end, ledger in clearing(estimator, room, hold.terms, now):
            self.spare = ledger
            if ledger.admits(hold.terms) >= hold.count:
                start = end
                break
        self.spare.debit(hold.terms, hold.count)
        if hold.job == hold.class_id and hold.planned_start is not None:
            start = hold.planned_start  # a gang starts when the last of its workers is ready
        self.short_until = min(start, limit) if start < NEVER and hold.terms.tier == Tier.NEW else now

        # Whatever the estimates, the jobs let in beside the hold must leave room for it.
        self.beside = Ledger(room.group.profile)
        self.beside.debit(hold.terms, hold.count)
        for each in room.worker.reservations:
            if each.since >= hold.since and max(now, each.since + estimator.at_most(each.terms)) >= limit:
                self.beside.debit(each.terms, len(each.jobs))

    def is_short(self, terms: Terms, now: int) -> bool:
        return now + self.estimator.at_most(terms) <= self.short_until

    def lets_through(self, terms: Terms, now: int) -> int:
        if self.is_short(terms, now):
            return UNLIMITED
        return self.spare.admits(terms) and min(self.spare.admits(terms), self.beside.fits(terms))

    def after(self, terms: Terms, count: int, now: int) -> "Passage":
        if self.is_short(terms, now):
            return self
        twin = Passage.__new__(Passage)
        vars(twin).update(vars(self), spare=self.spare.copy(), beside=self.beside.copy())
        twin.spare.debit(terms, count)
        twin.beside.debit(terms, count)
        return twin
