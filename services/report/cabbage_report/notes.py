"""What a reader must know before trusting a report's figures."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, and_, exists, func, select

from cabbage_contracts.protocols import RULES
from cabbage_report.leaderboard import View
from cabbage_report.results import Result
from cabbage_report.spend import linked_by
from cabbage_report.tables import (
    answers,
    attempts,
    calls,
    capabilities,
    failures,
    halts,
    quarantine,
    scores,
    verdicts,
)

_METHODS = {"logprobs": "weighted by logprobs", "sampled": "sampled", "stated": "stated (no logprobs)"}


def notes_on(connection: Connection, view: View, results: Sequence[Result]) -> Iterator[str]:
    if view.protocol != view.spec.protocol:
        yield (
            f"Rescored with the {view.protocol} protocol's weights, matching and denominators. "
            f"Option order, images and judge calls remain those of the {view.spec.protocol} protocol."
        )
    if any(result.missing for result in results):
        yield (
            "Missing answers were accepted: each score is over the questions that all models have."
            if view.accept_missing
            else "Rows with missing answers are not ranked, and their scores cover only what is there."
        )
        yield from _why_missing(connection, view.run)
    yield from _unusable(connection, view)
    yield from _judging(connection, view)
    learnt = select(capabilities.c.message).where(capabilities.c.run == view.run).distinct()
    yield from sorted(connection.scalars(learnt))
    yield from _changes_of_model(connection, view.run)
    if count := connection.scalar(select(func.count()).where(quarantine.c.subject.endswith(f".{view.run}"))):
        yield f"Messages of this run in quarantine: {count}. `cabbage status {view.run}` shows them."


def _why_missing(connection: Connection, run: str) -> Iterator[str]:
    latest = select(func.max(attempts.c.attempt)).where(attempts.c.run == run).scalar_subquery()
    halted = select(halts).where(halts.c.run == run, halts.c.attempt == latest).order_by(halts.c.model)
    for halt in connection.execute(halted):
        yield f"{'The judge ' * (halt.role == 'judge')}{halt.model} stopped ({halt.cause}): {halt.message}"

    f = failures.c

    def same_slot(table: object) -> ColumnElement[bool]:
        return and_(*(getattr(table, name) == f[name] for name in ("run", "row", "model", "repeat")))

    mended = exists().where(same_slot(answers.c), f.judge == "") | exists().where(
        same_slot(verdicts.c), verdicts.c.judge == f.judge
    )
    by_cause = (
        select(f.model, f.judge, f.cause, func.count(), func.min(f.message))
        .where(f.run == run, f.attempt == latest, ~mended)
        .group_by(f.model, f.judge, f.cause)
    )
    for model, judge, cause, count, message in sorted(connection.execute(by_cause)):
        what = f"verdicts from {judge}" if judge else "answers"
        yield f"{model} lacks {count} of its {what} ({cause.replace('_', ' ')}): {message}"


def _unusable(connection: Connection, view: View) -> Iterator[str]:
    reasons: dict[str, dict[str, int]] = defaultdict(dict)
    query = (
        select(answers.c.model, answers.c.unusable, func.count())
        .where(answers.c.run == view.run, answers.c.unusable.is_not(None))
        .group_by(answers.c.model, answers.c.unusable)
    )
    for model, reason, count in sorted(connection.execute(query)):
        reasons[model][reason] = count
    effect = "get the lowest score" if RULES[view.protocol].counts_unusable else "are left out of the mean"
    for model, counts in reasons.items():
        listed = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in counts.items())
        advice = " A higher --max-tokens may let it finish." if "cut_off" in counts else ""
        yield f"Unusable answers of {model} {effect}: {listed}.{advice}"


def _judging(connection: Connection, view: View) -> Iterator[str]:
    s = scores.c
    # A verdict counts as stated if any of its criteria is; the names happen to sort that way.
    each_verdict = (
        select(s.judge, func.max(s.method).label("method"))
        .where(s.run == view.run, s.judge != "", ~s.unusable)
        .group_by(s.row, s.model, s.repeat, s.judge)
        .subquery()
    )
    methods: dict[str, Counter[str]] = defaultdict(Counter)
    if view.spec.judges:
        for name, method, count in connection.execute(
            select(each_verdict, func.count()).group_by(*each_verdict.c)
        ):
            methods[name][method] = count
    for judge in view.spec.judges:
        name = judge.model.name
        if counts := methods[name]:
            listed = ", ".join(
                f"{counts[method]} {words}" for method, words in _METHODS.items() if counts[method]
            )
            style = " in the simple style" if judge.style == "simple" else ""
            mixed = " Its means mix these methods." if len(counts) > 1 else ""
            yield f"Verdicts of {name}{style}: {listed}.{mixed}"
        if any(model.name == name for model in view.spec.models):
            yield f"{name} judges its own answers, which may flatter it."


def _changes_of_model(connection: Connection, run: str) -> Iterator[str]:
    served: dict[str, list[str]] = defaultdict(list)
    query = select(calls.c.model, calls.c.served_model).where(
        linked_by(run), calls.c.served_model.is_not(None)
    )
    for model, name in sorted(connection.execute(query.distinct())):
        served[model].append(name)
    for model, names in served.items():
        if len(names) > 1:
            yield f"The replies of {model} came from several models: {', '.join(names[:5])}."
