"""Means and correlations with their uncertainty, where questions are the sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# Sums differ in their last bits with the order of rows, and so between databases.
_DIGITS = 12
_FEWEST_PAIRS = 3
_LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """There is no interval from a single cluster, and no mean from no question."""

    mean: float | None
    ci95: tuple[float, float] | None
    questions: int

    def within(self, low: float, high: float) -> "Estimate":
        return replace(self, ci95=self.ci95 and (max(self.ci95[0], low), min(self.ci95[1], high)))

    def cell(self, sign: str = "+") -> str:
        return "-" if self.mean is None else f"{self.mean:{sign}z.3f}"

    def interval_cell(self, sign: str = "+") -> str:
        return " to ".join(f"{end:{sign}z.3f}" for end in self.ci95) if self.ci95 else "-"


@dataclass(frozen=True)
class Correlation:
    """Spearman's rho and Kendall's tau-b. Null where either side never varies."""

    rho: float | None
    rho_p: float | None
    tau: float | None
    tau_p: float | None
    pairs: int


def estimate(values: Floats, clusters: ArrayLike) -> Estimate:
    """The mean of one value for each question, with a cluster-robust t interval. NaNs are left out."""
    from scipy.special import stdtrit

    if not (questions := int(np.count_nonzero(~np.isnan(values)))):
        return Estimate(None, None, 0)
    mean, error, count = _mean_and_error(values, clusters)
    if count < 2:
        return Estimate(round(mean, _DIGITS), None, questions)
    reach = float(stdtrit(count - 1, 0.975)) * error
    return Estimate(
        round(mean, _DIGITS), (round(mean - reach, _DIGITS), round(mean + reach, _DIGITS)), questions
    )


def corrected_p(family: Sequence[Floats], clusters: ArrayLike) -> list[float | None]:
    """For each, that its mean is zero, by the test behind `estimate`. Holm's correction covers them all."""
    from statsmodels.stats.multitest import multipletests

    raw = [_p_against_zero(values, clusters) for values in family]
    known = [p for p in raw if p is not None]
    corrected = iter(multipletests(known, method="holm")[1] if known else ())
    return [None if p is None else float(f"{next(corrected):.6g}") for p in raw]


def _p_against_zero(values: Floats, clusters: ArrayLike) -> float | None:
    from scipy.special import stdtr

    if np.isnan(values).all():
        return None
    mean, error, count = _mean_and_error(values, clusters)
    if count < 2 or not round(mean, _DIGITS):
        return None if count < 2 else 1.0
    by_t = 2 * float(stdtr(count - 1, -abs(mean) / error)) if error else 0
    # However alike a few questions are, they are no stronger than a coin that always falls one way.
    return max(by_t, 0.5 ** (count - 1))


def _mean_and_error(values: Floats, clusters: ArrayLike) -> tuple[float, float, int]:
    """With the number of clusters."""
    known = ~np.isnan(values)
    values, members = values[known], np.unique(np.asarray(clusters)[known], return_inverse=True)[1]
    residuals = np.bincount(members, values - (mean := float(values.mean())))
    count = len(residuals)
    return mean, sqrt(count / max(count - 1, 1) * float(residuals @ residuals)) / len(values), count


def correlation(one: Floats, other: Floats) -> Correlation:
    """Over the places where neither is NaN."""
    from scipy.stats import kendalltau, spearmanr

    known = ~(np.isnan(one) | np.isnan(other))
    # Rounding keeps a tie a tie, whatever order its parts were added in.
    one, other = one[known].round(_DIGITS), other[known].round(_DIGITS)
    if len(one) < _FEWEST_PAIRS or not (np.ptp(one) and np.ptp(other)):
        return Correlation(None, None, None, None, len(one))
    rho, tau = spearmanr(one, other), kendalltau(one, other)
    figures = (float(each) for each in (rho.statistic, rho.pvalue, tau.statistic, tau.pvalue))
    rho_value, rho_p, tau_value, tau_p = (each if isfinite(each) else None for each in figures)
    return Correlation(rho_value, rho_p, tau_value, tau_p, len(one))


def is_significant(p: float | None) -> bool:
    return p is not None and p < _LEVEL


def p_cell(p: float | None) -> str:
    return "-" if p is None else f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" if p else "<1e-300"
