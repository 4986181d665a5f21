"""Stage: hold workers for jobs that would otherwise starve, and move holds to workers that are sooner."""

from collections.abc import Iterator
from itertools import islice

from replica.planner.caps import Caps, hold_length, schedule
from replica.planner.earning import Earning
from replica.planner.estimator import NEVER
from replica.planner.forecast import fits_at
from replica.planner.placement import Placement
from replica.planner.views import Backlog, Room, jobs_by_rank
from shared_state.decisions import TakeHold
from shared_state.records import Head, Hold

# These two bound a pass on a large fleet: the workers compared for a hold, and the searches per pass.
MAX_CANDIDATES = 64
MAX_SEARCHES = 12
# A hold moves only when that leaves at most this part of its wait, and gains at least `hold.after`.
CLEARLY_SOONER = 0.7


class Holding:
    def __init__(self, placement: Placement, caps: Caps) -> None:
        self.draft = placement.draft
        self.snapshot = placement.snapshot
        self.caps = caps
        self.earning = Earning(placement)
        self._starts: dict[tuple[Room, Backlog], int] = {}

    def take_holds(self) -> None:
        """Every replica goes through all the jobs, so the cap goes by rank whoever decides each job."""
        draft, snapshot = self.draft, self.snapshot
        draft.effort += len(snapshot.backlogs) // 4
        closed: set[Backlog] = set()
        room_now: dict[Backlog, int] = {}
        searches = 0
        singles = (backlog for backlog in snapshot.backlogs.values() if not backlog.gang)
        for backlog, index in jobs_by_rank(singles, closed):
            heads = backlog.waiting.heads
            if index >= min(len(heads), draft.slots(backlog)):
                closed.add(backlog)
                if searches and index == len(heads):
                    draft.wake_at(draft.now)  # the jobs behind its heads rank above the rest
                    return
                continue
            head, due = heads[index], draft.due_at(backlog, index)
            if head.job in draft.held:
                continue
            if due > draft.now:
                draft.wake_at(due)
                if head.order > 0 and head.job not in snapshot.cooldowns:
                    closed.add(backlog)
                continue
            if not self.earning.needs_hold(backlog, head):
                closed.add(backlog)
                continue
            if max(self.caps.free().values(), default=0) <= 0 and not self._yielding(backlog):
                return
            if backlog not in room_now:
                room_now[backlog] = draft.room_for(backlog, len(heads))
            if index < room_now[backlog]:
                continue
            if not self._take(backlog, head):
                closed.add(backlog)
            elif (searches := searches + 1) == MAX_SEARCHES:
                draft.wake_at(draft.now)
                return

    def move_holds(self) -> None:
        draft, snapshot, now = self.draft, self.snapshot, self.draft.now
        earlier, draft.agenda.move_checks = draft.agenda.move_checks, {}
        searches = 0
        for hold, room in draft.holds():
            backlog = snapshot.backlogs.get(hold.class_id)
            if not backlog or backlog.gang or hold.offered or hold.terms != backlog.terms:
                continue
            # The second half of a hold's life is spent on one worker, or moving could starve the job.
            settle_by = hold.deadline - hold_length(draft, hold.job) // 2
            check = max(earlier.get(hold.job, 0), hold.since + draft.settings.delay)
            if check <= now < settle_by and searches < MAX_SEARCHES:
                check = now + draft.settings.delay
                if self._decides(backlog, hold.job):
                    searches += 1
                    start = self._move(backlog, hold, room, settle_by)
                    check = max(check, now + (min(start, settle_by) - now) // 16)
            draft.agenda.move_checks[hold.job] = check
            if max(check, now) < settle_by and self._decides(backlog, hold.job):
                draft.wake_at(max(check, now))

    def _decides(self, backlog: Backlog, job: str) -> bool:
        return self.snapshot.decides(job, self.snapshot.replicas_for(backlog))

    def _yielding(self, backlog: Backlog) -> list[tuple[Hold, Room]]:
        """The holds that would give way to this class, those of lowest rank first."""
        holds = [
            (hold, room)
            for hold, room in self.draft.holds()
            if not hold.offered and self.draft.overrules(room, backlog.terms, hold)
        ]
        self.draft.effort += len(self.draft.held) // 2
        return sorted(holds, key=lambda pair: (-pair[0].terms.tier, pair[0].terms.priority, -pair[0].order))

    def _candidates(self, backlog: Backlog, owners: set[str | None]) -> Iterator[Room]:
        draft = self.draft
        draft.effort += len(self.snapshot.rooms) // 32
        for room in self.snapshot.emptiest_first():
            if room.owner in owners and room.could_run(backlog) and room.name not in self.caps.claimed:
                hold = draft.hold_on(room)
                if not hold or (not hold.offered and draft.overrules(room, backlog.terms, hold)):
                    yield room

    def _start(self, room: Room, backlog: Backlog) -> int:
        if self.draft.settings.policy == "drain":
            return NEVER
        if (room, backlog) not in self._starts:
            self.draft.effort += 1 + len(room.worker.reservations) // 2
            self._starts[room, backlog] = fits_at(
                self.snapshot.estimator, room, backlog.terms, self.draft.now
            )
        return self._starts[room, backlog]

    def _best(self, backlog: Backlog, owners: set[str | None]) -> Room | None:
        rooms = list(self._candidates(backlog, owners))
        starts = {room: self._start(room, backlog) for room in islice(rooms, MAX_CANDIDATES)}
        soonest = min(starts.values(), default=NEVER)
        if soonest < NEVER:
            rooms = [room for room, start in starts.items() if start == soonest]
        self.draft.effort += len(rooms) // 2
        return min(rooms, key=lambda room: (room.running, -room.worker.free_memory, room.name), default=None)

    def _take(self, backlog: Backlog, head: Head) -> bool:
        draft, free, yielding = self.draft, self.caps.free(), self._yielding(backlog)
        owners = {owner for owner, places in free.items() if places > 0}
        owners.update(room.owner for _, room in yielding if free[room.owner] == 0)
        room = self._best(backlog, owners)
        if not room:
            return False
        if not self._decides(backlog, head.job):
            self.caps.claimed.add(room.name)
            return True
        in_the_way = draft.hold_on(room)
        if not in_the_way and free[room.owner] <= 0:
            in_the_way = next(hold for hold, other in yielding if other.owner == room.owner)
        if in_the_way:
            draft.release(in_the_way.job, "outranked")
        planned, deadline = schedule(draft, head.job, self._start(room, backlog))
        self._hold(backlog, head.job, head.order, room, planned, deadline)
        return True

    def _move(self, backlog: Backlog, hold: Hold, present: Room, settle_by: int) -> int:
        """Returns when the job is now expected to start."""
        draft, now, free = self.draft, self.draft.now, self.caps.free()
        free[present.owner] += 1
        start = self._start(present, backlog)
        room = self._best(backlog, {owner for owner, places in free.items() if places > 0})
        if not room or draft.hold_on(room):
            return start
        sooner = self._start(room, backlog)
        if sooner > min(settle_by, start - draft.settings.delay, now + (start - now) * CLEARLY_SOONER):
            return start
        planned, deadline = schedule(draft, hold.job, sooner)
        self._hold(backlog, hold.job, hold.order, room, planned, min(deadline, hold.deadline), present.name)
        return sooner

    def _hold(
        self,
        backlog: Backlog,
        job: str,
        order: int,
        room: Room,
        planned: int | None,
        deadline: int,
        moves_from: str = "",
    ) -> None:
        cap, peers = self.caps.limits[room.owner], self.caps.peers(room.owner)
        reason = "sooner" if moves_from else "fewest-jobs" if planned is None else "soonest"
        workers = ((room.name, 1),)
        self.draft.take_hold(
            TakeHold(
                job,
                backlog.id,
                backlog.terms,
                workers,
                order,
                planned,
                deadline,
                cap,
                peers,
                moves_from,
                reason,
            )
        )
        self.draft.wake_at(deadline)
