"""The tables and the plot of a calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cabbage_report.grids import Grid
from cabbage_report.plotting import COLOURS, MARKERS, short_names
from cabbage_report.studies.concordance import Figure

if TYPE_CHECKING:
    import matplotlib.figure

_PEOPLE = "between raters"
_LABELS = ("criterion", "judge")
_SIGNED = ("mean_error", "kappa_gap")
_PANELS = {
    "rho": "Spearman's rho",
    "tau": "Kendall's tau-b",
    "kappa": "Weighted kappa",
    "mean_error": "Mean error",
    "mean_absolute_error": "Mean absolute error",
}


@dataclass(frozen=True)
class Row:
    """A judge against the raters or, with no judge, the raters against each other."""

    criterion: str
    judge: str | None
    n: int
    questions: int
    figures: dict[str, Figure]

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"judge": self.judge} if self.judge else {}
        found |= {"criterion": self.criterion, "n": self.n, "questions": self.questions}
        for name, figure in self.figures.items():
            found |= {name: figure.value, f"{name}_ci95": figure.ci95 and list(figure.ci95)}
        return found


def tables_of(rows: Sequence[Row]) -> list[Grid]:
    shown = [row for row in rows if row.judge or row.n]
    tables = [
        _grid(
            "Agreement, with 95% intervals (1 is perfect, 0 is chance)",
            shown,
            {"rho": "Spearman's rho", "tau": "Kendall's tau-b", "kappa": "weighted kappa"},
            "A judge is compared with each rater in turn, as the raters are with each other, and the "
            "figures are averaged. Against the raters' mean it would look better than any one of them.",
        ),
        _grid(
            "Error, in points of the 1-5 scale",
            shown,
            {"mean_error": "mean error", "mean_absolute_error": "mean absolute error"},
            "A mean error above 0 is a judge more lenient than the raters. With just two raters, "
            "theirs is the first less the second.",
        ),
    ]
    if compared := [row for row in rows if row.judge and row.figures["kappa_gap"].value is not None]:
        gaps = {
            **_names(compared),
            "kappa gap": [_cell(row, "kappa_gap") for row in compared],
            "reading": [_reading(row.figures["kappa_gap"]) for row in compared],
        }
        legend = "The judge's kappa less that between raters, on the answers that two or more people rated."
        tables.append(Grid("Is the judge as good as another rater?", gaps, legend, (*_LABELS, "reading")))
    return tables


def draw_calibration(rows: Sequence[Row], figure: "matplotlib.figure.Figure") -> None:
    criteria = list(dict.fromkeys(row.criterion for row in rows))
    scorers = list(dict.fromkeys(row.judge for row in rows if row.judge or row.n))
    scorers.sort(key=lambda judge: judge is None)
    names = short_names([judge for judge in scorers if judge])
    figure.set_size_inches(11, 1.5 + len(criteria) * (0.3 + 0.16 * len(scorers)))
    figure.suptitle("Judges against people's ratings, with 95% intervals")
    panels = figure.subplots(1, len(_PANELS), sharey=True, squeeze=False)[0]
    for axes, (measure, title) in zip(panels, _PANELS.items(), strict=True):
        for index, judge in enumerate(scorers):
            colour = COLOURS[index % len(COLOURS)] if judge else "black"
            style = {"color": colour, "marker": MARKERS[index % len(MARKERS)] if judge else "X", "ls": ""}
            axes.plot([], [], label=names[judge] if judge else _PEOPLE, **style)
            for row in (row for row in rows if row.judge == judge):
                height = criteria.index(row.criterion) + 0.7 * ((index + 0.5) / len(scorers) - 0.5)
                if (found := row.figures[measure]).value is not None:
                    axes.plot(found.value, height, markersize=5, **style)
                if found.ci95:
                    axes.plot(found.ci95, (height, height), color=colour, linewidth=1.2)
        low, high = axes.get_xlim()
        axes.set_xlim(
            min(low, -0.5 if measure in _SIGNED else -0.05), max(high, 0.5 if measure in _SIGNED else 1.05)
        )
        axes.axvline(0, color="0.7", linewidth=0.8, zorder=0)
        for band in range(0, len(criteria), 2):
            axes.axhspan(band - 0.5, band + 0.5, color="0.95", zorder=-1)
        axes.set_title(title)
    panels[0].set_yticks(range(len(criteria)), criteria)
    panels[0].set_ylim(len(criteria) - 0.5, -0.5)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(len(scorers), 4)
    )


def _grid(title: str, rows: Sequence[Row], headings: dict[str, str], legend: str) -> Grid:
    figures = {heading: [_cell(row, name) for row in rows] for name, heading in headings.items()}
    return Grid(title, {**_names(rows), "n": [f"{row.n:,}" for row in rows], **figures}, legend, _LABELS)


def _names(rows: Sequence[Row]) -> dict[str, list[str]]:
    return {"criterion": [row.criterion for row in rows], "judge": [row.judge or _PEOPLE for row in rows]}


def _cell(row: Row, name: str) -> str:
    figure, style = row.figures[name], "+z.2f" if name in _SIGNED else "z.2f"
    if figure.value is None:
        return "-"
    interval = f" ({figure.ci95[0]:{style}} to {figure.ci95[1]:{style}})" if figure.ci95 else ""
    return f"{figure.value:{style}}{interval}"


def _reading(gap: Figure) -> str:
    if gap.ci95 is None:
        return "can't tell"
    return "worse" if gap.ci95[1] < 0 else "better" if gap.ci95[0] > 0 else "no clear difference"
