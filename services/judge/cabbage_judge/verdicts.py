"""Reading a judge's replies. Everything here can be recomputed from the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from cabbage_contracts.base import well_formed
from cabbage_contracts.calls import Candidate
from cabbage_contracts.events import CriterionScore
from cabbage_infra.replies.json_text import objects_with
from cabbage_infra.replies.thinking import without_thinking
from cabbage_judge.distributions import from_logprobs, from_scores

_SCORE = re.compile(r"\s*([1-5])(?:\.0+)?\s*")
_BARE_SCORE = re.compile(r"[\s*\"]*(?:(?:score|rating)[\s*:]*)?([1-5])(?: ?/ ?5)?[\s*\".]*", re.IGNORECASE)


@dataclass(frozen=True)
class StatedScore:
    score: int
    key_start: int
    digit: int


def read_scores(text: str, keys: Sequence[str]) -> dict[str, StatedScore] | None:
    """The score under each key. None if one is absent or out of range, or if two verdicts disagree."""
    verdicts = []
    for fields in objects_with(text, keys):
        verdict = {}
        for key in keys:
            field = fields[key]
            if not isinstance(field.value, str) or not (score := _SCORE.fullmatch(field.value)):
                return None
            verdict[key] = StatedScore(int(score[1]), field.key_start, text.find(score[1], field.value_start))
        verdicts.append(verdict)
    distinct = {tuple(stated.score for stated in verdict.values()) for verdict in verdicts}
    return verdicts[-1] if len(distinct) == 1 else None


def read_bare_score(text: str) -> StatedScore | None:
    found = _BARE_SCORE.fullmatch(without_thinking(text) or "")
    return StatedScore(int(found[1]), found.start(1), found.start(1)) if found else None


def read_prose(text: str, key: str) -> str | None:
    found = objects_with(text, [key])
    value = found[-1][key].value if found else None
    if isinstance(value, list):
        value = " ".join(map(str, value))
    return None if value is None else well_formed(str(value))


def criterion_score(
    criterion: str, stated: Sequence[int], candidates: Sequence[Candidate], reasoning: str | None
) -> CriterionScore:
    """From one score for each sample, and the alternatives at the first one's token."""
    weighted = from_logprobs(candidates, stated[0]) if len(stated) == 1 else None
    return CriterionScore(
        criterion=criterion,
        distribution=weighted or from_scores(stated),
        method="logprobs" if weighted else "sampled" if len(stated) > 1 else "stated",
        reasoning=reasoning,
    )


def mean_score(trials: Sequence[CriterionScore]) -> CriterionScore:
    """It counts as stated if any trial does."""
    if len(trials) == 1:
        return trials[0]
    distribution = tuple(map(fmean, zip(*(trial.distribution for trial in trials), strict=True)))
    method = "stated" if any(trial.method == "stated" for trial in trials) else trials[0].method
    return trials[0].model_copy(update={"distribution": distribution, "method": method})
