"""How four kinds of match become one order. benchmarks/retrieval.py chooses the weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]

_RARE_SHARE = 0.01
_FEW = 10


class Weights(NamedTuple):
    meaning: float = 1
    words: float = 0.15
    pairs: float = 0.05
    rare: float = 0.6


class Matches(NamedTuple):
    """One figure for each passage."""

    meaning: Scores  # the cosine between its embedding and the query's
    words: Scores  # BM25 of the query's words
    pairs: Scores  # of its pairs of neighbouring words
    rare: Scores  # of its rare words alone


def is_rare(found_in: int, passages: int, *, known: bool) -> bool:
    """In a small collection most words are in few passages, so only those that the embedder lacks count."""
    return found_in <= _RARE_SHARE * passages or (found_in <= _FEW and not known)


def fused(matches: Matches, weights: Weights) -> Scores:
    """BM25 has no fixed scale, so each kind counts as a share of its best."""
    scores = weights.meaning * matches.meaning
    for weight, found in zip(weights[1:], matches[1:], strict=True):
        scores = scores + weight * found / (found.max(initial=0) or 1)
    return scores.astype(np.float32)


def best_first(scores: Scores) -> NDArray[np.intp]:
    """The positions of the passages that match at all."""
    matching = np.flatnonzero(scores > 0)
    return matching[np.argsort(-scores[matching], kind="stable")]
