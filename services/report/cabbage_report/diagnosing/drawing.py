"""A diagnosis as a plot: a row of panels on positions, and one on repeats."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cabbage_report.diagnosing.diagnosis import Diagnosis
from cabbage_report.diagnosing.positions import Positions
from cabbage_report.diagnosing.stability import Spread, Stability
from cabbage_report.plotting import COLOURS, MARKERS, short_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OUTCOMES = {"always_right": COLOURS[0], "flipping": COLOURS[4], "always_wrong": COLOURS[1]}


def draw(found: Diagnosis, figure: "Figure") -> None:
    # The few questions that a run never shuffles would only blur the picture.
    positions = [row for row in found.positions if row.order == found.positions[0].order]
    repeats = ["stability"] * bool(found.stability) + ["spread"] * bool(found.spread)
    layout = [["letters", "accuracy"]] * bool(positions) + [(repeats * 2)[:2]] * bool(repeats)
    rows: list[Positions | Stability | Spread] = [*positions, *found.stability, *found.spread]
    names = short_names(list(dict.fromkeys(row.model for row in rows)))
    figure.set_size_inches(10, len(layout) * max(3.4, 1 + 0.25 * len(names)))
    figure.suptitle(f"Diagnostics of run {found.run}")
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    if positions:
        _positions(panels["letters"], panels["accuracy"], positions, names)
    if found.stability:
        _stability(panels["stability"], found.stability, names)
    if found.spread:
        _spread(panels["spread"], found.spread, names)


def _positions(letters: "Axes", accuracy: "Axes", rows: Sequence[Positions], names: dict[str, str]) -> None:
    for number, row in enumerate(rows):
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[(number + number // 6) % len(MARKERS)]
        places = [each.letter for each in row.letters]
        excess = [100 * (each.chosen - each.expected) for each in row.letters]
        label = names[row.model] + f" (favours {row.favoured})" * (row.finding == "preference")
        letters.plot(places, excess, color=colour, marker=marker)
        right = [float("nan") if each.accuracy is None else 100 * each.accuracy for each in row.letters]
        accuracy.plot(places, right, color=colour, marker=marker, label=label, clip_on=False)
    letters.axhline(0, color="grey", linewidth=0.8, zorder=0)
    # A scale that fitted itself to noise would make it look like a preference.
    reach = max(10, *map(abs, letters.get_ylim()))
    letters.set(title=f"Letters chosen ({rows[0].order} order)", xlabel="letter", ylim=(-reach, reach))
    letters.set_ylabel("chosen minus expected (points)")
    accuracy.set(title="Accuracy by position", xlabel="place of the right option", ylabel="%", ylim=(0, 100))
    accuracy.legend(loc="upper left", bbox_to_anchor=(1.02, 1))


def _stability(axes: "Axes", rows: Sequence[Stability], names: dict[str, str]) -> None:
    models = {model: [row for row in rows if row.model == model] for model in names}
    models = {model: own for model, own in models.items() if own}
    left = [0.0] * len(models)
    for outcome, colour in _OUTCOMES.items():
        shares = [
            100 * sum(getattr(row, outcome) * row.questions for row in own) / sum(r.questions for r in own)
            for own in models.values()
        ]
        labels = [names[model] for model in models]
        axes.barh(labels, shares, 0.6, left, color=colour, label=outcome.replace("_", " "))
        left = [start + share for start, share in zip(left, shares, strict=True)]
    axes.set(title="Stability over repeats", xlabel="% of questions", xlim=(0, 100))
    axes.invert_yaxis()
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, columnspacing=1)


def _spread(axes: "Axes", rows: Sequence[Spread], names: dict[str, str]) -> None:
    deviations, models = [row.deviation for row in rows], [names[row.model] for row in rows]
    axes.scatter(deviations, models, color=COLOURS[0], alpha=0.6, clip_on=False)
    axes.set(title="Spread of judged scores over repeats", xlim=(0, max(1, 1.1 * max(deviations))))
    axes.set(xlabel="standard deviation, by task, criterion and judge", ylim=(len(set(models)) - 0.5, -0.5))
