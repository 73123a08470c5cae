"""A forest plot of paired differences, with a panel for each task and metric."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cabbage_report.comparing.layout import grouped, title_of
from cabbage_report.plotting import COLOURS, short_names
from cabbage_report.studies.estimates import p_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PAIRS = 150


def draw_forest(pairs: Sequence[Mapping[str, Any]], figure: "Figure") -> None:
    panels = grouped(pairs[:_MOST_PAIRS], "task", "group", "metric", "judge", "judged_as")
    names = short_names(sorted({pair[side] for pair in pairs for side in "ab"}))
    heights = [len(rows) + 0.4 for rows in panels.values()]
    longest = max(len(names[pair["a"]] + names[pair["b"]]) for pair in pairs)
    figure.set_size_inches(6 + 0.07 * longest, 0.7 + 0.26 * sum(heights) + 0.6 * len(panels))
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, ((task, group, metric, *judge), rows) in zip(grid[:, 0], panels.items(), strict=True):
        axes.axvline(0, color="grey", linewidth=0.8)
        for line, pair in enumerate(rows):
            colour = COLOURS[0] if pair["significant"] else "dimgrey"
            if not pair["same_answers"]:
                axes.plot(pair["ci95"], [line, line], color=colour)
            fill = colour if pair["significant"] else "white"
            axes.plot(pair["difference"], line, "o", color=colour, markerfacecolor=fill)
            said = "same answers" if pair["same_answers"] else f"p {p_cell(pair['p'])}"
            axes.text(1.02, line, said, transform=axes.get_yaxis_transform(), va="center", color=colour)
        axes.set_yticks(range(len(rows)), [f"{names[p['a']]} \N{MINUS SIGN} {names[p['b']]}" for p in rows])
        axes.set_ylim(len(rows) - 0.3, -0.7)
        axes.set_title(title_of(", ".join(filter(None, (task, group, metric))), *judge), loc="left")
    some = f"\nThe first {_MOST_PAIRS} of {len(pairs):,} pairs; --task and --metric choose others."
    figure.supxlabel(
        "Paired difference, with its 95% interval. Filled: significant after Holm's correction."
        + some * (len(pairs) > _MOST_PAIRS),
        fontsize=9,
    )
