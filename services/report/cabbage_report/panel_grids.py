"""The tables and notes of a panel of judges."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cabbage_contracts.protocols import RULES
from cabbage_report.grids import Grid, grid_of
from cabbage_report.panel_results import Agreement, PanelResult
from cabbage_report.results import Report, Result
from cabbage_report.tasks import listed

_SELF = (
    '"without self" leaves out the verdicts of a model on itself. That also takes away that judge\'s '
    'leniency, for that model alone, so compare models by "levelled", which puts the leniency back.'
)
_AGREEMENT = "On the usable answers that both scored. The difference is judge A minus judge B."


def panel_grids(report: Report) -> list[Grid]:
    means, pairs = [], []
    for task in dict.fromkeys(row.task for row in report.panel):
        name = "All tasks" if report.by == "model" else task
        cells = [_mean_cells(report, row) for row in report.panel if row.task == task]
        means.append(grid_of(f"{name}, scored 1-5 by the panel of all judges", cells))
        cells = [_pair_cells(report, row) for row in report.agreement if row.task == task]
        pairs.append(grid_of(f"{name}, agreement between judges", cells, labels=("judge A", "judge B")))
    if means:
        means[-1] = replace(means[-1], legend=_SELF * any(row.own_judges for row in report.panel))
        pairs[-1] = replace(pairs[-1], legend=_AGREEMENT)
    return [*means, *pairs]


def notes_on_panel(panel: Sequence[PanelResult], results: Sequence[Result]) -> Iterator[str]:
    methods: dict[object, set[str]] = defaultdict(set)
    for result in results:
        methods[result.task, result.group, result.metric, result.model] |= result.methods.keys()
    mixed = {method for some in methods.values() if len(some) > 1 for method in some}
    if panel and mixed:
        yield f"The panel's means mix verdicts of several methods: {listed(sorted(mixed))}."
    if unknown := sorted({r.model for r in panel if r.without_self is not None and r.levelled is None}):
        yield (
            f"The panel's mean without self can't be levelled for {listed(unknown)}: leniency shows only "
            "where judges score the same answers of another model. Don't rank by it; add a judge or a "
            "model that is neither."
        )
    if alone := sorted({r.model for r in panel if r.mean is not None and r.without_self is None}):
        yield f"Every judge had a hand in the answers of {listed(alone)}, so there is no mean without self."


def _mean_cells(report: Report, r: PanelResult) -> dict[str, str]:
    leaves_some_out = report.accept_missing or not RULES[report.protocol].counts_unusable
    cells = {
        **({report.by: r.group} if r.group else {}),
        "metric": r.metric,
        "model": r.model,
        "score": _number(r.mean),
        "95% interval": _range(r.ci95),
        "coverage": f"{r.planned - r.missing}/{r.planned}",
        "unusable": str(r.unusable or ""),
        "in mean": str(r.questions) if leaves_some_out else "",
    }
    if any(row.own_judges for row in report.panel):
        cells["without self"] = _number(r.without_self)
        cells["levelled"] = _number(r.levelled)
        cells["levelled 95%"] = _range(r.levelled_ci95)
    return cells


def _pair_cells(report: Report, pair: Agreement) -> dict[str, str]:
    return {
        **({report.by: pair.group} if pair.group else {}),
        "metric": pair.metric,
        "judge A": pair.judge_a,
        "judge B": pair.judge_b,
        "answers": str(pair.answers),
        "Spearman": _number(pair.spearman),
        "difference": _number(pair.difference, "+"),
        "absolute": _number(pair.absolute_difference),
    }


def _number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}z.2f}"


def _range(ends: tuple[float, float] | None) -> str:
    return f"{ends[0]:.2f}-{ends[1]:.2f}" if ends else "-"
