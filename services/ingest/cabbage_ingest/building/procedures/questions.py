"""The questions that one procedure gives. Every draw is a hash of the seed and that procedure alone."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import factorial, prod
from typing import Literal, TypeVar

from cabbage_contracts.base import digest
from cabbage_ingest.building.procedures.labels import names_a_step, tell_their_order
from cabbage_ingest.building.procedures.likeness import reveals, words_of
from cabbage_ingest.building.procedures.procedure import Procedure
from cabbage_ingest.building.subjects import procedure_name

T = TypeVar("T")
Kind = Literal["missing", "next"]
Layout = dict[str, object]

TASKS = ("arrange", "missing", "next", "missing_open", "next_open", "all_steps")
DISTRACTORS = 3

_KINDS: tuple[Kind, ...] = ("missing", "next")
_FEWEST_STEPS = 3
_UNORDERED = "the steps are not ordered"
_TOO_FEW = f"fewer than {_FEWEST_STEPS} steps"


@dataclass(frozen=True)
class Gap:
    """A procedure with one step hidden."""

    procedure: Procedure
    kind: Kind
    place: int
    salt: str

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.salt}"

    @property
    def key(self) -> str:
        return self.procedure.steps[self.place]

    @property
    def text(self) -> str:
        steps, place = self.procedure.steps, self.place
        if self.kind == "next":
            parts = (
                "The procedure begins like this:",
                _numbered(steps[:place]),
                "What is the very next step?",
            )
        elif self.procedure.ordered:
            shown = _numbered([*steps[:place], "[missing]", *steps[place + 1 :]])
            parts = ("One step of the procedure is hidden:", shown, "What is the missing step?")
        else:
            shown = _bulleted([*steps[:place], *steps[place + 1 :]])
            parts = ("These steps, in no set order, are all but one:", shown, "What is the missing step?")
        return _posed(self.procedure, *parts)


# A question, a gap that awaits its distractors, or the reason why there is none.
Planned = Layout | Gap | str


def plan(procedure: Procedure, seed: int) -> Iterator[tuple[str, Planned]]:
    """What the procedure gives for each task."""
    salt = digest(seed, procedure.goal, procedure.steps, procedure.ordered)
    yield "arrange", _arrange(procedure, salt)
    gaps = {kind: _gap(procedure, kind, salt) for kind in _KINDS}
    yield from gaps.items()
    for kind, gap in gaps.items():
        yield f"{kind}_open", gap if isinstance(gap, str) else _open(gap)
    yield "all_steps", _all_steps(procedure, salt)


def choice(gap: Gap, distractors: Sequence[str], model: str) -> Layout:
    options = _shuffled([gap.key, *distractors], gap.salt, gap.kind, "options")
    credit = {"distractors": "model-written", "distractor_model": model}
    return _layout(gap.procedure, gap.kind, gap.salt, gap.text, gap.key, options, credit)


def _arrange(procedure: Procedure, salt: str) -> Planned:
    steps = procedure.steps
    if not procedure.ordered:
        return _UNORDERED
    if len(steps) < _FEWEST_STEPS:
        return _TOO_FEW
    if any(map(names_a_step, steps)):
        return "a step names another by its number"
    if tell_their_order(steps):
        return "the steps tell their own order, by a day or a word such as primero"
    meanings = [words_of(step) for step in steps]
    if factorial(len(steps)) // prod(map(factorial, Counter(meanings).values())) < DISTRACTORS + 2:
        return "too few of the steps differ"
    # The order shown, the right one and the wrong ones are independent draws that read differently.
    # Wrong orders made by changing the right one would leave it recognisable as their centre.
    orders: dict[object, list[int]] = {tuple(meanings): list(range(len(steps)))}
    for draw in count():
        order = _shuffled(range(len(steps)), salt, "arrange", draw)
        orders.setdefault(tuple(meanings[place] for place in order), order)
        if len(orders) == DISTRACTORS + 2:
            break
    right, shown, *wrong = orders.values()
    labels = {place: label for label, place in enumerate(shown, 1)}
    # With commas, an option would read as naming other options, and would not be shuffled in a run.
    key, *others = (" → ".join(str(labels[place]) for place in order) for order in (right, *wrong))
    text = _posed(
        procedure,
        "The steps of the procedure have been mixed up:",
        _numbered([steps[place] for place in shown]),
        "In which order should they be done?",
    )
    return _layout(procedure, "arrange", salt, text, key, _shuffled([key, *others], salt, "arrange"))


def _gap(procedure: Procedure, kind: Kind, salt: str) -> Gap | str:
    steps = procedure.steps
    if kind == "next" and not procedure.ordered:
        return _UNORDERED
    if len(steps) < _FEWEST_STEPS:
        return _TOO_FEW
    # A missing last step would be a next step.
    places = range(2, len(steps)) if kind == "next" else range(len(steps) - procedure.ordered)
    for place in _shuffled(places, salt, kind):
        shown = (procedure.goal, *steps[:place], *(steps[place + 1 :] if kind == "missing" else ()))
        if not any(reveals(text, steps[place]) for text in shown):
            return Gap(procedure, kind, place, salt)
    return "any step that could be hidden also stands elsewhere in the question"


def _open(gap: Gap) -> Planned:
    # With neither a place nor options, any sensible advice would be as right as the reference.
    if not gap.procedure.ordered:
        return _UNORDERED
    return _layout(gap.procedure, f"{gap.kind}_open", gap.salt, f"{gap.text} Give only that step.", gap.key)


def _all_steps(procedure: Procedure, salt: str) -> Planned:
    if len(procedure.steps) < 2:
        return "fewer than 2 steps"
    if procedure.ordered:
        request, answer = "Give all the steps, in order.", _numbered(procedure.steps)
    else:
        request = "Give all the steps. Their order does not matter."
        answer = f"In any order:\n{_bulleted(procedure.steps)}"
    return _layout(procedure, "all_steps", salt, _posed(procedure, request), answer)


def _layout(
    procedure: Procedure,
    task: str,
    salt: str,
    text: str,
    answer: str,
    options: Sequence[str] = (),
    credit: dict[str, str] | None = None,
) -> Layout:
    return {
        "id": f"{task}-{salt[:12]}",
        "type": "choice" if options else "procedure",
        "question": text,
        **({"options": list(options)} if options else {}),
        "answer": answer,
        **({"category": procedure.category} if procedure.category else {}),
        "cluster": procedure_name(salt),
        "metadata": {**procedure.credits, "task": task, "ordered": procedure.ordered, **(credit or {})},
    }


def _posed(procedure: Procedure, *paragraphs: str) -> str:
    return "\n\n".join((f"Goal: {procedure.goal}", *paragraphs))


def _numbered(steps: Iterable[str]) -> str:
    return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))


def _bulleted(steps: Iterable[str]) -> str:
    return "\n".join(f"- {step}" for step in steps)


def _shuffled(items: Iterable[T], *salt: object) -> list[T]:
    return sorted(items, key=lambda item: digest(*salt, item))
