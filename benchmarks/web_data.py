"""A large synthetic run, written straight into the read models. No model gave any of these answers."""

import json
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, Table

from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import Manifest, TaskPlan
from cabbage_contracts.values.questions import Image, Question
from cabbage_contracts.values.runs import Criterion, JudgeSpec, Rubric, RunSpec
from cabbage_report.store import tables
from cabbage_report.store.database import Database, insert_new
from cabbage_report.store.projection import NewRow, cell_rows

MODELS = tuple(f"synthetic/model-{number}" for number in range(10))
JUDGE = "synthetic/judge"
AREAS = ("Synthetic knowledge", "Synthetic photos", "Synthetic procedures")
KINDS = (*["choice"] * 12, "short", "long", "long")
TASKS = tuple(f"synthetic/task-{number}" for number in range(len(KINDS)))
CATEGORIES = tuple(f"category {number}" for number in range(12))
FARMS = tuple(f"farm {number}" for number in range(7))
CRITERIA = ("correctness", "specificity", "conciseness")
# By falling frequency, as in a language.
WORDS = tuple(f"w{digest(number)[:7]}" for number in range(30_000))

_FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
_WHEN = "2025-01-01T00:00:00.000+00:00"
_ROWS_AT_ONCE = 1000


def spec_of(answers: int) -> RunSpec:
    each = -(-answers // (len(MODELS) * len(TASKS)))
    tasks = [
        TaskPlan(name=name, first_row=at * each, types={kind: each}, area=AREAS[at % len(AREAS)])
        for at, (name, kind) in enumerate(zip(TASKS, KINDS, strict=True))
    ]
    criteria = [Criterion(name=name, description="", levels=("",) * 5, step="") for name in CRITERIA]
    steps = dict.fromkeys(("task", "question_step", "expert_step", "candidate_step"), "")
    return RunSpec(
        manifest=Manifest(digest=digest("synthetic", answers), tasks=tasks, page_starts=(0,)),
        models=[ModelSpec(name=name, max_tokens=500) for name in MODELS],
        judges=[JudgeSpec(model=ModelSpec(name=JUDGE, max_tokens=500))],
        rubrics={"long": Rubric(name="synthetic", criteria=criteria, **steps)},
        repeats=1,
        seed=0,
        protocol="paper",
        prompt_version=1,
        scorer_version=1,
    )


def fill(database: Database, spec: RunSpec) -> None:
    chance = random.Random(0)
    with database.writing() as connection:
        _insert(connection, _run_rows(spec))
        for task in spec.manifest.tasks:
            for first in range(0, len(task.rows), _ROWS_AT_ONCE):
                rows = task.rows[first : first + _ROWS_AT_ONCE]
                _insert(connection, _question_rows(spec, task, rows, chance))
        # Postgres does this by itself while a real run lasts.
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")


def _insert(connection: Connection, new: Iterator[NewRow]) -> None:
    rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
    for table, row in new:
        rows[table].append(row)
    for table, of_table in rows.items():
        if connection.dialect.name == "sqlite":
            insert_new(connection, table, of_table)
            continue
        names = table.columns.keys()
        statement = f"COPY {table.name} ({', '.join(map(json.dumps, names))}) FROM STDIN"
        with connection.connection.cursor() as cursor, cursor.copy(statement) as copy:
            for row in of_table:
                copy.write_row([row.get(name) for name in names])


def _run_rows(spec: RunSpec) -> Iterator[NewRow]:
    run = {"run": spec.run_id}
    yield tables.runs, run | {"planned_at": _WHEN, "spec": spec.model_dump_json()}
    yield tables.attempts, run | {"attempt": 1, "started_at": _WHEN}
    for number, model in enumerate(MODELS):
        price = 0.05 * 1.6**number
        yield tables.prices, run | {"attempt": 1, "model": model, "input": price, "output": 4 * price}


def _prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=_FREQUENCIES, k=words))


def _question_rows(spec: RunSpec, task: TaskPlan, rows: range, chance: random.Random) -> Iterator[NewRow]:
    (kind,), run = task.types, spec.run_id
    for row in rows:
        options = tuple(_prose(chance, 3) for _ in range(4 * (kind == "choice")))
        level, blobs = chance.randint(1, 5), [digest(row, number) for number in range(row % 4)]
        question = Question(
            id=f"q{row}",
            type=kind,
            text=f"{_prose(chance, 25)}?",
            options=options,
            answers=options[:1] or (_prose(chance, 60 if kind == "long" else 2),),
            images=tuple(Image(blob=blob, original=blob, name="none.jpg") for blob in blobs),
            category=chance.choice(CATEGORIES),
            metadata={"difficulty": level, "farm": FARMS[row % len(FARMS)]},
        )
        about = {"manifest": spec.manifest.digest, "row": row, "task": task.name, "line": row + 1}
        about |= {"cluster": row - row % 2, "type": kind, "category": question.category}
        about |= {"image_count": len(blobs), "chance": 0.25 if options else None}
        yield tables.questions, about | {"body": question.model_dump_json(exclude_defaults=True)}
        yield from cell_rows(spec.manifest.digest, row, question)
        prompt = json.dumps({"messages": [{"role": "user", "text": question.text}]})
        for number, model in enumerate(MODELS):
            slot = {"run": run, "row": row, "model": model, "repeat": 1}
            is_right = chance.random() < 0.75 + 0.03 * number - 0.08 * level
            yield from _answer_rows(slot, question, prompt, is_right, chance)


def _answer_rows(
    slot: dict[str, Any], question: Question, prompt: str, is_right: bool, chance: random.Random
) -> Iterator[NewRow]:
    key, is_long = chance.randbytes(32).hex(), question.type == "long"
    unusable = chance.random() < 1e-4
    is_right &= not unusable
    picked = 0 if is_right else chance.randint(1, 3)
    if question.options:
        text = question.options[picked]
    else:
        text = _prose(chance, 60) if is_long else question.answers[0] if is_right else _prose(chance, 2)
    call = {"key": key, "run": slot["run"], "role": "answer", "model": slot["model"], "finish": "stop"}
    reply = json.dumps({"explanation": _prose(chance, 15), "answer": text})
    call |= {"input_tokens": 300, "output_tokens": 80, "sent": "{}", "prompt": prompt, "reply": reply}
    call["seconds"] = chance.lognormvariate(0.5, 0.6)
    yield tables.calls, call | {"options": json.dumps(question.options)}
    read = {"key": key, "letters": "ABCD"[picked] * bool(question.options), "free_text": False}
    yield tables.answers, slot | read | {"answer": text, "unusable": "refused" if unusable else None}
    if not is_long:
        metric = "accuracy" if question.options else "exact_match"
        score = dict.fromkeys(("paper", "reference"), float(is_right))
        yield tables.scores, slot | score | {"metric": metric, "judge": "", "unusable": unusable}
        return
    yield tables.verdicts, slot | {"judge": JUDGE, "style": "full", "rubric": "synthetic"}
    for metric in CRITERIA:
        value = 1.0 if unusable else 1 + 2 * is_right + 2 * chance.random()
        score = {"paper": value, "reference": value, "method": "unusable" if unusable else "logprobs"}
        yield tables.scores, slot | score | {"metric": metric, "judge": JUDGE, "unusable": unusable}
