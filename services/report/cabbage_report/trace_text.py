"""A trace for a terminal: numbered links, each under its event's id, cause and time."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC

from cabbage_contracts.events import AnswerGiven, Event
from cabbage_report.plain_text import aligned
from cabbage_report.trace_fields import Field, as_json, fields_of, lettered, quote, title_of
from cabbage_report.traces import Trace, TracedAnswer
from cabbage_report.visible_text import folded, quoted, visible

_MARGIN = 16


def trace_lines(trace: Trace, width: int | None) -> Iterator[str]:
    planned, source, spec = trace.planned, trace.source, trace.planned.spec
    numbers = _numbered(trace)
    shown: set[str] = set()

    def link(event: Event, title: str, fields: Iterable[Field]) -> Iterator[str]:
        again = event.id in shown
        shown.add(event.id)
        yield ""
        yield from folded(f"[{numbers[event.id]}] {title}{': as above' * again}", width)
        if not again:
            yield from _lines([*_heading(event, numbers), *fields], width)

    yield from folded(f"Question {source.question.id} of {source.task}, in run {planned.run}", width)
    yield ""
    summary = [[a.slot.model, f"repeat {a.slot.repeat}", _outcome(trace, a)] for a in trace.answers]
    for line in aligned([list(map(visible, row)) for row in summary]):
        yield from (f"  {part}" for part in folded(line, width and width - 2))
    yield from link(trace.page, "Source row", _source(trace))
    settings = f"{spec.protocol} protocol, seed {spec.seed}, cabbage {planned.version}"
    about = [Field("status", trace.status), Field("settings", settings), Field("parent", planned.parent)]
    yield from link(planned, f"Run {planned.run}", about)
    for answer in trace.answers:
        yield ""
        yield from folded(f"=== {answer.slot.model}, repeat {answer.slot.repeat}: {answer.status} ===", width)
        teams = (event.team for event in answer.chain if isinstance(event, AnswerGiven) and event.team)
        notes = {note.key: note for team in teams for note in team.steps}
        for event in answer.chain:
            fields = fields_of(event, planned.run, spec.protocol, notes)
            yield from link(event, title_of(event, planned.run), fields)
        for gap in answer.gaps:
            yield ""
            yield from folded(f"Missing: {gap}", width)


def _numbered(trace: Trace) -> dict[str, int]:
    links = (trace.page, trace.planned, *(event for answer in trace.answers for event in answer.chain))
    return {name: number for number, name in enumerate(dict.fromkeys(event.id for event in links), 1)}


def _outcome(trace: Trace, answer: TracedAnswer) -> str:
    by_judge: dict[str | None, list[str]] = {}
    for each in trace.scores(answer):
        by_judge.setdefault(each["judge"], []).append(f"{each['metric']} {each['score']:.3g}")
    scores = [", ".join(listed) + f" by {judge}" * bool(judge) for judge, listed in by_judge.items()]
    return "; ".join([answer.status] * (answer.status != "scored") + scores)


def _heading(event: Event, numbers: Mapping[str, int]) -> Iterator[Field]:
    yield Field("event", event.id)
    yield Field(
        "cause", event.cause and f"[{numbers.get(event.cause)}] " * (event.cause in numbers) + event.cause
    )
    yield Field("at", f"{event.at.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f} UTC")


def _source(trace: Trace) -> Iterator[Field]:
    source, question = trace.source, trace.source.question
    yield Field("task", source.task)
    yield Field("origin", trace.task.origin)
    yield Field("line", f"{source.line} of its source; @{source.row} in the run")
    yield from (
        Field(name, getattr(question, name)) for name in ("id", "type", "category", "location", "date")
    )
    yield Field("date", question.withheld_date and f"{question.withheld_date}, withheld from the models")
    yield quote("preamble", question.preamble)
    yield quote("context", question.context)
    yield quote("question", question.text)
    yield quote("options", lettered(question.options))
    yield from (quote("reference", answer) for answer in question.answers)
    yield from (quote("also right", answer) for answer in question.accepted_answers)
    yield Field("metadata", as_json(question.metadata))
    yield Field("left off", ", ".join(trace.task.without) or None)
    for number, image in enumerate(trace.images, 1):
        yield Field(f"image {number}", image.name)
        yield Field("  original", image.original)
        yield Field("  as sent", image.blob)
        yield Field("  stored at", image.place)
        yield Field("  state", image.state + f": {image.fault}" * bool(image.fault))
    if question.absent_images:
        yield Field("images", f"{question.absent_images} in its source were not stored, nor shown")


def _lines(fields: Iterable[Field], width: int | None) -> Iterator[str]:
    room = width and width - _MARGIN
    for label, value, is_quotation in fields:
        if value is not None:
            for number, line in enumerate((quoted if is_quotation else folded)(value, room)):
                yield f"  {'' if number else label} ".ljust(_MARGIN) + line
