"""Reading a judge's replies into the probability of each level. All of it can be recomputed from the log."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from cabbage_contracts.rules.replies.markup import objects_with, without_thinking
from cabbage_contracts.values.base import well_formed
from cabbage_contracts.values.calls import Candidate
from cabbage_contracts.values.rubrics import Criterion, CriterionScore, Method
from cabbage_infra.llm.interface import TokenLogprobs

# Tokenisers glue spaces, quotes and punctuation to the digit, and some servers leak their markers.
_SCORE_TOKEN = re.compile(r"""[\s"':*Ġ▁]*([0-9])[\s"',.*}\]Ċ]*""")
_SCORE = re.compile(r"\s*([0-9])(?:\.0+)?\s*")
_BARE_SCORE = re.compile(
    r"[\s*\"]*(?:(?:score|rating)[\s*:]*)?([0-9])(?: ?/ ?([1-9]))?[\s*\".]*", re.IGNORECASE
)
# Above this logprob, a token leaves next to nothing for any other.
_CERTAIN = math.log(0.95)


@dataclass(frozen=True)
class StatedScore:
    score: int
    key_start: int
    digit: int


def read_scores(text: str, marks: Mapping[str, range]) -> dict[str, StatedScore] | None:
    """Return the score under each key, or None if one is not among its marks, or two verdicts disagree."""
    verdicts = []
    for fields in objects_with(text, list(marks)):
        verdict = {}
        for key in marks:
            field = fields[key]
            score = _SCORE.fullmatch(field.value) if isinstance(field.value, str) else None
            if not score or int(score[1]) not in marks[key]:
                return None
            verdict[key] = StatedScore(int(score[1]), field.key_start, text.find(score[1], field.value_start))
        verdicts.append(verdict)
    distinct = {tuple(stated.score for stated in verdict.values()) for verdict in verdicts}
    return verdicts[-1] if len(distinct) == 1 else None


def read_bare_score(text: str, marks: range) -> StatedScore | None:
    found = _BARE_SCORE.fullmatch(without_thinking(text) or "")
    if not found or int(found[1]) not in marks or int(found[2] or marks[-1]) != marks[-1]:
        return None
    return StatedScore(int(found[1]), found.start(1), found.start(1))


def read_prose(text: str, key: str) -> str | None:
    found = objects_with(text, [key])
    value = found[-1][key].value if found else None
    if isinstance(value, list):
        value = " ".join(map(str, value))
    return None if value is None else well_formed(str(value))


def candidates_at(
    logprobs: TokenLogprobs, text: str, stated: StatedScore, marks: range
) -> tuple[Candidate, ...]:
    """Return the alternatives to the digit of a stated score.

    The tokens may begin with hidden reasoning or a stray space, and may spell wide characters
    wrongly. So the field's bytes are found by counting their occurrences from the end.
    """
    field = text[stated.key_start : stated.digit + 1].encode()
    joined = b"".join(logprobs.pieces)
    start = len(joined)
    for _ in range(text[stated.key_start :].encode().count(field)):
        if (start := joined.rfind(field, 0, start)) < 0:
            return ()
    index = bisect_right(list(accumulate(map(len, logprobs.pieces))), start + len(field) - 1)
    alternatives, chosen = logprobs.candidates(index), logprobs.chosen(index)
    # Some servers leave the chosen token out of the list. Alone, it is no distribution.
    if (
        chosen
        and any(_masses(alternatives, marks))
        and all(other.token != chosen.token for other in alternatives)
    ):
        alternatives = (*alternatives, chosen)
    return alternatives if _is_distribution(alternatives) else ()


def _is_distribution(candidates: Sequence[Candidate]) -> bool:
    """A server that ignores `top_logprobs` may list only the chosen token, or fill in zeros for all."""
    certain = sum(candidate.logprob > _CERTAIN for candidate in candidates)
    return certain == 1 or (not certain and len(candidates) > 1)


def criterion_score(
    criterion: Criterion, stated: Sequence[int], candidates: Sequence[Candidate], reasoning: str | None
) -> CriterionScore:
    """Make a distribution from each sample's score, and the alternatives at the first one's token."""
    marks = criterion.marks
    masses = _masses(candidates, marks)
    # Logprobs count only if the scores, the stated one among them, hold most of the token's probability.
    # Renormalising a remainder would turn noise into a verdict.
    if len(stated) == 1 and math.fsum(masses) > 0.5 and masses[marks.index(stated[0])]:
        return _score(criterion, masses, "logprobs", reasoning)
    counts = [stated.count(mark) for mark in marks]
    return _score(criterion, counts, "sampled" if len(stated) > 1 else "stated", reasoning)


def unjudged_score(criterion: Criterion, method: Method) -> CriterionScore:
    """Return the best score for an answer that matched its key, and the worst for an unusable one."""
    given = criterion.marks[-1 if method == "matched" else 0]
    return _score(criterion, [mark == given for mark in criterion.marks], method, None)


def mean_score(trials: Sequence[CriterionScore]) -> CriterionScore:
    """Average the trials' distributions. The mean counts as stated if any trial does."""
    if len(trials) == 1:
        return trials[0]
    distribution = tuple(map(fmean, zip(*(trial.distribution for trial in trials), strict=True)))
    method = "stated" if any(trial.method == "stated" for trial in trials) else trials[0].method
    return trials[0].model_copy(update={"distribution": distribution, "method": method})


def _masses(candidates: Sequence[Candidate], marks: range) -> list[float]:
    masses = [0.0] * len(marks)
    for candidate in candidates:
        if (score := _SCORE_TOKEN.fullmatch(candidate.token)) and int(score[1]) in marks:
            masses[marks.index(int(score[1]))] += math.exp(min(candidate.logprob, 0))
    return masses


def _score(
    criterion: Criterion, masses: Sequence[float], method: Method, reasoning: str | None
) -> CriterionScore:
    total = math.fsum(masses)
    return CriterionScore(
        criterion=criterion.name,
        distribution=tuple(mass / total for mass in masses),
        method=method,
        reasoning=reasoning,
        scale=criterion.ends,
    )
