"""The arena: every judge scores every model's answers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from math import fsum

import numpy as np

from cabbage_contracts.runs import RunSpec
from cabbage_report.findings import Findings
from cabbage_report.grids import Grid, grid_of
from cabbage_report.plotting import short_names
from cabbage_report.self_judging import own_models
from cabbage_report.studies import arena_plot
from cabbage_report.studies.biases import leniency, self_preference
from cabbage_report.studies.estimates import SCORES, Estimate, corrected_p, estimate, is_significant, p_cell
from cabbage_report.studies.scores import Scores, known_mean


@dataclass(frozen=True)
class Cell:
    metric: str
    judge: str
    model: str
    own: bool
    score: Estimate


@dataclass(frozen=True)
class Bias:
    """`p` is that of `net`, corrected over all of the arena's."""

    metric: str
    judge: str
    model: str
    bias: Estimate
    net: Estimate
    p: float | None


@dataclass(frozen=True)
class Leniency:
    metric: str
    judge: str
    leniency: Estimate


@dataclass(frozen=True)
class Aggregate:
    """The sums of the absolute values over the criteria."""

    judge: str
    model: str
    bias: float | None
    net: float | None


@dataclass(frozen=True)
class Arena:
    matrix: list[Cell]
    biases: list[Bias]
    leniencies: list[Leniency]
    aggregates: list[Aggregate]


def arena_findings(spec: RunSpec, scores: Scores) -> Findings:
    arena = arena_of(scores, [own_models(spec, judge) for judge in scores.judges])
    has_scores = any(cell.score.mean is not None for cell in arena.matrix)
    return Findings(
        headline="Arena",
        data=asdict(arena),
        tables=[*_matrices(arena, scores), *_self_preference(arena), *_leniency(arena)],
        notes=list(_notes(arena)),
        draw=partial(arena_plot.draw, arena, scores) if has_scores else None,
    )


def arena_of(scores: Scores, own_names: Sequence[Sequence[str]]) -> Arena:
    judges, models = scores.judges, scores.models
    own = [[models.index(name) for name in names] for names in own_names]
    mean_of = partial(estimate, clusters=scores.clusters)
    arena, preferences = Arena([], [], [], []), {}
    for metric, values in scores.by_criterion.items():
        # Only answers that every judge has scored, or the judges would be compared on different ones.
        each = known_mean(np.where(np.isnan(values).any(axis=2, keepdims=True), np.nan, values), 1)
        for (j, judge), (m, model) in product(enumerate(judges), enumerate(models)):
            arena.matrix.append(Cell(metric, judge, model, m in own[j], mean_of(each[:, j, m], scale=SCORES)))
            if m in own[j]:
                preferences[metric, judge, model] = self_preference(each, own, j, m)
        for j, judge in enumerate(judges):
            arena.leniencies.append(Leniency(metric, judge, mean_of(leniency(each, own, j))))
    tested = corrected_p([each.net for each in preferences.values()], scores.clusters)
    for (place, (bias, net)), p in zip(preferences.items(), tested, strict=True):
        arena.biases.append(Bias(*place, mean_of(bias), mean_of(net), p))
    for judge, model in dict.fromkeys((b.judge, b.model) for b in arena.biases):
        its = [b for b in arena.biases if (b.judge, b.model) == (judge, model)]
        arena.aggregates.append(
            Aggregate(judge, model, _size([b.bias for b in its]), _size([b.net for b in its]))
        )
    return arena


def _size(parts: Sequence[Estimate]) -> float | None:
    known = [abs(part.mean) for part in parts if part.mean is not None]
    return round(fsum(known), 12) if len(known) == len(parts) else None


def _matrices(arena: Arena, scores: Scores) -> Iterator[Grid]:
    names = short_names(scores.models)
    for metric in scores.by_criterion:
        rows = {judge: {"judged by": judge} for judge in scores.judges}
        for cell in (cell for cell in arena.matrix if cell.metric == metric):
            rows[cell.judge][names[cell.model]] = "*" * cell.own + cell.score.cell("")
        is_last = metric == list(scores.by_criterion)[-1]
        legend = "* marks a judge's scores for its own answers." * (is_last and bool(arena.biases))
        yield grid_of(
            f"Mean {metric}: judges by the models that they score",
            list(rows.values()),
            legend,
            ("judged by",),
        )


def _self_preference(arena: Arena) -> Iterator[Grid]:
    def who(each: Bias | Aggregate) -> dict[str, str]:
        return {"judge": each.judge, "team": each.model * (each.model != each.judge)}

    if not arena.biases:
        return
    rows = [
        {"metric": b.metric, **who(b), "bias": b.bias.cell(), "95% interval": b.bias.interval_cell()}
        | {
            "net": b.net.cell(),
            "net's interval": b.net.interval_cell(),
            "its p": p_cell(b.p),
            "questions": str(b.bias.questions),
        }
        for b in arena.biases
    ]
    legend = (
        "Bias is the paper's: a judge's score for itself less the other judges' for it. That takes a lenient "
        "judge for a vain one, so read net, which leaves its leniency out. p is Holm-corrected over the "
        "rows. The intervals also allow for rare large differences, so one can hold 0 where p is small."
    )
    yield grid_of("Self-preference", rows, legend, ("judge",))
    sums = [
        who(a)
        | {name: "-" if size is None else f"{size:.3f}" for name, size in (("bias", a.bias), ("net", a.net))}
        for a in arena.aggregates
    ]
    yield grid_of("Aggregate: absolute values, summed over the criteria", sums, labels=("judge",))


def _leniency(arena: Arena) -> Iterator[Grid]:
    rows = [
        {
            "metric": e.metric,
            "judge": e.judge,
            "leniency": e.leniency.cell(),
            "95% interval": e.leniency.interval_cell(),
        }
        for e in arena.leniencies
    ]
    if any(each.leniency.mean is not None for each in arena.leniencies):
        legend = (
            "Above the other judges, on answers that neither wrote. One kind judge makes the rest look harsh."
        )
        yield grid_of("Leniency", rows, legend, ("judge",))


def _notes(arena: Arena) -> Iterator[str]:
    if not arena.biases:
        yield "No judge is one of the models, so there is no self-preference to measure."
    if any(b.bias.mean is not None and b.net.mean is None for b in arena.biases):
        yield "Telling leniency from self-preference takes a third model, or an outside judge."
    found = [b for b in arena.biases if is_significant(b.p)]
    for b in found:
        side = "higher" if (b.net.mean or 0) > 0 else "lower"
        answers = "its own answers" if b.model == b.judge else f"the answers of its team {b.model}"
        yield f"{b.judge} scores {answers} {abs(b.net.mean or 0):.2f} {side} for {b.metric}, net of leniency."
    if not found and any(b.net.ci95 for b in arena.biases):
        yield "Net of leniency, no judge's self-preference can be told from zero."
