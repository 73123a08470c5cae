"""Verifying that a bundle holds all that one run links and nothing else, with no server, home or key."""

import asyncio
import hashlib
import json
import sqlite3
import zlib
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from cabbage.audit.bundle import (
    MOST_FAULTS,
    Contents,
    Findings,
    Header,
    TooManyFaultsError,
    event_of,
    opened,
    read_members,
)
from cabbage.audit.recompute import Recomputation, has_own_key
from cabbage_contracts.errors import InputError
from cabbage_contracts.messages import events
from cabbage_contracts.messages.events import AnswerScored, AttemptEnded, Event, QuestionsIngested, RunPlanned
from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.protocols import SCORER_VERSION
from cabbage_contracts.values.runs import RunSpec, Slot
from cabbage_infra.audit.links import CALLS, images_of, index_parts_of
from cabbage_infra.audit.members import PLAN, Members, name_of, score_name, spooled
from cabbage_infra.bus.runs import completes, place_in_life
from cabbage_judge.api import scorer_for
from cabbage_report.api import Report, report_from_events

MOST_RESULTS = 50_000_000
MOST_FIGURES = 100_000
_OR_NEWER = ", unless a later release wrote fields that this one doesn't know"


def _is_within_limits(spec: RunSpec) -> bool:
    manifest = spec.manifest
    tasks, results = manifest.tasks, spec.planned_answers + spec.planned_verdicts
    rubrics = (*spec.rubrics.values(), *spec.task_rubrics.values())
    criteria = max((len(rubric.criteria) for rubric in rubrics), default=0)
    figures = len(spec.models) * len(tasks) * (1 + len(spec.scorers) + criteria * len(spec.judges))
    if (
        not 0 < results <= MOST_RESULTS
        or figures > MOST_FIGURES
        or min(min(t.types.values()) for t in tasks) < 0
    ):
        return False
    bitmaps = [(generation.rows, manifest.size) for generation in spec.generations if generation.rows]
    if spec.excerpt:
        bitmaps.append((spec.excerpt.rows, MOST_RESULTS))
    rooms = ((b64decode(rows), size // 8 + 2) for rows, size in bitmaps)
    return all(len(zlib.decompressobj().decompress(packed, room)) < room for packed, room in rooms)


@dataclass
class _RunCheck:
    """Holds a bundle's members against its plan."""

    contents: Contents
    plan: RunPlanned
    end: AttemptEnded | None = None  # the one that completed it
    _payers: set[tuple[str, str]] = field(default_factory=set)
    _results: int = 0

    def __post_init__(self) -> None:
        self._members, self._fault = self.contents.members, self.contents.findings.fault
        self._spec, self._run = self.plan.spec, self.plan.run

    def events(self) -> Iterator[Event]:
        """Check the members, and yield all that a report needs, with the results as they were recomputed."""
        if self._run != self._spec.run_id:
            self._fault("changed", PLAN, f"the run's id is not the hash of its settings{_OR_NEWER}")
        if self._spec.margin is not None:
            self.contents.findings.leave_unchecked(
                "The decision was recomputed, but not that its questions are the first of their sample."
            )
        elif self._spec.stopped:
            self.contents.findings.leave_unchecked(
                "The run stopped early. That it kept the first questions of its sample, and stopped where "
                "its precision was first met, was not recomputed."
            )
        yield self.plan
        yield from self._life()
        self._need_blobs(index_parts_of(self._spec))
        with asyncio.Runner() as runner:
            recomputation = Recomputation(self.contents, self._spec, self._run, runner)
            yield from self._questions(recomputation)
            recomputation.note_unchecked()
        yield from self._calls()
        yield from self._notes()
        for name, _, _ in self._members.entries():
            if not self._members.is_wanted(name):
                self._fault("added", name, "nothing in the run links it")

    def _life(self) -> Iterator[Event]:
        life = []
        for word in ("start", "cancel", "end"):
            for member in self._members.starting(f"{word} "):
                event = event_of(member)
                assert isinstance(event, events.LifeEvent)
                if event.run == event.attempt.run == self._run:
                    self._members.want([member.name])
                    life.append(event)
        # The last comes first, since a mended run has an earlier seal too.
        life.sort(key=place_in_life, reverse=True)
        if life and completes(life[0]):
            self.end = life[0]
        yield from life
        last = life[0].attempt.number if life else 0
        for number in range(1, last + 1):
            if not self._members.get(f"start {number}"):
                self._fault("dropped", f"start {number}", f"the run had {last} attempts")

    def _questions(self, recomputation: Recomputation) -> Iterator[Event]:
        manifest, content, is_whole = self._spec.manifest, hashlib.sha256(), True
        if manifest.page_starts[0]:
            self._fault("changed", PLAN, "its first page of questions doesn't begin at the first row")
        stops = (*manifest.page_starts[1:], manifest.size)
        for number, (start, stop) in enumerate(zip(manifest.page_starts, stops, strict=True)):
            name = f"page {number}"
            if not (page := self.contents.linked(name, QuestionsIngested)):
                is_whole = False
                self._fault("dropped", name, "the plan has this page of questions")
                continue
            rows = [planned.row for planned in page.questions]
            in_place = len(rows) == stop - start and rows == [*range(start, stop)]
            if not in_place or (page.manifest, page.run) != (manifest.digest, self._run):
                self._fault("changed", name, "it doesn't hold the rows that the plan gives it")
                continue
            # Postgres would refuse such a page for ever, once it was imported.
            if any(
                abs(n) >= 2**31 for q in page.questions for n in (q.line, q.cluster, q.question.image_count)
            ):
                self._fault("changed", name, "it holds a number that is too large")
            self._need_blobs(images_of(page))
            yield page
            for planned in page.questions:
                content.update(json.dumps([planned.task, planned.line, planned.cluster]).encode())
                content.update(planned.content.encode())
                yield from self._results_on(planned, recomputation)
        if is_whole and digest(content.hexdigest(), manifest.page_starts) != manifest.digest:
            self._fault("changed", "questions", f"their hash is not the one in the plan{_OR_NEWER}")
        lacking = self._spec.planned_answers + self._spec.planned_verdicts - self._results
        if self.end and (accepted := self._spec.accepted_missing) and lacking != accepted:
            why = f"the run accepted {accepted:,} as missing, but {lacking:,} are"
            self._fault("dropped" if lacking > accepted else "added", "scores or verdicts", why)

    def _results_on(self, planned: PlannedQuestion, recomputation: Recomputation) -> Iterator[Event]:
        spec, row = self._spec, planned.row
        judges = [judge.model.name for judge in spec.judges] if spec.is_judged(planned.question.type) else []
        found: set[str | None] = set()
        # By what is there, since a plan may claim any number of answers.
        for member in self._members.starting(f"score {row}:"):
            recorded = event_of(member)
            if isinstance(recorded, AnswerScored) and recorded.slot.is_in(spec) and recorded.run == self._run:
                self._members.want([member.name])
                for result in recomputation.results(planned, recorded):
                    found.add(name_of(result, self._run))
                    yield result
        self._results += len(found)
        if self.end and not spec.accepted_missing:
            for model in (model for model in spec.models if spec.is_asked(model.name, row)):
                for repeat in range(1, spec.repeats + 1):
                    slot = Slot(row=row, model=model.name, repeat=repeat)
                    for name in (score_name(slot, judge) for judge in (None, *judges)):
                        if name not in found:
                            self._members.want([name])
                            self._fault("dropped", name, "the run planned it, and is complete")

    def _calls(self) -> Iterator[Event]:
        unscored = 0
        for word in CALLS:
            for member in self._members.starting(f"{word} "):
                call = event_of(member)
                if not has_own_key(call):
                    self._fault("changed", member.name, "its key is not the hash of what it says was asked")
                if not self.end and call.run == self._run and not self._members.is_wanted(member.name):
                    unscored += 1
                    self._members.want([member.name])
                    team = call.team if isinstance(call, events.AnswerGiven) else None
                    steps = [f"step {note.key}" for note in (team.steps if team else ())]
                    self._members.want([name for name in steps if not self.contents.is_lost(name)])
                if isinstance(call, events.CallRecorded):
                    self._payers.add((call.run, call.model.name))
                yield call
        if unscored:
            self.contents.findings.leave_unchecked(
                f"No score rests on {unscored:,} of its replies and steps yet, so they were only hashed."
            )

    def _notes(self) -> Iterator[Event]:
        for member in self._members.starting("note "):
            note = event_of(member)
            of_a_payer = isinstance(note, events.CapabilityLearnt) and (note.run, note.model) in self._payers
            if note.run == self._run or of_a_payer:
                self._members.want([member.name])
                yield note
        paying_runs = {run for run, _ in self._payers}
        for member in self._members.starting("prices "):
            if (start := event_of(member)).run in paying_runs:
                self._members.want([member.name])
                yield start

    def _need_blobs(self, names: Iterator[str]) -> None:
        for name in names:
            if self.contents.need(name):
                continue
            if not (self.end and self.end.seal) and self.contents.need(f"lost {name}"):
                self.contents.findings.leave_unchecked(
                    "Some of its images, or parts of its index, were already lost when it was bundled."
                )
            else:
                self._fault("dropped", name, "the run's questions or its team's index need it")


@dataclass
class Verification:
    header: Header
    findings: Findings
    expected: str | None
    digest: str | None = None  # of the members as they are
    is_complete: bool = False
    report: Report | None = None

    @property
    def passed(self) -> bool:
        return not self.findings.faults

    @property
    def was_cut_short(self) -> bool:
        return len(self.findings.faults) >= MOST_FAULTS

    def to_dict(self) -> dict[str, Any]:
        report = self.report.to_dict() if self.report else None
        return {
            "run": self.header.run,
            "verified": self.passed,
            "digest": self.digest,
            "expected_digest": self.expected,
            "sealed": self.header.sealed,
            "status": "complete" if self.is_complete and self.passed else "incomplete",
            "faults": [fault._asdict() for fault in self.findings.faults],
            "unchecked": self.findings.unchecked,
            "read_differently": self.findings.read_differently,
            "judged_differently": self.findings.judged_differently,
            "results": report["results"] if report else [],
        } | ({"decision": report["decision"]} if report and "decision" in report else {})


@contextmanager
def verified(path: Path, expected: str | None) -> Iterator[tuple[Verification, Members, IO[bytes]]]:
    """Verify a bundle, and keep its members as they were verified, whatever becomes of the file."""
    with opened(path) as (file, header), spooled(keeps_bodies=True) as members:
        verification = Verification(header, Findings(), expected)
        with suppress(TooManyFaultsError):
            _verify(file, Contents(members, verification.findings), verification)
        yield verification, members, file


def _verify(file: IO[bytes], contents: Contents, verification: Verification) -> None:
    header, expected, fault = verification.header, verification.expected, contents.findings.fault
    listed = read_members(file, header, contents)
    verification.digest = digest = contents.members.digest()
    if listed != header.digest:
        fault("changed", "table of contents", "its digest is not the one in the header")
    if expected and digest != expected:
        fault("changed", "bundle", f"its digest is {digest}, not {expected}")
    if not (plan := contents.linked(PLAN, RunPlanned)):
        fault("dropped", PLAN, "nothing can be recomputed without it")
        return
    _need_packages(plan.spec)
    check = _RunCheck(contents, plan)
    try:
        if not _is_within_limits(plan.spec):
            fault("changed", PLAN, "it plans more than a bundle may hold, or nothing")
            return
        verification.report = _report_from(check)
    except (TooManyFaultsError, sqlite3.OperationalError):
        raise
    except Exception as error:
        # Events that are each well formed can still be at odds in ways that no run of ours could be.
        fault("changed", "bundle", f"its events don't fit together ({type(error).__name__}: {error})")
        return
    if check.end and not contents.findings.faults and not _stopped_by_the_rule(plan.spec, verification):
        fault("changed", PLAN, "by its scores, --until-decided would have stopped elsewhere")
    verification.is_complete, seal = check.end is not None, check.end and check.end.seal
    if (header.run, header.sealed) != (plan.run, bool(seal)):
        fault("changed", "header", "it doesn't say what the run's events do")
    if seal and seal != digest:
        fault("changed", "bundle", f"its digest is {digest}, but the run was sealed with {seal}")


def _stopped_by_the_rule(spec: RunSpec, verification: Verification) -> bool:
    """Say whether each model has the questions that the recomputed decision gives it."""
    decision = verification.report and verification.report.decision
    # A child's scores may differ from those that stopped its parent, and its decision rests on its own.
    is_first_scoring = spec.answers_from == (spec.stopped.of if spec.stopped else None)
    if not (decision and is_first_scoring and decision.questions) or spec.scorer_version != SCORER_VERSION:
        return True
    is_over = decision.verdict != "undecided" or not (spec.stopped and spec.stopped.cutoffs)
    return is_over and all(each.questions == spec.questions_for(each.model) for each in decision.models)


def _need_packages(spec: RunSpec) -> None:
    """Refuse where a question type or a scorer is absent, since that is no fault of the bundle."""
    for name, recorded in spec.type_specs.items():
        if QUESTION_TYPES[name].spec() != recorded:
            raise InputError(
                f"The run was scored by version {recorded.version} of the question type {name}, and the "
                "installed one differs from it. Install the package that the run was made with."
            )
    for scorer in spec.scorers:
        scorer_for(scorer)


def _report_from(check: _RunCheck) -> Report:
    report = report_from_events(
        check.plan.run, check.events(), lambda: "complete" if check.end else "incomplete"
    )
    # An absurd price makes an infinite cost, which nothing could print.
    json.dumps(report.to_dict(), allow_nan=False)
    # The seal is only what the bundle claims, and must not seem to vouch for these figures.
    return replace(report, seal=None)
