"""The trace of one question: what it holds, what it says of each event, and its text for a terminal."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC
from typing import Any, Literal

from cabbage_contracts.messages import events
from cabbage_contracts.values.calls import Usage
from cabbage_contracts.values.manifests import PlannedQuestion, TaskPlan
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.questions import LETTERS
from cabbage_contracts.values.runs import IMPORTED, Slot, Status
from cabbage_contracts.values.teams import Passage, StepNote, TeamOutcome
from cabbage_report.stats.groups import grouped
from cabbage_report.text import aligned, hard_wrapped, quoted, visible

_MARGIN = 16
# A label and its value. One with no value is left out.
TraceField = tuple[str, str | None]
_HEADING = set(events.Event.model_fields)


@dataclass(frozen=True)
class TracedImage:
    name: str
    original: str
    blob: str
    place: str
    state: Literal["intact", "missing", "damaged", "unchecked"]
    fault: str | None = None


@dataclass(frozen=True)
class TracedAnswer:
    """One answer's events, with causes before their effects. `gaps` say what the run or the log lacks."""

    slot: Slot
    status: Literal["scored", "unusable", "missing"]
    chain: Sequence[events.Event]
    gaps: Sequence[str]

    @property
    def step_notes(self) -> dict[str, StepNote]:
        """What a team made of each of its steps, by the step's key."""
        teams = (event.team for event in self.chain if isinstance(event, events.AnswerGiven) and event.team)
        return {note.key: note for team in teams for note in team.steps}


@dataclass(frozen=True)
class Trace:
    planned: events.RunPlanned
    status: Status
    page: events.QuestionsIngested
    source: PlannedQuestion
    images: tuple[TracedImage, ...]
    answers: tuple[TracedAnswer, ...]

    @property
    def task(self) -> TaskPlan:
        return next(task for task in self.planned.spec.manifest.tasks if self.source.row in task.rows)

    def scores(self, answer: TracedAnswer) -> list[dict[str, Any]]:
        return [
            {"metric": metric, "judge": getattr(event, "judge", None), "score": score}
            for event in answer.chain
            if event.run == self.planned.run
            for metric, score in scores_in(event, self.planned.spec.protocol).items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            "run": self.planned.run,
            "status": self.status,
            "protocol": self.planned.spec.protocol,
            "planned": self.planned.model_dump(mode="json", exclude={"spec"}),
            "source": {
                "event": self.page.model_dump(mode="json", include=_HEADING),
                "origin": self.task.origin,
                **self.source.model_dump(mode="json"),
            },
            "images": [asdict(image) for image in self.images],
            "answers": [
                {
                    "model": answer.slot.model,
                    "repeat": answer.slot.repeat,
                    "status": answer.status,
                    "scores": self.scores(answer),
                    "chain": list(map(_link, answer.chain)),
                    "gaps": list(answer.gaps),
                }
                for answer in self.answers
            ],
        }


def scores_in(event: events.Event, protocol: Protocol) -> dict[str, float]:
    if isinstance(event, events.AnswerScored):
        return event.scores(protocol)
    if isinstance(event, events.AnswerJudged):
        return {score.criterion: score.value(protocol) for score in event.scores}
    return {}


class Quotation(str):
    """Other people's text, which keeps its lines."""


def _quote(label: str, text: str | None) -> TraceField:
    return label, None if text is None else Quotation(text)


def _lettered(options: Sequence[str]) -> str | None:
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)) or None


def _as_json(value: object) -> str | None:
    return json.dumps(value, ensure_ascii=False) if value else None


def title_of(event: events.Event, run: str) -> str:
    match event:
        case events.TeamStep():
            return f"Step {event.step}: {event.role if isinstance(event, events.AgentReplied) else 'search'}"
        case events.AnswerGiven():
            return "The team's answer" if event.team else "Answer"
        case events.JudgeReplied():
            return f"Reply of the judge {event.model.name}"
        case events.ReplyDiscarded():
            return f"Discarded reply of {event.model.name} ({event.reason.replace('_', ' ')})"
        case events.ModelHalted():
            return f"{event.model} stopped in attempt {event.attempt.number}"
        case events.WorkFailed():
            what = f"verdict from {event.judge}" if event.judge else "answer"
            title = f"No {what} in attempt {event.attempt.number}"
        case events.AnswerJudged():
            title = f"Verdict of {event.judge}"
        case _:
            title = "Read from the reply"
    return title if event.run == run else f"{title}, in the parent run {event.run}"


def fields_of(
    event: events.Event, run: str, protocol: Protocol, notes: Mapping[str, StepNote]
) -> Iterator[TraceField]:
    match event:
        case events.AnswerGiven(team=TeamOutcome() as outcome):
            yield from _team_answer(event, outcome, run)
        case events.CallRecorded():
            yield from _call(event, run)
        case events.ToolUsed():
            yield from _search(event)
        case events.AnswerScored():
            yield from _reading(event, protocol)
        case events.AnswerJudged():
            yield from _verdict(event, protocol)
        case events.WorkFailed() | events.ModelHalted():
            yield "failure", event.failure
            yield _quote("message", event.message)
    if isinstance(event, events.TeamStep) and (note := notes.get(event.key)):
        yield _quote("taken as", note.summary)
        if note.score is not None:
            yield "rating", f"{note.score:.2f}, {'passed' if note.passed else 'not passed'}"


def _call(event: events.CallRecorded, run: str) -> Iterator[TraceField]:
    reply, given = event.reply, event if isinstance(event, events.AnswerGiven) else None
    imported = given is not None and given.imported_from is not None
    if given and imported:
        yield "imported", f"from {given.imported_from}; no call was made here"
    else:
        yield "paid by", _payer(event, run)
        yield "requested", _as_json(event.model.model_dump(mode="json", exclude_defaults=True))
        yield "sent with", _as_json(reply.sent)
    for message in event.prompt.messages:
        yield from ((f"image {number}", blob) for number, blob in enumerate(message.images, 1))
        yield _quote("prompt" if message.role == "user" else message.role, message.text)
    yield "schema", _as_json(event.prompt.reply_schema)
    yield _quote("option order", _lettered(given.options) if given else None)
    yield _quote("raw reply", reply.text)
    if not imported:
        yield "served by", reply.served_model or "not stated"
        yield "finish", reply.finish + ("" if reply.seconds is None else f", after {reply.seconds:g} s")
        yield "tokens", _tokens(reply.usage)
    for criterion, candidates in event.candidates.items() if isinstance(event, events.JudgeReplied) else ():
        listed = ", ".join(f"{each.token!r} {each.logprob:.4f}" for each in candidates)
        yield "logprobs", f"{criterion}: {listed or 'none'}"


def _team_answer(event: events.AnswerGiven, outcome: TeamOutcome, run: str) -> Iterator[TraceField]:
    yield "given in", _payer(event, run)
    yield _quote("option order", _lettered(event.options))
    yield _quote("as a reply", event.reply.text)
    yield "approved", {True: "yes", False: "no", None: None}[outcome.approved]
    yield "limits hit", ", ".join(outcome.limits) or None
    yield from (_quote(f"saw image {number}", text) for number, text in enumerate(outcome.images, 1))
    yield from (("cites", f"{label}: {_citation(passage)}") for label, passage in outcome.sources.items())
    yield "tokens", f"{_tokens(event.reply.usage)}, over all steps"


def _search(event: events.ToolUsed) -> Iterator[TraceField]:
    yield "tool", f"{event.tool}, from its cache" if event.cached else event.tool
    yield _quote("query", event.query)
    yield _quote("failure", event.failure)
    found = str(len(event.passages))
    yield "found", f"{found}, and {event.blocked} blocked" if event.blocked else found
    for number, passage in enumerate(event.passages, 1):
        yield f"passage {number}", _citation(passage)
        yield _quote("", passage.text)


def _reading(event: events.AnswerScored, protocol: Protocol) -> Iterator[TraceField]:
    yield "letters", event.letters or None
    yield _quote("answer", event.answer)
    yield "read as", "plain text, for want of JSON" if event.free_text else None
    yield "unusable", event.unusable and event.unusable.replace("_", " ")
    for metric, score in scores_in(event, protocol).items():
        differing = {other: value for other, value in event.values[metric].items() if value != score}
        others = "".join(f" ({value:g} under the {other} protocol)" for other, value in differing.items())
        yield "score", f"{metric} {score:g}{others}"


def _verdict(event: events.AnswerJudged, protocol: Protocol) -> Iterator[TraceField]:
    is_imported = event.judge.startswith(IMPORTED)
    manner = "as the imported file's authors applied it" if is_imported else f"in the {event.style} style"
    yield "rubric", f"{event.rubric}, {manner}"
    yield from (("rests on", f"reply:{key}") for key in event.reply_keys)
    yield _quote("analysis", event.analysis)
    for each in event.scores:
        score = each.value(protocol)
        yield "score", f"{each.criterion} {score:.3f} (method: {each.method})"
        if each.exact is None:
            levels = zip(each.points, each.distribution, strict=True)
            yield "", "  ".join(f"p({n:g})={p:.4f}" for n, p in levels)
        yield _quote("", each.reasoning)
    yield _quote("review", event.review)


def _payer(event: events.Event, run: str) -> str:
    return "this run" if event.run == run else f"run {event.run}, and reused here"


def _citation(passage: Passage) -> str:
    return ", ".join(str(part) for part in (passage.title, passage.source, passage.date) if part)


def _tokens(usage: Usage) -> str:
    known = usage.model_dump(exclude_none=True, exclude={"estimated"})
    counts = ", ".join(f"{count:,} {name.removesuffix('_tokens')}" for name, count in known.items())
    return f"{counts} (estimated)" if usage.estimated else counts or "unknown"


def _link(event: events.Event) -> dict[str, Any]:
    """Return an event as JSON. A score also says whether it is right, where its metric is right or wrong."""
    fields = event.model_dump(mode="json")
    if isinstance(event, events.AnswerScored):
        metric = next((name for name in event.values if name in ("accuracy", "exact_match")), None)
        right = metric and {protocol: value == 1 for protocol, value in event.values[metric].items()}
        fields |= {"metric": metric, "right": right}
    return fields


def trace_lines(trace: Trace, width: int | None) -> Iterator[str]:
    """Yield a trace for a terminal: numbered links, each under its event's id, cause and time."""
    planned, source, spec = trace.planned, trace.source, trace.planned.spec
    chained = (trace.page, planned, *(event for answer in trace.answers for event in answer.chain))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(event.id for event in chained), 1)}
    shown: set[str] = set()

    def link(event: events.Event, title: str, fields: Iterable[TraceField]) -> Iterator[str]:
        again = event.id in shown
        shown.add(event.id)
        yield ""
        yield from hard_wrapped(f"[{numbers[event.id]}] {title}{': as above' if again else ''}", width)
        if not again:
            yield from _lines([*_heading(event, numbers), *fields], width)

    yield from hard_wrapped(f"Question {source.question.id} of {source.task}, in run {planned.run}", width)
    yield ""
    summary = [[a.slot.model, f"repeat {a.slot.repeat}", _outcome(trace, a)] for a in trace.answers]
    for line in aligned([list(map(visible, row)) for row in summary]):
        yield from (f"  {part}" for part in hard_wrapped(line, width and width - 2))
    yield from link(trace.page, "Source row", _source(trace))
    settings = f"{spec.protocol} protocol, seed {spec.seed}, cabbage {planned.version}"
    about = [("status", trace.status), ("settings", settings), ("parent", planned.parent)]
    yield from link(planned, f"Run {planned.run}", about)
    for answer in trace.answers:
        yield ""
        yield from hard_wrapped(
            f"=== {answer.slot.model}, repeat {answer.slot.repeat}: {answer.status} ===", width
        )
        for event in answer.chain:
            fields = fields_of(event, planned.run, spec.protocol, answer.step_notes)
            yield from link(event, title_of(event, planned.run), fields)
        for gap in answer.gaps:
            yield ""
            yield from hard_wrapped(f"Missing: {gap}", width)


def _outcome(trace: Trace, answer: TracedAnswer) -> str:
    parts: list[str] = [] if answer.status == "scored" else [answer.status]
    for judge, scores in grouped((each["judge"], each) for each in trace.scores(answer)).items():
        listed = ", ".join(f"{each['metric']} {each['score']:.{3 if judge else 6}g}" for each in scores)
        parts.append(f"{listed} by {judge}" if judge else listed)
    return "; ".join(parts)


def _heading(event: events.Event, numbers: Mapping[str, int]) -> Iterator[TraceField]:
    yield "event", event.id
    number = numbers.get(event.cause or "")
    yield "cause", f"[{number}] {event.cause}" if number else event.cause
    yield "at", f"{event.at.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f} UTC"


def _source(trace: Trace) -> Iterator[TraceField]:
    source, question = trace.source, trace.source.question
    yield "task", source.task
    yield "origin", trace.task.origin
    yield "line", f"{source.line} of its source; @{source.row} in the run"
    yield from ((name, getattr(question, name)) for name in ("id", "type", "category", "location", "date"))
    yield "date", question.withheld_date and f"{question.withheld_date}, withheld from the models"
    yield _quote("preamble", question.preamble)
    yield _quote("context", question.context)
    yield _quote("question", question.text)
    yield _quote("options", _lettered(question.options))
    yield from (_quote("reference", answer) for answer in question.answers)
    yield from (_quote("also right", answer) for answer in question.accepted_answers)
    yield "metadata", _as_json(question.metadata)
    yield "left off", ", ".join(trace.task.without) or None
    for number, image in enumerate(trace.images, 1):
        yield f"image {number}", image.name
        yield "  original", image.original
        yield "  as sent", image.blob
        yield "  stored at", image.place
        yield "  state", f"{image.state}: {image.fault}" if image.fault else image.state
    if question.absent_images:
        yield "images", f"{question.absent_images} in its source were not stored, nor shown"


def _lines(fields: Iterable[TraceField], width: int | None) -> Iterator[str]:
    for label, value in fields:
        if value is not None:
            wrap = quoted if isinstance(value, Quotation) else hard_wrapped
            for number, line in enumerate(wrap(value, width and width - _MARGIN)):
                yield f"  {'' if number else label} ".ljust(_MARGIN) + line
