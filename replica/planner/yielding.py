"""When a hold gives up its worker, or its place under the cap, to another job's hold."""

from replica.planner.draft import Draft
from replica.planner.views import Room
from shared_state.records import Head, Hold, Terms

# A job that needs at most this part of another's memory or CPUs finds room far more easily.
MUCH_SMALLER = 1 / 3


def gives_way(draft: Draft, hold: Hold, room: Room, terms: Terms, order: int) -> bool:
    if hold.offered:
        return False
    if draft.overrules(room, terms, hold):
        return True
    if draft.settings.policy == "drain" or hold.job == hold.class_id:
        return False
    # Among equals in precedence a hold never goes to a smaller job, so none can be passed round in a circle.
    held, wanted = hold.terms.size, terms.size
    if held.memory > wanted.memory or held.cpus > wanted.cpus or held.resources not in ((), wanted.resources):
        return False
    if room.group.lane.precedence(terms) != room.group.lane.precedence(hold.terms):
        return False
    if order < hold.order:
        return True
    much_smaller = min(held.memory / wanted.memory, held.cpus / wanted.cpus) <= MUCH_SMALLER
    return much_smaller and draft.now < Head(hold.job, hold.order).since + draft.settings.max


def yielding_holds(draft: Draft, terms: Terms, order: int) -> list[tuple[Hold, Room]]:
    """The holds that would give way to such a job, those of lowest rank first."""
    draft.effort += len(draft.held) // 4
    holds = [(hold, room) for hold, room in draft.holds() if gives_way(draft, hold, room, terms, order)]
    return sorted(holds, key=lambda pair: (-pair[0].terms.tier, pair[0].terms.priority, -pair[0].order))
