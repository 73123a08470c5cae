"""A report as text, Markdown, LaTeX or CSV. Each carries the notes that qualify its figures."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from cabbage_report.plain_text import aligned, latex, markdown, one_line, spreadsheet_cell
from cabbage_report.results import Calls, Report, Result


@dataclass(frozen=True)
class _Table:
    title: str
    rows: list[list[str]]  # The first is the header.
    numeric: set[int]


def as_text(report: Report) -> str:
    lines = [_headline(report)]
    for table in _tables(report):
        lines += ["", one_line(table.title), *(f"  {line}" for line in aligned(table.rows, table.numeric))]
    if report.notes:
        lines += ["", "Notes", *(f"  - {one_line(note)}" for note in report.notes)]
    return "\n".join(lines)


def as_markdown(report: Report) -> str:
    lines = [f"## {markdown(_headline(report))}"]
    for table in _tables(report):
        header, *rows = (f"| {' | '.join(map(markdown, row))} |" for row in table.rows)
        rule = "|".join("--:" if index in table.numeric else "---" for index in range(len(table.rows[0])))
        lines += ["", f"### {markdown(table.title)}", "", header, f"|{rule}|", *rows]
    return "\n".join([*lines, "", *(f"- {markdown(note)}" for note in report.notes)]).rstrip()


def as_latex(report: Report) -> str:
    lines = [f"{latex(_headline(report))}\n"]
    for table in _tables(report):
        header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in table.rows)
        columns = "".join("r" if index in table.numeric else "l" for index in range(len(table.rows[0])))
        lines += [rf"\paragraph{{{latex(table.title)}}}\mbox{{}}", "", rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    return "\n".join([*lines, *(f"{latex(note)}\n" for note in report.notes)]).rstrip()


def as_csv(report: Report) -> str:
    about = {
        name: getattr(report, name) for name in ("run", "status", "protocol", "rescored", "accept_missing")
    }
    rows = []
    for result in report.to_dict()["results"]:
        low, high = result.pop("ci95") or (None, None)
        counts = {name: json.dumps(result[name]) for name in ("letters", "methods")}
        rows.append(about | result | counts | {"ci95_low": low, "ci95_high": high})
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows([rows[0] if rows else about, *(map(spreadsheet_cell, row.values()) for row in rows)])
    return output.getvalue().rstrip("\n")


FORMATS: dict[str, Callable[[Report], str]] = {
    "table": as_text,
    "md": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
}


def _headline(report: Report) -> str:
    facts = [f"{report.protocol} protocol", f"{report.repeats} repeat{'s' * (report.repeats > 1)}"]
    facts += ["rescored"] * report.rescored + [f"child of {report.parent}"] * bool(report.parent)
    return f"Run {report.run}: {report.status} ({', '.join(facts)})"


def _tables(report: Report) -> Iterator[_Table]:
    for task, of_task in groupby(report.results, key=lambda result: result.task):
        by_judge = sorted(of_task, key=lambda result: result.judge or "")
        for judge, results in groupby(by_judge, key=lambda result: result.judge):
            title = f"{task}, scored 1-5 by {judge}" if judge else task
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
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    words = {"category", "type", "image_count", "metric", "model", "role", "letters", "method"}
    numeric = {index for index, name in enumerate(header) if name not in words}
    return _Table(title, [header, *([row[name] for name in header] for row in rows)], numeric)


def _cells(report: Report, r: Result) -> dict[str, str]:
    digits = 2 if r.judge else 3
    return {
        **({report.by: r.group} if r.group else {}),
        "metric": r.metric,
        "rank": str(r.rank or "-"),
        "model": r.model,
        "score": "-" if r.mean is None else f"{r.mean:.{digits}f}",
        "95% interval": f"{r.ci95[0]:.{digits}f}-{r.ci95[1]:.{digits}f}" if r.ci95 else "-",
        "over repeats": ""
        if r.repeats_mean is None
        else f"{r.repeats_mean:.{digits}f} ± {r.repeats_margin:.{digits}f}",
        "chance": "" if r.chance is None else f"{r.chance:.3f}",
        "coverage": f"{r.planned - r.missing}/{r.planned}",
        "in common": str(r.questions) if report.accept_missing else "",
        "unusable": str(r.unusable or ""),
        "tokens in/out": _tokens(r.input_tokens, r.output_tokens),
        "letters": " ".join(f"{letter}:{count}" for letter, count in r.letters.items()),
        "method": " ".join(f"{name}:{count}" for name, count in r.methods.items())
        if len(r.methods) > 1
        else "",
    }


def _spent(kind: str, spent: Calls) -> dict[str, str]:
    at_least = "over " if spent.calls_without_usage and spent.input_tokens else ""
    tokens = at_least + _tokens(spent.input_tokens, spent.output_tokens) if spent.calls else ""
    return {f"{kind} calls": str(spent.calls), f"{kind} tokens in/out": tokens}


def _tokens(*counts: int | None) -> str:
    return "/".join("?" if count is None else _short(count) for count in counts)


def _short(count: int) -> str:
    if count < 10_000:
        return str(count)
    return f"{count / 1000:.1f}k" if count < 999_950 else f"{count / 1e6:.2f}M"
