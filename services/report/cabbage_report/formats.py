"""A report as text, Markdown, LaTeX or CSV. Each carries the notes that qualify its figures.

With `matrix`, the only table is that of models by tasks.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from cabbage_contracts.protocols import RULES
from cabbage_report import matrix_formats
from cabbage_report.matrix import matrices_in, whole_matrix
from cabbage_report.matrix_text import matrix_lines
from cabbage_report.plain_text import aligned, csv_table, latex, markdown, wrapped
from cabbage_report.results import Calls, Report, Result

_NAMES = ("category", "type", "image_count", "metric", "role", "model")
_WORDS = (*_NAMES, "letters", "method")
_INDENT = "  "


@dataclass(frozen=True)
class _Table:
    title: str
    columns: dict[str, list[str]]

    @property
    def rows(self) -> list[Sequence[str]]:
        """The first is the header."""
        return [list(self.columns), *zip(*self.columns.values(), strict=True)]

    @property
    def numeric(self) -> set[int]:
        return {index for index, name in enumerate(self.columns) if name not in _WORDS}

    def only(self, names: Collection[str]) -> "_Table":
        return _Table(self.title, {name: cells for name, cells in self.columns.items() if name in names})

    def lines(self) -> list[str]:
        return [_INDENT + line for line in aligned(self.rows, self.numeric)]

    def fits(self, width: int) -> bool:
        return max(map(len, self.lines())) <= width


def as_text(report: Report, width: int | None = None, *, matrix: bool = False) -> str:
    """With a `width`, wide tables are folded to fit a terminal; no figure is left out."""
    lines, tables = wrapped(_headline(report), width), _tables(report, matrix)
    models = {row.model for row in report.results} | {row.model for row in report.spend}
    if width and len(models) == 1 and not all(table.fits(width) for table in tables):
        lines += wrapped(f"Model: {models.pop()}", width)
        tables = [table.only(table.columns.keys() - {"model", "rank"}) for table in tables]
    for table in tables:
        lines += ["", *wrapped(table.title, width)]
        for number, part in enumerate(_folded(table, width) if width else [table]):
            lines += [""] * (number > 0) + part.lines()
    for each in matrices_in(report, matrix):
        lines += ["", *matrix_lines(each, width)]
    if report.notes:
        lines += [
            "",
            "Notes",
            *(line for note in report.notes for line in wrapped(note, width, f"{_INDENT}- ")),
        ]
    return "\n".join(lines)


def _folded(table: _Table, width: int) -> Iterator[_Table]:
    """Columns that don't fit go into further tables, which repeat those that tell the rows apart."""
    names = [name for name in table.columns if name in _NAMES]
    part, has_figures = [*names], False
    for name in table.columns:
        if name not in names:
            if has_figures and not table.only([*part, name]).fits(width):
                yield table.only(part)
                part = [label for label in names if len(set(table.columns[label])) > 1]
            part.append(name)
            has_figures = name != "rank"
    yield table.only(part)


def as_markdown(report: Report, *, matrix: bool = False) -> str:
    lines = [f"## {markdown(_headline(report))}"]
    for table in _tables(report, matrix):
        header, *rows = (f"| {' | '.join(map(markdown, row))} |" for row in table.rows)
        rule = "|".join("--:" if index in table.numeric else "---" for index in range(len(table.rows[0])))
        lines += ["", f"### {markdown(table.title)}", "", header, f"|{rule}|", *rows]
    for each in matrices_in(report, matrix):
        lines += ["", *matrix_formats.markdown_lines(each)]
    return "\n".join([*lines, "", *(f"- {markdown(note)}" for note in report.notes)]).rstrip()


def as_latex(report: Report, *, matrix: bool = False) -> str:
    lines = [f"{latex(_headline(report))}\n"]
    for table in _tables(report, matrix):
        header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows)
        columns = "".join("r" if index in table.numeric else "l" for index in range(len(table.rows[0])))
        lines += [rf"\paragraph{{{latex(table.title)}}}\mbox{{}}", "", rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    for each in matrices_in(report, matrix):
        lines += [*matrix_formats.latex_lines(each), ""]
    return "\n".join([*lines, *(f"{latex(note)}\n" for note in report.notes)]).rstrip()


def _latex_cell(text: str) -> str:
    return text.replace("-", "--") if re.fullmatch(r"[\d.]*-[\d.]*", text) else latex(text)


def as_csv(report: Report, *, matrix: bool = False) -> str:
    about = {
        name: getattr(report, name) for name in ("run", "status", "protocol", "rescored", "accept_missing")
    }
    if matrix:
        rows = [about | row for row in matrix_formats.csv_rows(whole_matrix(report))]
    else:
        rows = [about | row for row in _csv_rows(report)]
    return csv_table(rows) if rows else ",".join(about)


def _csv_rows(report: Report) -> Iterator[dict[str, object]]:
    fields = report.to_dict()
    whole_tasks = [row | {"by": None} if report.breakdowns else row for row in fields["results"]]
    for result in (*whole_tasks, *fields["breakdowns"]):
        row: dict[str, object] = {}
        for name, value in result.items():
            if name == "ci95":
                row["ci95_low"], row["ci95_high"] = value or (None, None)
            else:
                row[name] = json.dumps(value) if isinstance(value, dict) else value
        yield row


FORMATS: dict[str, Callable[..., str]] = {
    "table": as_text,
    "md": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
}


def _headline(report: Report) -> str:
    facts = [f"{report.protocol} protocol", f"{report.repeats} repeat{'s' * (report.repeats > 1)}"]
    facts += ["rescored"] * report.rescored + [f"child of {report.parent}"] * bool(report.parent)
    return f"Run {report.run}: {report.status} ({', '.join(facts)})"


def _tables(report: Report, matrix: bool) -> list[_Table]:
    return [] if matrix else list(_leaderboards(report))


def _leaderboards(report: Report) -> Iterator[_Table]:
    for task, of_task in groupby(report.results, key=lambda result: result.task):
        by_judge = sorted(of_task, key=lambda result: result.judge or "")
        for judge, results in groupby(by_judge, key=lambda result: result.judge):
            tasks = "All tasks" if report.by == "model" else task
            title = f"{tasks}, scored 1-5 by {judge}" if judge else tasks
            yield _table(title, [_cells(report, result) for result in results])
    if report.spend:
        yield _table(
            "Spend",
            [
                {"role": s.role, "model": s.model, **_spent("paid", s.paid), **_spent("reused", s.reused)}
                for s in report.spend
            ],
        )


def _table(title: str, rows: Sequence[dict[str, str]]) -> _Table:
    return _Table(
        title, {name: [row[name] for row in rows] for name in rows[0] if any(row[name] for row in rows)}
    )


def _cells(report: Report, r: Result) -> dict[str, str]:
    digits = 2 if r.judge else 3
    leaves_some_out = report.accept_missing or not RULES[report.protocol].counts_unusable
    over_repeats = (
        "" if r.repeats_mean is None else f"{r.repeats_mean:.{digits}f} ± {r.repeats_margin:.{digits}f}"
    )
    tokens = _tokens(r.input_tokens, r.output_tokens) if r.input_tokens or r.missing < r.planned else "-"
    methods = " ".join(f"{name}:{count}" for name, count in r.methods.items())
    return {
        **({report.by: r.group} if r.group else {}),
        "metric": r.metric,
        "rank": str(r.rank or "-"),
        "model": r.model,
        "score": "-" if r.mean is None else f"{r.mean:.{digits}f}",
        "95% interval": f"{r.ci95[0]:.{digits}f}-{r.ci95[1]:.{digits}f}" if r.ci95 else "-",
        "coverage": f"{r.planned - r.missing}/{r.planned}",
        "unusable": str(r.unusable or ""),
        "in mean": str(r.questions) if leaves_some_out else "",
        "chance": "" if r.chance is None else f"{r.chance:.3f}",
        "over repeats": over_repeats,
        "tokens in/out": "" if report.imported else tokens,
        "letters": " ".join(f"{letter}:{count}" for letter, count in r.letters.items()),
        "method": methods if len(r.methods) > 1 else "",
    }


def _spent(kind: str, spent: Calls) -> dict[str, str]:
    at_least = "over " if spent.calls_without_usage and spent.input_tokens else ""
    tokens = at_least + _tokens(spent.input_tokens, spent.output_tokens) if spent.calls else ""
    return {f"{kind} calls": str(spent.calls), f"{kind} tokens in/out": tokens}


def _tokens(*counts: int | None) -> str:
    return "/".join("?" if count is None else _short(count) for count in counts)


def _short(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1000:.1f}k" if count < 999_950 else f"{count / 1e6:.2f}M"
