"""When a task has been asked enough. docs/precision.md gives the rule."""

from array import array
from collections.abc import Hashable, Mapping, Sequence

from cabbage_contracts.intervals import Moments, interval

BLOCK = 100
MATCHED, JUDGED = (0, 1), (1, 5)
_LEAST_AHEAD, _MOST_AHEAD = 100, 1000
# Scores of 1-5 look precise until the first of their rare 1s turns up. So a judged task goes on until
# a score that comes with a chance of the precision is expected this many times.
_RARE_SCORES = 8

# For each question of a block, its score with repeats averaged. None where it stays out of the mean.
Scores = Sequence[float | None]


class _Sums:
    """The moments of one leaderboard cell, as its questions come in."""

    def __init__(self) -> None:
        self._sizes, self._totals = array("i"), array("d")
        self.moments = Moments(0, 0, 0, 0, 0, 0)

    def add(self, clusters: Sequence[int], scores: Scores, count: int) -> None:
        """Clusters are numbered from 0, and there are `count` so far."""
        sizes, totals, m = self._sizes, self._totals, self.moments
        sizes.extend([0] * (count - len(sizes)))
        totals.extend([0] * (count - len(totals)))
        known, size, total = m.clusters, m.size, m.total
        size_squared, total_squared, size_by_total = m.size_squared, m.total_squared, m.size_by_total
        largest = m.largest or 0
        for cluster, score in zip(clusters, scores, strict=True):
            if score is not None:
                n, t = sizes[cluster], totals[cluster]
                sizes[cluster], totals[cluster] = n + 1, t + score
                known, size, total = known + (not n), size + 1, total + score
                largest = max(largest, n + 1)
                size_squared += 2 * n + 1
                total_squared += score * (2 * t + score)
                size_by_total += t + score * (n + 1)
        self.moments = Moments(known, size, total, size_squared, total_squared, size_by_total, largest)


class Prefix:
    """A task's first questions, taken a block at a time until the intervals on them are narrow enough.

    `ranges` has the lowest and highest score of each of its cells: a model, a metric and a judge.
    """

    def __init__(self, questions: int, precision: float, ranges: Mapping[Hashable, tuple[int, int]]) -> None:
        self.size = 0
        self._questions, self._precision, self._ranges = questions, precision, ranges
        self._reach = 1.0
        self._fewest = _RARE_SCORES / precision if JUDGED in ranges.values() else 0
        self._clusters: dict[int, int] = {}
        self._sums = {cell: _Sums() for cell in ranges}

    @property
    def is_final(self) -> bool:
        is_precise = self._reach <= self._precision and self.size >= self._fewest
        return is_precise or self.size == self._questions

    @property
    def next_size(self) -> int:
        """With the block that the next decision waits for."""
        return self.size if self.is_final else min(self.size + BLOCK, self._questions)

    @property
    def horizon(self) -> int:
        """How many questions may be asked by now. It changes what is paid for, and never the cut-off."""
        if self.is_final:
            return self.size
        # An interval narrows with the root of the count. Half of the way there is seldom too far.
        to_go = self.size * (min(self._reach / self._precision, self._questions) ** 2 - 1)
        return min(self.next_size + int(min(max(to_go / 2, _LEAST_AHEAD), _MOST_AHEAD)), self._questions)

    def extend(self, clusters: Sequence[int], scores: Mapping[Hashable, Scores]) -> None:
        numbers = [self._clusters.setdefault(cluster, len(self._clusters)) for cluster in clusters]
        for cell, of_cell in scores.items():
            self._sums[cell].add(numbers, of_cell, len(self._clusters))
        self.size += len(clusters)
        self._reach = max(map(self._reach_of, self._ranges))

    def interval_of(self, cell: Hashable) -> tuple[float, float]:
        moments, whole = self._sums[cell].moments, self._ranges[cell]
        return interval(moments, *whole) if moments.size else whole

    def _reach_of(self, cell: Hashable) -> float:
        """The longer side of its interval, as a share of its range."""
        moments, (lowest, highest) = self._sums[cell].moments, self._ranges[cell]
        if not moments.size:
            return 1
        low, high = self.interval_of(cell)
        return max(moments.mean - low, high - moments.mean) / (highest - lowest)
