"""Run times, learned from the recent attempts of each project and kind."""

from bisect import bisect_right
from collections.abc import Sequence

from replica.planner.ledger import UNLIMITED
from shared_state.records import Sample, Terms

NEVER = UNLIMITED
# Room clears when the last of several jobs ends, so each is taken to be somewhat slower than the median.
EXPECTED_QUANTILE = 0.6
LIKELY_QUANTILE = 0.95
# A job that has outlived all its history is expected to run this much longer again.
OVERRUN = 0.5


class Estimator:
    def __init__(self) -> None:
        self._samples: dict[tuple[str, str], Sequence[Sample]] = {}
        self._sorted: dict[tuple[str, str], list[int]] = {}  # on demand: most passes need no estimate

    def learn(self, project: str, kind: str, samples: Sequence[Sample]) -> None:
        self._sorted.pop((project, kind), None)
        if samples:
            self._samples[project, kind] = samples
        else:
            self._samples.pop((project, kind), None)

    def _run_times(self, terms: Terms) -> list[int]:
        key = (terms.project, terms.kind)
        if key not in self._sorted:
            if key not in self._samples:
                return []
            self._sorted[key] = sorted([each.run_time for each in self._samples[key] if not each.oom_killed])
        return self._sorted[key]

    def expected(self, terms: Terms, elapsed: int) -> int:
        """The whole run time of a job that has run for `elapsed`, or NEVER."""
        times = self._run_times(terms)
        shorter = bisect_right(times, elapsed)
        if shorter < len(times):
            run_time = times[shorter + int((len(times) - shorter) * EXPECTED_QUANTILE)]
        else:
            run_time = int(elapsed * (1 + OVERRUN)) if times else NEVER
        return max(elapsed + 1, min(run_time, terms.timeout or NEVER))

    def at_most(self, terms: Terms) -> int:
        """A run time that a new job will very likely stay within, or NEVER."""
        times = self._run_times(terms)
        if not times:
            return terms.timeout or NEVER
        # A short history has not shown its tail yet.
        run_time = times[int(len(times) * LIKELY_QUANTILE)] * (len(times) + 2) // len(times)
        return min(run_time + 1, terms.timeout or NEVER)
