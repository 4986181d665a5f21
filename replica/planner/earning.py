"""Whether a job that has waited long enough needs a hold, or is only waiting its turn."""

from functools import cached_property
from itertools import islice

from replica.planner.placement import Placement
from replica.planner.views import Backlog, Group, Precedence, Room
from shared_state.records import Head, Terms, Tier

# A job has plenty of chances when this many like it fit an idle worker, and one ending would let it start on
# this many workers. It nearly always starts soon by itself, so it waits `PATIENCE` times longer for a hold.
PLENTY = 4
PATIENCE = 30


class Earning:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.draft = placement.draft
        self._chances: dict[Backlog, int] = {}

    def needs_hold(self, backlog: Backlog, head: Head) -> bool:
        draft = self.draft
        if backlog.terms.tier < Tier.NEW:
            return True
        if draft.settings.policy == "drain":
            return not self._one_ending_would_do(backlog, workers=1)
        patient_until = head.since + PATIENCE * draft.settings.delay
        if draft.now < patient_until and self._has_plenty_of_chances(backlog):
            draft.wake_at(patient_until)
            return False
        return self._is_passed(backlog, head)

    def _has_plenty_of_chances(self, backlog: Backlog) -> bool:
        small = any(backlog.capacity(group) >= PLENTY for group in self.draft.snapshot.groups.values())
        return small and self._one_ending_would_do(backlog, workers=PLENTY)

    def _one_ending_would_do(self, backlog: Backlog, workers: int) -> bool:
        """Whether on that many workers the job would fit after just one of their jobs has ended."""
        if backlog not in self._chances:
            rooms = (
                room for room in self.draft.snapshot.emptiest_first() if self._one_ending_frees(room, backlog)
            )
            self._chances[backlog] = len(list(islice(rooms, workers)))
        return self._chances[backlog] == workers

    def _one_ending_frees(self, room: Room, backlog: Backlog) -> bool:
        self.draft.effort += 1
        lacking = backlog.memory - room.ledger.memory
        for reservation in room.worker.reservations:
            if reservation.terms.size.memory >= lacking and backlog.capacity(room.group):
                ledger = room.ledger.copy()
                ledger.debit(reservation.terms, -1)
                if ledger.admits(backlog.terms):
                    return True
        return False

    def _is_passed(self, backlog: Backlog, head: Head) -> bool:
        """Whether a job of lower rank has started, or is about to, on a worker that could run this one."""
        groups = [group for group in self.draft.snapshot.groups.values() if backlog.capacity(group)]
        self.draft.effort += len(groups)
        for group in groups:
            rank = (group.lane.precedence(backlog.terms), head.order)
            for precedence, (order, since, terms) in group.youngest.items():
                if since >= head.since and (precedence, order) > rank and _differ(terms, backlog.terms):
                    return True
        for group in groups:
            if len(group.lane.ranked) > 1 and (last := self._last_that_fits.get(group)):
                precedence, order, terms = last
                rank = (group.lane.precedence(backlog.terms), head.order)
                if (precedence, order) > rank and _differ(terms, backlog.terms):
                    return True
        return False

    @cached_property
    def _last_that_fits(self) -> dict[Group, tuple[Precedence, int, Terms]]:
        """For each kind of worker, the waiting job of lowest rank that there is room for."""
        draft = self.draft
        last: dict[Group, tuple[Precedence, int, Terms]] = {}
        for room, ranked in self.placement.open_rooms():
            draft.effort += 1 + len(ranked) // 64
            memory, cpus = room.ledger.memory, room.ledger.cpus
            for precedence, order, _, backlog in reversed(ranked):
                if backlog.memory > memory or backlog.cpus > cpus:
                    continue
                if room.group in last and (precedence, order) <= last[room.group][:2]:
                    break
                if draft.slots(backlog) and draft.takes(room, backlog):
                    last[room.group] = (precedence, order, backlog.terms)
                    break
        return last


def _differ(one: Terms, other: Terms) -> bool:
    """Equal jobs take equal gaps, so one cannot starve the other even if it gets ahead."""
    return one.size != other.size or one.project != other.project
