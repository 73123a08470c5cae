"""The arena's plot: each criterion's matrix, with the self-preferences beside it."""

from typing import TYPE_CHECKING

import numpy as np

from cabbage_report.plotting import COLOURS, MARKERS, short_names
from cabbage_report.studies.estimates import Estimate
from cabbage_report.studies.scores import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from cabbage_report.studies.arena import Arena


def draw(arena: "Arena", scores: Scores, figure: "Figure") -> None:
    metrics, judges, models = list(scores.by_criterion), scores.judges, scores.models
    names = short_names([*dict.fromkeys(judges + models)])
    figure.set_size_inches(7.5 + 0.6 * len(models), len(metrics) * (1.5 + 0.4 * len(judges)) + 0.4)
    grid = figure.subplots(len(metrics), 2, squeeze=False, width_ratios=(1 + 0.6 * len(models), 3.5))
    for metric, (left, right) in zip(metrics, grid, strict=True):
        _matrix(left, arena, metric, [names[judge] for judge in judges], [names[model] for model in models])
        if biases := [b for b in arena.biases if b.metric == metric]:
            series = {
                "the paper's bias": [b.bias for b in biases],
                "net of leniency": [b.net for b in biases],
            }
            _intervals(right, series, [names[b.model] for b in biases], "Self-preference, with 95% intervals")
        else:
            kindness = {"leniency": [e.leniency for e in arena.leniencies if e.metric == metric]}
            _intervals(right, kindness, [names[judge] for judge in judges], "Leniency, with 95% intervals")
        if right is not grid[0][1]:
            right.sharex(grid[0][1])
    grid[0][1].autoscale(axis="x")
    # Or a bias of nothing would fill the axis with rounding errors.
    low, high = grid[0][1].get_xlim()
    grid[0][1].set_xlim(min(low, -0.05), max(high, 0.05))
    grid[-1][1].set_xlabel("points on the 1-5 scale")
    figure.legend(*grid[0][1].get_legend_handles_labels(), loc="outside lower right", ncols=2)


def _matrix(axes: "Axes", arena: "Arena", metric: str, judges: list[str], models: list[str]) -> None:
    from matplotlib.patches import Rectangle

    cells = [cell for cell in arena.matrix if cell.metric == metric]
    means = np.array([cell.score.mean for cell in cells], float).reshape(len(judges), len(models))
    axes.imshow(means, cmap="Blues", vmin=1, vmax=5, aspect="auto")
    for place, cell in enumerate(cells):
        y, x = divmod(place, len(models))
        text = "-" if cell.score.mean is None else f"{cell.score.mean:.2f}"
        colour = "white" if means[y, x] > 3.5 else "black"
        axes.text(x, y, text, ha="center", va="center", color=colour, weight="bold" if cell.own else "normal")
        if cell.own:
            axes.add_patch(Rectangle((x - 0.47, y - 0.45), 0.94, 0.9, fill=False, edgecolor=colour))
    axes.set_xticks(range(len(models)), models, rotation=15, ha="right")
    axes.set_yticks(range(len(judges)), judges)
    axes.set(title=f"Mean {metric.replace('_', ' ')} (boxed: its own)", ylabel="judge", xlabel="answers by")
    axes.spines[:].set_visible(False)


def _intervals(axes: "Axes", series: dict[str, list[Estimate]], labels: list[str], title: str) -> None:
    for number, (name, estimates) in enumerate(series.items()):
        places = np.arange(len(labels)) + 0.28 * (number - (len(series) - 1) / 2)
        means = np.array([each.mean for each in estimates], float)
        axes.plot(means, places, MARKERS[number], color=COLOURS[number], label=name, markersize=5)
        for place, each in zip(places, estimates, strict=True):
            if each.ci95:
                axes.plot(each.ci95, (place, place), color=COLOURS[number])
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=title, ylim=(len(labels) - 0.5, -0.5))
