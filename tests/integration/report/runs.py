"""Runs with planted answers, projected straight into a database."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime

from cabbage_contracts.messages import events
from cabbage_contracts.rules.question_types import Reading, type_specs, values_of
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.budget import Allowance, Price
from cabbage_contracts.values.calls import ModelSpec, Prompt, Reply, Usage
from cabbage_contracts.values.manifests import Manifest, PlannedQuestion, TaskPlan
from cabbage_contracts.values.protocols import SCORER_VERSION
from cabbage_contracts.values.questions import Question
from cabbage_contracts.values.runs import Attempt, Criterion, JudgeSpec, Rubric, RunSpec, Slot
from cabbage_report.results.leaderboard import AGMMU_TYPES
from cabbage_report.results.reports import report_on
from cabbage_report.store.database import Database, insert_new
from cabbage_report.store.projection import rows_for
from cabbage_report.store.runs import find_run
from cabbage_report.store.tables import runs

KNOWLEDGE, VISUAL, PROCEDURAL = AREAS = (
    "Agricultural scientific knowledge",
    "Agronomic visual cognition",
    "Agronomic procedural reasoning",
)
_CABBAGE = {
    KNOWLEDGE: "agriexam cca_ceu embrapa:long",
    VISUAL: "bppq eppo_diff_1 eppo_diff_2 eppo_diff_3 eppo_diff_4 eppo_diff_5 "
    "eppo_open:short plantnet_single:short plantnet_multi:short",
    PROCEDURAL: "wikihow_arrange wikihow_missing wikihow_next "
    "wikihow_missing_open:procedure wikihow_next_open:procedure wikihow_all:procedure",
}
_CRITERIA = {
    "long": ("correctness", "specificity", "conciseness"),
    "procedure": ("procedural_accuracy", "procedural_flow", "conciseness"),
}


def question(kind="choice", **fields):
    options = ("a", "b", "c", "d") if kind == "choice" else ()
    return Question(id="q", type=kind, text="?", options=options, answers=("a",), **fields)


def task(name, questions, **plan):
    return {"name": name, "questions": questions, **plan}


def cabbage_tasks(size=4, **plan):
    return [
        task(f"cabbage/{name}", [question(kind or "choice")] * size, area=area, benchmark=f"cabbage/{name}")
        | {"origin": "boilnserve/cabbage@0123abc", **plan}
        for area, names in _CABBAGE.items()
        for name, _, kind in (name.partition(":") for name in names.split())
    ]


def agmmu_task(sizes, **plan):
    questions = [
        question(category=kind, absent_images=1 + number % 5)
        for kind, size in zip(AGMMU_TYPES, sizes, strict=True)
        for number in range(size)
    ]
    breakdowns = ("category", "image_count")
    return task("agmmu/choice", questions, benchmark="agmmu/choice", breakdowns=breakdowns, **plan)


@contextmanager
def stored(url, tasks, models, **run):
    with projected(url, events_of(tasks, models, **run)) as found:
        yield found


def events_of(
    tasks,
    models,
    *,
    judges=(),
    repeats=1,
    imported=False,
    cluster=lambda row: row,
    teams=None,
    prices=None,
    verdict=None,
):
    """A model is a function of (row, repeat): true if right, which a judge scores 5, or None if missing.

    For a type from outside, it gives the answer itself, which is empty if unusable.
    `prices` are of a million input tokens. `verdict` gives a slot's method, served version and distribution
    in place of that 5 or 1, or None if the judge fails.
    """
    plans, planned = [], []
    for each in tasks:
        plan = {name: value for name, value in each.items() if name != "questions"}
        types = Counter(q.type for q in each["questions"])
        plans.append(TaskPlan(first_row=len(planned), types=types, **plan))
        for row, q in enumerate(each["questions"], len(planned)):
            planned.append(
                PlannedQuestion(row=row, task=plan["name"], line=1, cluster=cluster(row), question=q)
            )
    manifest = Manifest(digest=digest([repr(tasks)]), tasks=plans, page_starts=(0,))
    spec = RunSpec(
        manifest=manifest,
        type_specs=type_specs(manifest),
        models=[ModelSpec(name=name, max_tokens=9) for name in models],
        judges=[JudgeSpec(model=ModelSpec(name=name, max_tokens=9)) for name in judges],
        rubrics={kind: _rubric(names) for kind, names in _CRITERIA.items()},
        repeats=repeats,
        seed=0,
        protocol="paper",
        prompt_version=1,
        scorer_version=SCORER_VERSION,
        imported=digest("file") if imported else None,
        teams=teams or {},
    )
    return list(_events(spec, planned, models, prices, verdict))


@contextmanager
def projected(url, log):
    rows = defaultdict(list)
    for event in log:
        for table, row in rows_for(event):
            rows[table].append(row)
    database = Database(url)
    try:
        with database.writing() as connection:
            for table, new in rows.items():
                insert_new(connection, table, new)
        with database.reading() as connection:
            yield connection, find_run(connection, rows[runs][0]["run"])
    finally:
        database.close()


def report_of(tasks, models, *, url="sqlite://", view=None, **run):
    with stored(url, tasks, models, **run) as (connection, record):
        return report_on(connection, record, "complete", **view or {})


def _rubric(names):
    criteria = [Criterion(name=name, description="", levels=("",) * 5, step="") for name in names]
    return Rubric(name="r", task="", question_step="", expert_step="", candidate_step="", criteria=criteria)


def _events(spec, planned, models, prices, verdict):
    about = {"id": "e", "run": spec.run_id, "cause": None, "at": datetime(2025, 1, 1, tzinfo=UTC)}
    attempt = Attempt(run=spec.run_id, number=1, pool="shared")
    yield events.RunPlanned(**about, spec=spec, version="0")
    allowance = prices and Allowance(prices={name: Price(input=p, output=0) for name, p in prices.items()})
    yield events.AttemptStarted(**about, attempt=attempt, allowance=allowance)
    yield events.QuestionsIngested(**about, manifest=spec.manifest.digest, page=0, questions=planned)
    for each in planned:
        for model in spec.models:
            for repeat in range(1, spec.repeats + 1):
                slot = Slot(row=each.row, model=model.name, repeat=repeat)
                if (right := models[model.name](each.row, repeat)) is None:
                    failure = {"failure": "not_given" if spec.imported else "outage", "message": "None."}
                    yield events.WorkFailed(**about, **failure, role="answer", attempt=attempt, slot=slot)
                else:
                    yield from _answered(spec, about, model, slot, each.question, right, verdict)


def _answered(spec, about, model, slot, question, right, verdict):
    key, kind = digest([about["run"], slot.label]), question.type
    if kind in spec.type_specs:
        reading = Reading(right) if right else Reading(unusable="unreadable")
        values = values_of(question, reading)
    else:
        reading = Reading("a")
        values = {
            m.name: {"paper": bool(right), "reference": bool(right)} for m in spec.type_spec(kind).metrics
        }
    usage = Usage() if spec.imported else Usage(input_tokens=10, output_tokens=2)
    yield events.AnswerGiven(
        **about,
        key=key,
        model=model,
        prompt=Prompt(messages=()),
        reply=Reply(text="a", finish="stop", usage=usage),
        repeat=slot.repeat,
        imported_from=f"answers.json:{slot.row + 1}" if spec.imported else None,
    )
    yield events.AnswerScored(
        **about,
        slot=slot,
        answer_key=key,
        answer=reading.answer,
        unusable=reading.unusable,
        free_text=bool(spec.imported),
        values=values,
    )
    given = verdict(slot) if verdict else ("logprobs", None, (0, 0, 0, 0, 1) if right else (1, 0, 0, 0, 0))
    for judge in spec.judges if spec.is_judged(kind) and given else ():
        method, served, distribution = given
        keys = [digest([key, judge.model.name])] if served else []
        for reply_key in keys:
            reply = Reply(text="4", finish="stop", usage=usage, served_model=served)
            yield events.JudgeReplied(
                **about, key=reply_key, model=judge.model, prompt=Prompt(messages=()), reply=reply
            )
        scores = [
            events.CriterionScore(criterion=name, distribution=distribution, method=method)
            for name in _CRITERIA[kind]
        ]
        yield events.AnswerJudged(
            **about,
            slot=slot,
            judge=judge.model.name,
            style="full",
            rubric="r",
            scores=scores,
            reply_keys=keys,
        )
