"""How often the 95% intervals of `study calibrate` hold the true figure, with simulated scorers.

Run it as: python benchmarks/calibration_intervals.py [TRIALS]
"""

import sys
from collections import Counter

import numpy as np

from cabbage_report.studies.concordance import agreement, measures_of

QUESTIONS, ANSWERS_EACH = 50, 2


def scored(random, questions):
    """A judge and a rater. A question's answers are alike in worth, and in the judge's error."""
    clusters = np.repeat(np.arange(questions), ANSWERS_EACH)
    worth = random.normal(3.2, 0.9, questions)[clusters] + random.normal(0, 0.6, len(clusters))
    error = random.normal(0.3, 0.5, questions)[clusters] + random.normal(0, 0.4, len(clusters))
    rating = np.rint(worth + random.normal(0, 0.6, len(clusters)))
    return (np.clip(worth + error, 1, 5), np.clip(rating, 1, 5)), clusters


def main(trials):
    random = np.random.default_rng(0)
    truth, held = measures_of(scored(random, 500_000)[0]), Counter()
    for _ in range(trials):
        pair, clusters = scored(random, QUESTIONS)
        for name, figure in agreement([pair], clusters).items():
            held[name] += figure.ci95[0] <= truth[name] <= figure.ci95[1]
    for name, value in truth.items():
        print(f"{name}: true {value:.3f}, covered in {held[name] / trials:.1%} of {trials:,} trials")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
