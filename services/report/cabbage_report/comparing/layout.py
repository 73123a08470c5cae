"""A comparison's tables, from the very figures that its JSON has."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cabbage_contracts.questions import LETTERS
from cabbage_report.comparing.changes import NAMED, shown
from cabbage_report.grids import Grid, grid_of
from cabbage_report.results import judge_label
from cabbage_report.studies.estimates import p_cell
from cabbage_report.visible_text import visible

_Record = Mapping[str, Any]
_LEGEND = (
    "Differences are paired by question. Each interval stands alone; p is Holm-corrected over all the "
    "pairs of its task and metric. A rank is 1 plus the number of models that are better at p < 0.05. "
    '"Not shown" does not mean equal: the interval says how far apart they may be. '
    "Wins count the questions on which each did better."
)
_WIDTH = 36


def grouped(records: Iterable[_Record], *keys: str) -> dict[tuple[Any, ...], list[_Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[key] for key in keys)].append(record)
    return groups


def title_of(task: str, judge: str | None, judged_as: str | None = None) -> str:
    return f"{task}, scored 1-5 by {judge_label(judge, judged_as)}" if judge else task


def tables_of(data: _Record) -> Iterator[Grid]:
    if changes := data["differences"]:
        rows = [row for change in changes for row in _change(change)]
        yield grid_of("What differed", rows, labels=("in", "what", "first", "second"))
    pairs, tags, tables = grouped(data["pairs"], "task", "judge", "judged_as"), _tags(data), []
    for place, ranks in grouped(data["ranks"], "task", "judge", "judged_as").items():
        title = title_of(*place)
        tables.append(grid_of(title, [_rank(row, tags) for row in ranks], labels=("group", "as")))
        if place in pairs:
            counted = len({row["questions"] for row in (*ranks, *pairs[place])}) > 1
            rows = [_pair(pair, tags, counted) for pair in pairs[place]]
            tables.append(grid_of(f"{title}: differences", rows, labels=("group", "pair")))
    yield from tables[:-1]
    yield from (replace(last, legend=_LEGEND) for last in tables[-1:])
    for of_task in grouped(data["pairs"], "task").values():
        if listed := [pair for pair in of_task if pair["disagreements"]]:
            yield _disagreements(listed[0], tags, others=len(listed) > 1)


def _tags(data: _Record) -> dict[str, str]:
    """Letters for the models, since two names leave a terminal no room for the figures."""
    names = dict.fromkeys(row["name"] for row in data["ranks"])
    tags = {name: LETTERS[at % 26] + str(at // 26 or "") for at, name in enumerate(names)}
    return {pair["b"]: tags[pair["a"]] for pair in data["pairs"] if pair["same_answers"]} | tags


def _change(change: _Record) -> Iterator[dict[str, str]]:
    kind, what = change["kind"], change["what"]
    if what in NAMED:
        for name in sorted({*change["a"]} ^ {*change["b"]}):
            first, second = ("yes" if name in change[side] else "no" for side in "ab")
            yield {"in": kind, "what": f"{what}.{name}", "first": first, "second": second}
        return
    a, b = shown(change["a"]), shown(change["b"])
    # Two long texts are shown from where they part.
    parting = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    start = max(parting - 10, 0) if max(len(a), len(b)) > _WIDTH else 0
    first, second = (_cut("..." * bool(start) + text[start:], _WIDTH) for text in (a, b))
    yield {"in": kind, "what": what, "first": first, "second": second}


def _rank(row: _Record, tags: Mapping[str, str]) -> dict[str, str]:
    return {
        "group": row["group"] or "",
        "metric": row["metric"],
        "rank": str(row["rank"] or "-"),
        "model": row["name"],
        "as": tags[row["name"]],
        "score": "-" if row["mean"] is None else f"{row['mean']:.{2 if row['judge'] else 3}f}",
        "questions": f"{row['questions']:,}",
        "missing": f"{row['missing']:,}" if row["missing"] else "",
    }


def _pair(pair: _Record, tags: Mapping[str, str], counted: bool) -> dict[str, str]:
    signed, same = f"+z.{2 if pair['judge'] else 3}f", pair["same_answers"]
    a, b = tags[pair["a"]], tags[pair["b"]]
    better = "not shown" if not pair["significant"] else a if pair["difference"] > 0 else b
    return {
        "group": pair["group"] or "",
        "metric": pair["metric"],
        "pair": f"{a} - {b}",
        "difference": format(pair["difference"], signed),
        "95% interval": "-" if same else " to ".join(format(end, signed) for end in pair["ci95"]),
        "p": "-" if same else p_cell(pair["p"]),
        "better": "same answers" if same else better,
        "wins": f"{pair['a_better']:,}:{pair['b_better']:,}",
        "questions": f"{pair['questions']:,}" * counted,
        "shared answers": f"{pair['shared_answers']:,}" if pair["shared_answers"] else "",
    }


def _disagreements(pair: _Record, tags: Mapping[str, str], others: bool) -> Grid:
    said = {side: f"{tags[pair[side]]} said" for side in "ab"}
    digits = ".1f" if pair["judge"] else ".2g"
    rows = [
        {
            "id": _cut(each["id"], _WIDTH),
            "question": _cut(each["question"], _WIDTH),
            "key": _cut("; ".join(each["key"]), _WIDTH // 2),
            **{name: _usual(each[f"answers_{side}"]) for side, name in said.items()},
            "scores": f"{each['score_a']:{digits}}:{each['score_b']:{digits}}",
        }
        for each in pair["disagreements"]
    ]
    where = ", ".join(filter(None, (pair["task"], pair["group"], pair["metric"], pair["judge"])))
    count = pair["a_better"] + pair["b_better"]
    legend = [
        f"These are {len(rows):,} of {count:,}; --disagreements all lists every one." * (count > len(rows)),
        "--model and --metric choose another pair." * others,
    ]
    title = f"Where {pair['a']} and {pair['b']} disagree: {where}"
    return grid_of(title, rows, " ".join(filter(None, legend)), ("id", "question", "key", *said.values()))


def _usual(answers: Sequence[str | None]) -> str:
    ((answer, count),) = Counter(answers).most_common(1) or [(None, 0)]
    return _cut(answer or "(unusable)", _WIDTH // 2) + f" ({count}/{len(answers)})" * (count < len(answers))


def _cut(text: str, width: int) -> str:
    text = " ".join(text.split())
    return visible(text if len(text) <= width else f"{text[: width - 3]}...")
