"""From a judge's score tokens to the probabilities of 1 to 5."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from cabbage_contracts.calls import Candidate
from cabbage_infra.models.interface import TokenLogprobs

Distribution = tuple[float, float, float, float, float]

# Tokenisers glue spaces, quotes and punctuation to the digit, and some servers leak their markers.
_SCORE_TOKEN = re.compile(r"""[\s"':*Ġ▁]*([1-5])[\s"',.*}\]Ċ]*""")


def candidates_at(logprobs: TokenLogprobs, text: str, key_start: int, digit: int) -> tuple[Candidate, ...]:
    """The alternatives to the digit at `text[digit]`, whose field begins at `text[key_start]`.

    The tokens may begin with hidden reasoning or a stray space, and may spell wide characters
    wrongly. So the field's bytes are found by counting their occurrences from the end.
    """
    field = text[key_start : digit + 1].encode()
    joined = b"".join(logprobs.pieces)
    start = len(joined)
    for _ in range(text[key_start:].encode().count(field)):
        if (start := joined.rfind(field, 0, start)) < 0:
            return ()
    index = bisect_right(list(accumulate(map(len, logprobs.pieces))), start + len(field) - 1)
    alternatives, chosen = logprobs.candidates(index), logprobs.chosen(index)
    # Some servers leave the chosen token out of the list. Alone, it is no distribution.
    if chosen and any(_masses(alternatives)) and all(other.token != chosen.token for other in alternatives):
        return (*alternatives, chosen)
    return alternatives


def from_logprobs(candidates: Sequence[Candidate], stated: int) -> Distribution | None:
    """Return the scores' probabilities, renormalised over 1 to 5.

    There are none unless the scores, the stated one among them, hold most of the token's probability.
    Renormalising a remainder would turn noise into a verdict.
    """
    masses = _masses(candidates)
    return _normalised(masses) if math.fsum(masses) > 0.5 and masses[stated - 1] else None


def _masses(candidates: Sequence[Candidate]) -> list[float]:
    masses = [0.0] * 5
    for candidate in candidates:
        if score := _SCORE_TOKEN.fullmatch(candidate.token):
            masses[int(score[1]) - 1] += math.exp(min(candidate.logprob, 0))
    return masses


def from_scores(scores: Sequence[int]) -> Distribution:
    return _normalised([scores.count(score) for score in range(1, 6)])


def _normalised(masses: Sequence[float]) -> Distribution:
    total = math.fsum(masses)
    one, two, three, four, five = (mass / total for mass in masses)
    return one, two, three, four, five
