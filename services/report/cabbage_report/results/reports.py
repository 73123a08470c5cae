"""Assembling a run's report."""

import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice

from sqlalchemy import Connection, create_engine, select
from sqlalchemy.exc import OperationalError

from cabbage_contracts.messages.events import Event
from cabbage_contracts.rules.metrics import recorded_metrics
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.runs import Status
from cabbage_report.results.judges import judge_savings
from cabbage_report.results.leaderboard import Scoreboard, breakdowns_of, notes_on_breakdowns
from cabbage_report.results.mistakes import confusions_of, scatters_of
from cabbage_report.results.notes import (
    halts_of,
    notes_on,
    notes_on_import,
    notes_on_judging,
    notes_on_panel,
    notes_on_stopping,
    served_as,
    with_served,
)
from cabbage_report.results.photo_gains import notes_on_photos, photo_gains
from cabbage_report.results.recommendation import Basis, recommend
from cabbage_report.results.rescoring import check_reads_alike
from cabbage_report.results.shortcuts import notes_on_shortcuts
from cabbage_report.results.spend import (
    look_ahead_of,
    notes_on_cost,
    notes_on_unknown_cost,
    spend_of,
    total_of,
)
from cabbage_report.results.tasks import notes_on_benchmarks, notes_on_tasks, task_summaries
from cabbage_report.results.teams import notes_on_rules, notes_on_tools, teams_of, tool_use
from cabbage_report.results.types import Agreement, HeadlineScore, PanelResult, Report
from cabbage_report.results.variants import notes_on_variants, variants_in
from cabbage_report.store.database import insert_rows
from cabbage_report.store.projection import rows_for
from cabbage_report.store.queries import View, breakdown_named
from cabbage_report.store.runs import RunRecord, exceeds_accepted, find_run, is_damaged, notes_on_losses
from cabbage_report.store.tables import metadata, seals

_EVENTS_AT_ONCE = 100


def report_on(
    connection: Connection,
    record: RunRecord,
    status: Status,
    *,
    by: str = "task",
    protocol: Protocol | None = None,
    accept_missing: bool = False,
) -> Report:
    spec, kind = record.spec, kind_of(record.spec)
    by = breakdown_named(connection, spec, by)
    check_reads_alike(connection, record, protocol)
    is_accepted = kind.accepts_missing and not exceeds_accepted(connection, record.run, spec)
    view = View(record.run, spec, protocol or spec.protocol, by, accept_missing or is_accepted)
    by_task = Scoreboard(connection, replace(view, by="task"))
    results = by_task.results if by == "task" else Scoreboard(connection, view).results
    overall, recommendation = by_task.overall()
    tasks = task_summaries(spec)
    breakdowns = breakdowns_of(connection, view) if by == "task" else []
    if is_lost := is_damaged(connection, record.run, status):
        results = [replace(result, rank=None) for result in results]
        breakdowns = [replace(breakdown, rank=None) for breakdown in breakdowns]
        overall, recommendation = (), recommend((), Basis(damaged=sorted(m.name for m in spec.models)))
    gains = tuple(photo_gains(connection, by_task))
    spend = spend_of(connection, view)
    look_ahead, savings = look_ahead_of(connection, view), judge_savings(connection, view)
    panel, agreement = _panel(connection, view)
    uses = tool_use(connection, record.run) if spec.teams else []
    teams = tuple(teams_of(connection, view, uses, by_task.results, tasks)) if spec.teams else ()
    # The status is of the log, and these figures are of a database that another command may be rebuilding.
    if status == "complete" and not is_accepted and any(result.missing for result in results):
        status = "incomplete"
    decision = None
    if spec.margin is not None and not kind.is_study:
        from cabbage_report.results.decision import decision_of

        decision, recommendation = decision_of(by_task, spec.margin, is_complete=status == "complete")
    seal = connection.scalar(select(seals.c.seal).where(seals.c.run == record.run))
    served, halts = served_as(connection, view), halts_of(connection, record.run)
    return Report(
        run=record.run,
        name=record.name,
        status=status,
        results=tuple(with_served(results, served)),
        overall=overall,
        recommendation=recommendation,
        decision=decision,
        parent=record.parent,
        protocol=view.protocol,
        rescored=view.protocol != spec.protocol,
        accept_missing=view.accept_missing,
        repeats=spec.repeats,
        by=by,
        spend=tuple(spend),
        paused=status == "incomplete" and any(halt.cause == "cost_cap" for halt in halts),
        halted=tuple(dict.fromkeys(halt.model for halt in halts)),
        notes=(
            *notes_on_losses(connection, record.run, spec, status),
            *notes_on_variants(spec),
            *notes_on_stopping(spec, status, tasks, look_ahead),
            *notes_on(connection, view, results),
            *notes_on_shortcuts(connection, spec, by_task.results),
            *notes_on_photos(spec, gains),
            *notes_on_judging((result.judge, result.judged_as) for result in results),
            *notes_on_panel(panel, results),
            *notes_on_rules(spec),
            *notes_on_tools(uses),
            *notes_on_tasks(tasks, imported=kind.is_imported),
            *notes_on_benchmarks(spec),
            *notes_on_import(spec),
            *notes_on_breakdowns(tasks, breakdowns),
            *notes_on_cost(spend),
            *notes_on_unknown_cost(connection, view),
        ),
        imported=kind.is_imported,
        tasks=tasks,
        breakdowns=tuple(with_served(breakdowns, served)),
        headlines=() if is_lost else _headlines(connection, by_task),
        teams=teams,
        photo_gains=gains,
        panel=tuple(panel),
        agreement=tuple(agreement),
        cost=total_of([each.paid for each in spend]).cost,
        cost_is_estimated=any(each.paid.estimated_calls and each.paid.known_cost for each in spend),
        seal=seal if status == "complete" else None,
        precision=spec.precision,
        stopped_early=kind.is_cut_off,
        look_ahead=look_ahead,
        judge_savings=tuple(savings),
        metrics=recorded_metrics(spec),
        confusion=tuple(confusions_of(connection, view)),
        scatter=tuple(scatters_of(connection, view)),
        variants=variants_in(spec),
    )


def report_from_events(run: str, events: Iterator[Event], status: Callable[[], Status]) -> Report:
    """Report on events alone, as a bundle is verified. `status` is asked once they are through."""
    # A database without a name spills to disk.
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(""))
    try:
        with engine.begin() as connection:
            metadata.create_all(connection)
            while batch := list(islice(events, _EVENTS_AT_ONCE)):
                insert_rows(connection, chain.from_iterable(map(rows_for, batch)))
            return report_on(connection, find_run(connection, run), status())
    except OperationalError as error:
        raise error.orig or error from None
    finally:
        engine.dispose()


def _headlines(connection: Connection, board: Scoreboard) -> tuple[HeadlineScore, ...]:
    # A score that decided where its own sample ends is no benchmark's figure.
    if kind_of(board.view.spec).is_race or not any(task.headlines for task in board.view.spec.manifest.tasks):
        return ()
    # It brings NumPy.
    from cabbage_report.results.headlines import headline_scores

    return tuple(headline_scores(connection, board))


def _panel(connection: Connection, view: View) -> tuple[list[PanelResult], list[Agreement]]:
    if len(view.spec.judges) < 2 or not view.spec.planned_verdicts:
        return [], []
    # It brings numpy and SciPy, which no other report should wait for.
    from cabbage_report.results.panel import panel_of

    return panel_of(connection, view)
