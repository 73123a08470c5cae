"""What a report with several judges adds. These classes are part of the public API."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PanelResult:
    """The mean over all judges, of the answers that every judge scored.

    `without_self` is over the judges other than `own_judges`, and so is on their scale, not the panel's.
    `levelled` puts it back on the panel's scale. It is None where the run can't show the judges' leniency.
    """

    model: str
    task: str
    group: str | None
    metric: str
    mean: float | None
    ci95: tuple[float, float] | None
    planned: int
    scored: int
    unusable: int
    missing: int
    questions: int
    own_judges: tuple[str, ...]
    without_self: float | None
    without_self_ci95: tuple[float, float] | None
    levelled: float | None
    levelled_ci95: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Of two judges, on the usable answers that both scored. `difference` is `judge_a` minus `judge_b`."""

    task: str
    group: str | None
    metric: str
    judge_a: str
    judge_b: str
    answers: int
    spearman: float | None
    difference: float | None
    absolute_difference: float | None
