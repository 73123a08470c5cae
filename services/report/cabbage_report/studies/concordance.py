"""How well pairs of scorers agree on a scale of 1 to 5, where questions are the sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import atanh, sqrt, tanh

import numpy as np
from numpy.typing import NDArray

from cabbage_report.studies.estimates import Floats, correlation

MEASURES = ("rho", "tau", "kappa", "mean_error", "mean_absolute_error")
FEWEST = 5  # answers for a coefficient, and questions for an interval

# Each side has a score for every item, NaN where it gave none.
Pair = tuple[Floats, Floats]
Mask = NDArray[np.bool_]
Clusters = NDArray[np.int64]

_COEFFICIENTS = MEASURES[:3]
_RANGES = {"mean_error": (-4, 4), "mean_absolute_error": (0, 4), "kappa_gap": (-2, 2)}
_GROUPS = 30
_DIGITS = 10


@dataclass(frozen=True)
class Figure:
    value: float | None
    ci95: tuple[float, float] | None = None


def shared(pair: Pair) -> Mask:
    return np.isfinite(pair[0] + pair[1])


def covered(pairs: Sequence[Pair], size: int) -> Mask:
    """The items that some pair has both scores for."""
    return np.asarray(np.any([np.zeros(size, bool), *map(shared, pairs)], axis=0))


def agreement(pairs: Sequence[Pair], clusters: Clusters) -> dict[str, Figure]:
    """Each measure is taken pair by pair, and averaged by how many items each pair shares."""
    inside = covered(pairs, len(clusters))
    return _jackknifed(MEASURES, lambda kept: _averaged(pairs, kept, _measures), clusters, inside)


def measures_of(pair: Pair) -> dict[str, float | None]:
    values = _averaged([pair], shared(pair), _measures)
    return {name: _rounded(value) for name, value in zip(MEASURES, values, strict=True)}


def kappa_gap(judged: Sequence[Pair], people: Sequence[Pair], clusters: Clusters) -> Figure:
    """The judge's kappa less the raters', on the items that the judge and two raters scored."""
    inside = covered(judged, len(clusters)) & covered(people, len(clusters))

    def gap(kept: Mask) -> Floats:
        return _averaged(judged, kept, _kappa_alone) - _averaged(people, kept, _kappa_alone)

    return _jackknifed(["kappa_gap"], gap, clusters, inside)["kappa_gap"]


def _measures(one: Floats, other: Floats, enough: bool) -> Floats:
    ranks = correlation(one, other)
    coefficients = [ranks.rho, ranks.tau, *_kappa_alone(one, other, enough)] if enough else [None] * 3
    return np.array([*coefficients, np.mean(one - other), np.mean(abs(one - other))], float)


def _kappa_alone(one: Floats, other: Floats, enough: bool) -> Floats:
    from statsmodels.stats.inter_rater import cohens_kappa

    rows, columns = (np.floor(side.round(_DIGITS) + 0.5).astype(int) - 1 for side in (one, other))
    if not (enough and np.ptp(rows) and np.ptp(columns)):
        return np.array([np.nan])
    # All five levels, so that an unused one doesn't bring its neighbours closer.
    table = np.bincount(5 * rows + columns, minlength=25).reshape(5, 5)
    return np.array([cohens_kappa(table, wt="quadratic", return_results=False)])


def _averaged(pairs: Sequence[Pair], kept: Mask, measure: Callable[[Floats, Floats, bool], Floats]) -> Floats:
    total, weight = np.zeros(1), np.zeros(1)
    for pair in pairs:
        if (both := shared(pair) & kept).any():
            values = measure(pair[0][both], pair[1][both], bool(shared(pair).sum() >= FEWEST))
            total, weight = (
                total + both.sum() * np.nan_to_num(values),
                weight + both.sum() * ~np.isnan(values),
            )
    return np.asarray(total / np.where(weight, weight, np.nan))


def _jackknifed(
    names: Sequence[str], statistic: Callable[[Mask], Floats], clusters: Clusters, inside: Mask
) -> dict[str, Figure]:
    """Leaves out one group of questions at a time, so it needs no random numbers."""
    if not inside.any():
        return dict.fromkeys(names, Figure(None))
    found = np.unique(clusters[inside])
    count = min(len(found), _GROUPS)
    groups = np.searchsorted(found, clusters) % count
    values = statistic(inside)
    if count < FEWEST:
        return {name: Figure(_rounded(value)) for name, value in zip(names, values, strict=True)}
    others = np.array([statistic(inside & (groups != group)) for group in range(count)])
    errors = sqrt(count - 1) * others.std(axis=0)
    return {
        name: Figure(_rounded(value), _interval(name, value, error, count))
        for name, value, error in zip(names, values, errors, strict=True)
    }


def _interval(name: str, value: float, error: float, groups: int) -> tuple[float, float] | None:
    """None where no question moves the figure: an interval of no width would claim certainty."""
    from scipy.special import stdtrit

    if _rounded(value) is None or not _rounded(error):
        return None
    reach = stdtrit(groups - 1, 0.975) * error
    if name in _COEFFICIENTS and abs(value) < 1:
        # Fisher's transformation, since a coefficient near 1 has more room below than above.
        low, high = (tanh(atanh(value) + side * reach / (1 - value**2)) for side in (-1, 1))
    else:
        low, high = np.clip([value - reach, value + reach], *_RANGES.get(name, (-1, 1)))
    return round(float(low), _DIGITS), round(float(high), _DIGITS)


def _rounded(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), _DIGITS) + 0.0
