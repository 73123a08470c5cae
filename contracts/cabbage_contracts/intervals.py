"""Means and their 95% intervals. docs/scoring.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean, stdev

_Z = NormalDist().inv_cdf(0.975)
# Imagined clusters of the greatest possible spread, so that a few like scores don't look certain.
_PRIOR_CLUSTERS = 2
# Sums differ in their last bits with the order of rows, and so between databases.
_DIGITS = 12


@dataclass(frozen=True)
class Moments:
    """Sums over clusters, where a cluster has `size` questions whose scores add up to `total`."""

    clusters: int
    size: float
    total: float
    size_squared: float
    total_squared: float
    size_by_total: float

    @property
    def mean(self) -> float:
        return round(self.total / self.size, _DIGITS)

    def scaled_to(self, size: float) -> "Moments":
        by = size / self.size
        squares = (self.size_squared, self.total_squared, self.size_by_total)
        return Moments(self.clusters, size, self.total * by, *(square * by**2 for square in squares))


def interval(moments: Moments, low: float, high: float) -> tuple[float, float]:
    """Wilson's interval, at the number of independent right-or-wrong answers that would vary as much."""
    m, span, mean = moments, high - low, moments.total / moments.size
    share = min(max((mean - low) / span, 0), 1)
    widest = share * (1 - share) * m.size_squared / m.clusters
    effective = m.size**2 / m.size_squared
    if m.clusters > 1 and widest > 1e-9:
        observed = max(m.total_squared - 2 * mean * m.size_by_total + mean**2 * m.size_squared, 0) / span**2
        effective *= widest * (m.clusters + _PRIOR_CLUSTERS) / (observed + _PRIOR_CLUSTERS * widest)
    pull = _Z**2 / effective
    centre = (share + pull / 2) / (1 + pull)
    reach = sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return round(low + span * max(centre - reach, 0), _DIGITS), round(
        low + span * min(centre + reach, 1), _DIGITS
    )


def over_repeats(means: Sequence[float]) -> tuple[float, float] | None:
    """The paper's figure: the mean of the repeats' means, and 1.96 standard errors of it."""
    if len(means) < 2:
        return None
    return round(fmean(means), _DIGITS), round(1.96 * stdev(means) / sqrt(len(means)), _DIGITS)
