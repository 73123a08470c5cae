"""Whether a judge favours its own answers, or is only kinder to all."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cabbage_report.studies.estimates import Floats
from cabbage_report.studies.scores import known_mean


class SelfPreference(NamedTuple):
    """One value for each question."""

    bias: Floats
    net: Floats


def self_preference(scores: Floats, own: Sequence[Collection[int]], judge: int, model: int) -> SelfPreference:
    """`scores` is by question, judge and model. `own` has, for each judge, the models that are its own.

    Leniency is taken off against each other judge in turn. Where the judges are the models, that is the
    mean over the other models of the judge's excess on each. Unlike that, it also cancels where they aren't.
    """
    others = [other for other in range(len(own)) if model not in own[other]]
    excess = scores[:, [judge], model] - scores[:, others, model]
    return SelfPreference(
        known_mean(excess, 1), known_mean(excess - _kindness(scores, own, judge, others), 1)
    )


def leniency(scores: Floats, own: Sequence[Collection[int]], judge: int) -> Floats:
    """For each question, how much higher it scores than the other judges."""
    return known_mean(
        _kindness(scores, own, judge, [other for other in range(len(own)) if other != judge]), 1
    )


def _kindness(scores: Floats, own: Sequence[Collection[int]], judge: int, others: Sequence[int]) -> Floats:
    """By question and other judge: the excess on the answers that neither of the two wrote."""
    kindness = np.empty((len(scores), len(others)))
    for place, other in enumerate(others):
        neutral = [model for model in range(scores.shape[2]) if model not in {*own[judge], *own[other]}]
        kindness[:, place] = known_mean(scores[:, judge, neutral] - scores[:, other, neutral], 1)
    return kindness
