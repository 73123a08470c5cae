"""The one test behind `compare` and every rank, on arrays alone. docs/comparing.md gives the method.

Every run ends with a report, so this does without SciPy and statsmodels, which are slow to import.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import erfc, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)
# The share of the metric's range from which a cluster's difference counts as one whole difference seen.
_NOTICEABLE = 0.1
# Sums differ in their last bits with the order of rows, and so between databases.
DIGITS = 12


@dataclass(frozen=True)
class Difference:
    """The mean of a - b over the questions that both have. `p` is `p_raw` until it is corrected."""

    mean: float
    ci95: tuple[float, float]
    p_raw: float
    p: float
    questions: int
    clusters: int

    @property
    def significant(self) -> bool:
        return self.p < ALPHA

    def reversed(self) -> "Difference":
        return replace(self, mean=0.0 - self.mean, ci95=(0.0 - self.ci95[1], 0.0 - self.ci95[0]))


Pairs = dict[tuple[int, int], Difference]


def pairwise(scores: Floats, clusters: Integers, span: float = 1, strata: Integers | None = None) -> Pairs:
    """Every pair of models, as one Holm family, keyed by their rows in `scores`, the lower first.

    `scores` is models by questions, with repeats averaged and NaN for no score. `span` is the width of the
    metric's range. With `strata`, each stratum weighs the same. A pair with nothing in common is left out.
    """
    members = np.unique(clusters, return_inverse=True)[1]
    found = {
        (a, b): difference
        for a, b in combinations(range(len(scores)), 2)
        if (difference := _tested(scores[a] - scores[b], members, span, strata))
    }
    corrected = holm([difference.p_raw for difference in found.values()])
    return {pair: replace(found[pair], p=p) for pair, p in zip(found, corrected, strict=True)}


def ranks(pairs: Pairs, ranked: Collection[int]) -> dict[int, int]:
    """For each of the `ranked` models, 1 plus the number of them that are significantly better."""
    places = dict.fromkeys(ranked, 1)
    for (a, b), difference in pairs.items():
        if difference.significant and a in places and b in places:
            places[b if difference.mean > 0 else a] += 1
    return places


def holm(raw: Sequence[float]) -> Iterable[float]:
    corrected, highest = [1.0] * len(raw), 0.0
    for smaller, index in enumerate(sorted(range(len(raw)), key=raw.__getitem__)):
        corrected[index] = highest = max(highest, min(raw[index] * (len(raw) - smaller), 1.0))
    return corrected


def _tested(gaps: Floats, members: Integers, span: float, strata: Integers | None) -> Difference | None:
    """A score test on the clusters' totals, and the differences that it would not reject."""
    known = ~np.isnan(gaps)
    if not (count := int(known.sum())):
        return None
    gaps, members = gaps[known] / span, members[known]
    weights = np.ones(count) if strata is None else 1 / np.bincount(strata[known])[strata[known]]
    weights *= count / weights.sum()
    sizes, totals = np.bincount(members, weights), np.bincount(members, weights * gaps)
    clusters, sizes_squared = int(np.count_nonzero(sizes)), float(np.square(sizes).sum())
    mean = round(float(totals.sum()) / count, DIGITS + 1)
    # Models that have hardly differed yet may still do so. This allowance fades as differences are seen.
    seen = float(np.minimum(np.abs(totals) / _NOTICEABLE, 1).sum())
    unseen = _Z**2 / (1 + seen) * sizes_squared / clusters
    spread = float(np.square(totals - mean * sizes).sum()) + unseen

    z = abs(mean) * count / sqrt(spread + mean**2 * sizes_squared)
    p = float(f"{erfc(z / sqrt(2)):.10g}")
    room = count**2 - _Z**2 * sizes_squared
    reach = _Z * sqrt(spread / room) if room > 0 else 2
    low, middle, high = (
        round(span * value, DIGITS) + 0.0 for value in (max(mean - reach, -1), mean, min(mean + reach, 1))
    )
    return Difference(middle, (low, high), p, p, count, clusters)
