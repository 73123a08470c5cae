"""The check command: what was understood, and what is wrong. It needs no server and no model."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from cabbage.cli.main import BAD_INPUT
from cabbage_contracts.questions import JUDGED_TYPES, QuestionType
from cabbage_contracts.runs import MATCH_METRICS
from cabbage_ingest.image_intake import image_problem, read_image
from cabbage_ingest.images import BadImageError, prepare
from cabbage_ingest.rows import ImageFile, Notice, Problem, Row, layout_of
from cabbage_ingest.sources import Task, read, resolve
from cabbage_report.plain_text import one_line

_TRIAL_SIDE = 1024


def check(arguments: Namespace) -> int:
    problems: list[Problem] = []
    notices: list[Notice] = []

    def rows_of(task: Task) -> Iterator[Row]:
        for found in read(task, arguments.type):
            if isinstance(found, Notice):
                notices.append(found)
            elif isinstance(found, Problem):
                problems.append(found)
            elif bad := [
                image_problem(str(task.path), found.line, f, e) for f in found.image_files if (e := _fault(f))
            ]:
                problems.extend(bad)
            else:
                yield found

    with TemporaryDirectory(prefix="cabbage-") as scratch:
        tasks = resolve(arguments.sources, Path(scratch))
        if arguments.json:
            _print_questions(layout_of(row) for task in tasks for row in rows_of(task))
            print(f'"problems": {json.dumps([asdict(problem) for problem in problems], indent=1)},')
            print(f'"notices": {json.dumps([asdict(notice) for notice in notices], indent=1)}}}')
        else:
            for task in tasks:
                print(*map(one_line, _summary(task, rows_of(task))), sep="\n")
            for label, findings in (("note", notices), ("problem", problems)):
                for finding in findings:
                    print(f"{label}: {one_line(str(finding))}")
            print(
                f"{len(problems)} problem{'s' * (len(problems) > 1)} to fix." if problems else "No problems."
            )
    return BAD_INPUT if problems else 0


@lru_cache(maxsize=4096)
def _fault(file: ImageFile) -> BadImageError | None:
    try:
        prepare(read_image(file), _TRIAL_SIDE)
    except BadImageError as error:
        return BadImageError(str(error))  # Without the traceback, which holds the image.
    return None


def _print_questions(layouts: Iterator[dict[str, object]]) -> None:
    print('{"questions": [', end="")
    for number, layout in enumerate(layouts):
        print(",\n" if number else "\n", json.dumps(layout), end="")
    print("\n],")


def _summary(task: Task, rows: Iterator[Row]) -> Iterator[str]:
    types: Counter[QuestionType] = Counter()
    images = 0
    for row in rows:
        types[row.question.type] += 1
        images += len(row.image_files)
    count = types.total()
    yield f"{task.name}: {count:,} question{'s' * (count != 1)}, {images:,} image{'s' * (images != 1)}"
    for kind, count in types.items():
        scoring = "a judge (name one with --judge)" if kind in JUDGED_TYPES else MATCH_METRICS[kind]
        yield f"  {count:,} {kind}, scored by {scoring}"
