"""From the rows that share a procedure to its goal, steps and credits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cabbage_ingest.building.procedures.columns import Columns, is_credit, step_number
from cabbage_ingest.building.procedures.grouping import dividing_column
from cabbage_ingest.building.procedures.splitting import Steps, check_size, in_order, steps_in
from cabbage_ingest.cells import BadRowError, quoted, text_of, texts_of
from cabbage_ingest.rows import Record

MAX_STEPS = 200

_FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "ordered", "是"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", "unordered", "否"), False),
}
_NO_STEP = ("n/a", "na", "nan", "none", "null")


@dataclass(frozen=True)
class Procedure:
    line: int
    goal: str
    steps: tuple[str, ...]
    ordered: bool
    category: str = ""
    credits: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Part:
    """What one row says."""

    line: int
    goal: str
    steps: Steps
    whole_cell: str  # the row's one step, where other rows turn out to hold the rest
    number: int | None
    ordered: bool | None
    category: str
    credits: dict[str, str]
    others: dict[str, str]  # a sign of what each unused column holds


def part_of(line: int, goal: str, record: Record, columns: Columns) -> Part:
    if not goal:
        raise BadRowError(f"`{columns.named['goal']}` is empty; say what the steps achieve")
    number, whole_cell = None, ""
    is_heading = columns.has_a_row_for_each_step and not (
        record[columns.named["steps"]] or _cell(record, columns, "number")
    )
    if is_heading:
        steps = Steps(())
    elif columns.one_for_each_step:
        cells = [(place, text_of(record[name], name)) for place, name in columns.one_for_each_step]
        steps = in_order([(place, text) for place, text in cells if text and text.lower() not in _NO_STEP])
    elif "number" in columns.named:
        if (number := step_number(written := _cell(record, columns, "number"))) is None:
            raise BadRowError(f"`{columns.named['number']}` is {quoted(written)}; give the step's number")
        steps = in_order([(number, whole_cell := _cell(record, columns, "steps"))])
    else:
        value = record[columns.named["steps"]]
        steps = steps_in(value, columns.named["steps"])
        whole_cell = " ".join(steps.texts) if isinstance(value, list) else _cell(record, columns, "steps")
    if not (steps.texts or is_heading):
        raise BadRowError("the row has no step; fill it in, or remove the row")
    flag = _cell(record, columns, "ordered")
    if flag and flag.lower() not in _FLAGS:
        raise BadRowError(f"`{columns.named['ordered']}` is {quoted(flag)}; write yes or no")
    category = " > ".join(texts_of(record.get(columns.named.get("category", "")), "category"))
    credits = _credits(record, columns)
    others = {name: str(record[name] or "")[:200] for name in columns.others}
    return Part(line, goal, steps, whole_cell, number, _FLAGS.get(flag.lower()), category, credits, others)


def procedure_of(parts: Sequence[Part], *, ordered: bool, licence: str) -> tuple[Procedure, list[str]]:
    """The procedure, and remarks on its reading. `ordered` and `licence` hold where the rows don't say."""
    first = parts[0]
    if len(parts) > MAX_STEPS or len(first.steps.texts) > MAX_STEPS:
        raise BadRowError(f"the procedure has more than {MAX_STEPS} steps; split it into several")
    filled = [part for part in parts if part.steps.texts] or [first]
    if filled[0].number is not None:
        steps = in_order([(part.number or 0, part.whole_cell) for part in filled])
    else:
        steps = steps_in([part.whole_cell for part in filled], "step") if len(filled) > 1 else filled[0].steps
    flags = {part.ordered for part in parts if part.ordered is not None}
    if len(flags) > 1:
        raise BadRowError("its rows disagree on whether the steps are ordered; mark them all alike")
    remarks = list(steps.remarks)
    if filled[0].number is None and (column := dividing_column([part.others for part in filled])):
        remarks.append(
            f"rows that differ in {quoted(column)} are read as one procedure; "
            "if they are several, name that column with --map subject=COLUMN"
        )
    if flags == {False} and ordered:
        remarks.append("the file marks the steps as unordered, which wins over --ordered")
    elif not flags and steps.numbered:
        remarks.append("the steps are numbered, so they count as ordered; an `ordered` column overrules that")
    elif not flags and not ordered:
        remarks.append(
            "the steps have no numbers, so they count as unordered; if order matters, add --ordered"
        )

    names = dict.fromkeys(name for part in parts for name in part.credits)
    credits = {
        name: "; ".join(dict.fromkeys(part.credits[name] for part in parts if name in part.credits))
        for name in names
    }
    if licence:
        credits.setdefault("licence", licence)
    if "licence" not in credits:
        remarks.append("no licence is given; add a `licence` column, or --licence")
    category = next((part.category for part in parts if part.category), "")
    check_size([first.goal, category, *steps.texts, *credits, *credits.values()])
    is_ordered = flags.pop() if flags else steps.numbered or ordered
    return Procedure(first.line, first.goal, steps.texts, is_ordered, category, credits), remarks


def _cell(record: Record, columns: Columns, name: str) -> str:
    column = columns.named.get(name)
    return text_of(record[column], column) if column else ""


def _credits(record: Record, columns: Columns) -> dict[str, str]:
    nested = record.get("metadata")
    values = {str(key): value for key, value in nested.items()} if isinstance(nested, dict) else {}
    values = {"licence" if key.lower() == "license" else key: values[key] for key in values if is_credit(key)}
    own = {name: record[columns.named[name]] for name in ("licence", "source") if name in columns.named}
    own |= {column: record[column] for column in columns.credits}
    return {
        text_of(name, "a column's name"): text
        for name, value in (*values.items(), *own.items())
        if (text := "; ".join(_leaves(value, name)))
    }


def _leaves(value: object, name: str) -> list[str]:
    """A credit may be a list of authors, or an object with a name and a link."""
    items = value if isinstance(value, list) else [value]
    return texts_of(
        [leaf for item in items for leaf in (item.values() if isinstance(item, dict) else [item])], name
    )
