"""Means and correlations with their uncertainty, where questions are the sample."""

from dataclasses import dataclass, replace
from math import isfinite, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# Sums differ in their last bits with the order of rows, and so between databases.
_DIGITS = 12
_FEWEST_PAIRS = 3


@dataclass(frozen=True)
class Estimate:
    """There is no interval from a single cluster, and no mean from no question."""

    mean: float | None
    ci95: tuple[float, float] | None
    questions: int

    @property
    def differs_from_zero(self) -> bool:
        return self.ci95 is not None and not self.ci95[0] <= 0 <= self.ci95[1]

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

    known = ~np.isnan(values)
    values, members = values[known], np.unique(np.asarray(clusters)[known], return_inverse=True)[1]
    if not len(values):
        return Estimate(None, None, 0)
    mean = float(values.mean())
    residuals = np.bincount(members, values - mean)
    if (count := len(residuals)) < 2:
        return Estimate(round(mean, _DIGITS), None, len(values))
    error = sqrt(count / (count - 1) * float(residuals @ residuals)) / len(values)
    reach = float(stdtrit(count - 1, 0.975)) * error
    return Estimate(
        round(mean, _DIGITS), (round(mean - reach, _DIGITS), round(mean + reach, _DIGITS)), len(values)
    )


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


def p_cell(p: float | None) -> str:
    return "-" if p is None else f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" if p else "<1e-300"
