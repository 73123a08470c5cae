"""The coverage of intervals, and the size of the paired test: python -m benchmarks.intervals [TRIALS]

The scores are simulated, and the product's own functions take every decision.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from cabbage_contracts.intervals import Moments, interval
from cabbage_report.comparing.paired import pairwise
from cabbage_report.intervals import moments_of

Floats = NDArray[np.float64]

FLOOR, CEILING, FALSE_ALARMS = 0.93, 0.99, 0.06
COUNTS = (10, 24, 50, 100, 300, 1000)
# The sizes of the clusters, repeated until there are enough.
LAYOUTS = {"alone": (1,), "fives": (5,), "one to four": (1, 2, 3, 4), "a few large": (1,) * 9 + (20,)}
# The chance that a cluster's questions all score alike, and that a question's repeats do.
TIES = (0, 0.5, 1)


@dataclass(frozen=True)
class Population:
    """The scores that an answer can get, with their chances, on a scale from `low` to `high`."""

    scores: tuple[float, ...]
    chances: tuple[float, ...]
    low: int = 1
    high: int = 5

    @property
    def mean(self) -> float:
        return float(np.dot(self.scores, self.chances))

    @property
    def is_in_the_middle(self) -> bool:
        return 0.35 <= (self.mean - self.low) / (self.high - self.low) <= 0.65


def accuracy(share: float) -> Population:
    return Population((0, 1), (1 - share, share), 0, 1)


def judged(*chances: float) -> Population:
    return Population((1, 2, 3, 4, 5), chances)


POPULATIONS = {
    **{
        f"accuracy {share}": accuracy(share)
        for share in (0, 0.005, 0.03, 0.1, 0.3, 0.4, 0.5, 0.6, 0.8, 0.9, 0.95, 0.965, 0.99, 0.998, 1)
    },
    "judged, even": judged(0.2, 0.2, 0.2, 0.2, 0.2),
    "judged, around 3": judged(0.1, 0.2, 0.4, 0.2, 0.1),
    "judged, 1 or 5": judged(0.4, 0.05, 0.05, 0.1, 0.4),
    "judged, mostly 5": judged(0.02, 0.02, 0.04, 0.12, 0.8),
    "judged, mostly 1": judged(0.9, 0.05, 0.02, 0.01, 0.02),
    "judged, 4 with 3% of 1": judged(0.03, 0, 0.02, 0.9, 0.05),
    "judged, 2 with 3% of 5": judged(0.05, 0.9, 0.02, 0, 0.03),
    "judged, 5 with 1% of 1": judged(0.01, 0, 0, 0, 0.99),
    "judged, near 4.95 with 5% of 1": Population((1, 4.9, 4.95, 5), (0.05, 0.25, 0.45, 0.25)),
}
# Pairs of models, as (a, b). The steady one has the same mean as the one that fails now and then.
PAIRS = {
    **{f"equal, {name}": (POPULATIONS[name],) * 2 for name in ("accuracy 0.5", "accuracy 0.95")},
    "equal, judged with 5% of 1": (POPULATIONS["judged, near 4.95 with 5% of 1"],) * 2,
    "equal means, one steady": (Population((4.7, 4.9), (0.5, 0.5)), judged(0.05, 0, 0, 0, 0.95)),
    "accuracies 1 and 0.97": (accuracy(1), accuracy(0.97)),
    "accuracies 0.95 and 0.3": (accuracy(0.95), accuracy(0.3)),
    "judged, 4.75 and 4": (POPULATIONS["judged, near 4.95 with 5% of 1"], judged(0, 0, 0.1, 0.8, 0.1)),
}


@dataclass(frozen=True)
class Design:
    clusters: int
    layout: str = "alone"
    repeats: int = 1
    tied: float = 0

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.resize(LAYOUTS[self.layout], self.clusters)

    @property
    def has_a_ceiling(self) -> bool:
        """Whether it has 100 clusters that count. Where a few hold most questions, only those few do."""
        return self.clusters == 100 and self.layout != "a few large"

    def totals(self, population: Population, trials: int, random: np.random.Generator) -> Floats:
        """Return each cluster's total score, with repeats averaged, by trial and cluster."""
        sizes, shape = np.broadcast_to(self.sizes, (trials, self.clusters)), (trials, self.clusters)

        def sum_of(counts: NDArray[np.int64]) -> Floats:
            return np.asarray(random.multinomial(counts, population.chances) @ population.scores, float)

        whole = np.where(random.random(shape) < self.tied, sizes, 0)
        steady = random.binomial(sizes - whole, self.tied)
        loose = (sizes - whole - steady) * self.repeats
        return whole * sum_of(np.ones(shape, int)) + sum_of(steady) + sum_of(loose) / self.repeats


def designs(counts: tuple[int, ...] = COUNTS) -> Iterator[Design]:
    """Yield the grid, without the designs that only repeat another or have over 2,000 questions."""
    for each in (Design(*values) for values in product(counts, LAYOUTS, (1, 5), TIES)):
        is_plain = each.layout == "alone" and each.repeats == 1
        repeats_another = (is_plain and each.tied > 0) or (each.tied == 1 and each.repeats > 1)
        if not repeats_another and each.sizes.sum() <= 2000:
            yield each


@lru_cache(maxsize=10_000)
def _interval(moments: Moments, low: int, high: int) -> tuple[float, float]:
    return interval(moments, low, high)


def coverage(population: Population, design: Design, trials: int, seed: int = 0) -> float:
    """Return the share of intervals that hold the population's mean."""
    sizes, truth = design.sizes, population.mean
    samples = design.totals(population, trials, np.random.default_rng(seed))
    found = (_interval(moments_of(sizes, totals), population.low, population.high) for totals in samples)
    return sum(low <= truth <= high for low, high in found) / trials


def paired_rates(a: Population, b: Population, design: Design, trials: int) -> tuple[float, float]:
    """Return the share of intervals that hold the true difference, and the share of significant tests."""
    random, sizes = np.random.default_rng(0), design.sizes
    members = np.repeat(np.arange(design.clusters), sizes)
    scores = np.stack([(design.totals(each, trials, random) / sizes)[:, members] for each in (a, b)], axis=1)
    found = [pairwise(both, members, a.high - a.low)[0, 1] for both in scores]
    held = sum(each.ci95[0] <= a.mean - b.mean <= each.ci95[1] for each in found)
    return held / trials, sum(each.significant for each in found) / trials


def _check_means(trials: int) -> bool:
    lowest: dict[str, list[float]] = defaultdict(list)
    middle = []
    for (name, population), design in product(POPULATIONS.items(), designs()):
        share = coverage(population, design, trials)
        is_capped = design.has_a_ceiling and population.is_in_the_middle
        # Among thousands of cells, some come near a bound by chance. They get ten times as many new trials.
        if share < FLOOR + 0.015 or (is_capped and share > CEILING - 0.01):
            share = coverage(population, design, 10 * trials, seed=1)
        lowest[name].append(share)
        if is_capped:
            middle.append(share)
        if share < FLOOR or (is_capped and share > CEILING):
            print(f"  MISSED {name}, {design}: {share:.1%}", flush=True)
    print(f"Coverage of a mean in {sum(map(len, lowest.values())):,} cells: lowest, and median")
    for name, shares in lowest.items():
        print(f"  {name:34}{min(shares):7.1%}{np.median(shares):8.1%}")
    print(f"  100 clusters, in the scale's middle: {min(middle):.1%} to {max(middle):.1%}", flush=True)
    return min(map(min, lowest.values())) >= FLOOR and max(middle) <= CEILING


def _check_pairs(trials: int) -> bool:
    print("Differences: the lowest coverage, and the most that equal means are told apart")
    passed = True
    for name, (a, b) in PAIRS.items():
        rates = []
        for design in designs((10, 24, 100, 300)):
            found = paired_rates(a, b, design, trials)
            rates.append(paired_rates(a, b, design, 10 * trials) if found[0] < FLOOR + 0.015 else found)
        held = min(rate[0] for rate in rates)
        alarms = max(rate[1] for rate in rates) if np.isclose(a.mean, b.mean) else None
        print(f"  {name:34}{held:7.1%}" + ("" if alarms is None else f"{alarms:8.1%}"), flush=True)
        passed &= held >= FLOOR and (alarms or 0) <= FALSE_ALARMS
    return passed


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    sys.exit(0 if all([_check_means(count), _check_pairs(count)]) else 1)
