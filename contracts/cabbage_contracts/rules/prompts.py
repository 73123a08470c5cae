"""What a model is asked, and the key under which its answer is kept."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, Self

from pydantic import JsonValue

from cabbage_contracts.messages.events import RunPlanned
from cabbage_contracts.messages.work import AskModel
from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.rules.shuffle import shown_options
from cabbage_contracts.rules.templates import field_name, fields_of, parse_template, render
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import Message, ModelSpec, Prompt, object_schema
from cabbage_contracts.values.metrics import FIRST_TYPES
from cabbage_contracts.values.protocols import RULES
from cabbage_contracts.values.questions import LETTERS, Question
from cabbage_contracts.values.runs import Attempt, RunSpec, Slot
from cabbage_contracts.values.teams import Case, TeamSpec, day_of
from cabbage_contracts.values.variants import Material, Prompting

# Raise it with any change to a prompt or the shuffle, so that no run mixes old prompts with new.
# Users pay again for each question whose prompt changes, since the prompt is in its answer's key.
PROMPT_VERSION = 3
# Asked to write out its reasoning, Claude refuses, and bills the refusal.
_EXPLAINED_ANSWER = (
    'two fields: first "explanation", a sentence or two on what your answer rests on, then "answer"'
)


class Answerer(NamedTuple):
    """A model, or a team, as it enters an answer's key."""

    model: ModelSpec
    team: TeamSpec | None = None

    @classmethod
    def of(cls, spec: RunSpec, name: str) -> Self:
        return cls(spec.called(name), spec.teams.get(name))

    def without_caps(self) -> "Answerer":
        return Answerer(self.model.capped(None), self.team and self.team.without_caps())


def under_other_caps(spec: RunSpec, name: str, others: Iterable[RunSpec]) -> list[Answerer]:
    """Return the model or team as other runs had it, under any name, where only its caps differ."""
    own = Answerer.of(spec, name)
    uncapped = own.without_caps()
    found: list[Answerer] = []
    for other in (other for other in others if not kind_of(other).is_imported):
        for theirs in (Answerer.of(other, model.name) for model in other.models):
            if theirs not in (own, *found) and theirs.without_caps() == uncapped:
                found.append(theirs)
    return found


def runs_with_older_prompts(spec: RunSpec, history: Iterable[RunPlanned]) -> list[RunPlanned]:
    """Return the runs that asked one of these models for answers, with the prompts of an earlier release."""
    asked = set(spec.asked())
    older = (run for run in history if run.spec.prompt_version < spec.prompt_version)
    return [run for run in older if not run.spec.study and asked.intersection(run.spec.asked())]


class Posed(NamedTuple):
    """A question as one row of a run is asked it. `options` are in the order shown."""

    prompt: Prompt
    options: tuple[str, ...]
    case: Case | None


def pose(spec: RunSpec, question: Question, slot: Slot, material: Material | None) -> Posed:
    prompting, material = spec.variants.get(slot.model) or _as_usual(), material or _no_material()
    if QUESTION_TYPES[question.type].is_asked_raw and slot.model not in spec.teams:
        prompting = prompting.model_copy(update={"raw": True})

    def options_of(asked: Question) -> tuple[str, ...]:
        shuffles = RULES[spec.protocol].shuffles_options
        return shown_options(asked, spec.seed, slot.repeat) if shuffles else asked.options

    def as_shown(asked: Question) -> Question:
        asked = spec.manifest.labelled(asked, slot.row)
        if prompting.images is None and prompting.image_size is None:
            return asked
        blobs = material.resized.get(prompting.image_size or 0, {})
        images = (i.model_copy(update={"blob": blobs.get(i.original, i.blob)}) for i in asked.images)
        return asked.model_copy(update={"images": tuple(images)[: prompting.images]})

    # The order comes from the whole row, so that every variant has the same.
    options, shown = options_of(question), as_shown(question)
    examples = tuple(
        turn
        for example in material.examples[: prompting.shots]
        for turn in example_turns(as_shown(example), options_of(example), prompting)
    )
    case = None
    if slot.model in spec.teams:
        own: dict[str, object] = {"system": prompting.system, "examples": examples}
        if prompting.template:
            own["posed"] = _filled(prompting.template, shown, _listed(shown, options))
        case = case_of(shown, options).model_copy(update=own)
    return Posed(answer_prompt(shown, options, prompting, examples), options, case)


# Made on first use, since a class's first instance builds its validator.
_as_usual, _no_material = cache(Prompting), cache(Material)


def answer_work(
    spec: RunSpec,
    attempt: Attempt,
    cause: str,
    question: Question,
    slot: Slot,
    *,
    material: Material | None = None,
    failed_before: bool = False,
    recapped: Sequence[Answerer] = (),
) -> AskModel:
    """Make the work for one answer. `material` is the row's. A reply of the `recapped` may stand for it."""
    own = Answerer.of(spec, slot.model)
    prompt, options, case = pose(spec, question, slot, material)
    generation = spec.generation(slot.model, slot.row)

    def key_of(answerer: Answerer) -> str:
        teamwork = [answerer.team.identity, case] if answerer.team else []
        return digest("answer", prompt, answerer.model, slot.repeat, generation, *teamwork)

    return AskModel(
        attempt=attempt,
        cause=cause,
        slot=slot,
        key=key_of(own),
        model=own.model,
        prompt=prompt,
        options=options,
        generation=generation,
        failed_before=failed_before,
        team=own.team,
        case=case,
        earlier_keys=tuple(map(key_of, recapped)),
    )


def case_of(question: Question, options: tuple[str, ...]) -> Case:
    """Return a question as a team is given it."""
    kind = QUESTION_TYPES[question.type]
    return Case(
        posed=question.posed,
        # A row's own text may label its question. Recorded steps were read with only what follows.
        text=question.text.rpartition("Question: ")[2],
        kind=kind.answer_kind(question),
        # The team has its own words for the first four types, whose keys depend on leaving this out.
        answer_format=None if question.type in FIRST_TYPES else "{} Give {}.".format(*kind.wording(question)),
        options=options,
        images=tuple(image.blob for image in question.images),
        location=question.location,
        date=question.date,
        not_after=day_of(question.date or question.withheld_date),
    )


def answer_prompt(
    question: Question,
    options: tuple[str, ...],
    prompting: Prompting | None = None,
    examples: Sequence[Message] = (),
) -> Prompt:
    prompting = prompting or Prompting()
    system = [Message(role="system", text=prompting.system)] if prompting.system else []
    return Prompt(
        messages=(*system, *examples, _asking(question, options, prompting)),
        reply_schema=None if prompting.raw else _reply_schema(question, options),
    )


def example_turns(example: Question, options: tuple[str, ...], prompting: Prompting) -> list[Message]:
    """Return an example as a question and its right reply. It has no explanation, so none is asked for."""
    keys = sorted(LETTERS[options.index(key)] for key in example.answers) if options else [example.answers[0]]
    is_list = QUESTION_TYPES[example.type].answer_kind(example) == "several"
    as_json = json.dumps({"answer": keys if is_list else keys[0]}, ensure_ascii=False)
    return [
        _asking(example, options, prompting, is_example=True),
        Message(role="assistant", text=", ".join(keys) if prompting.raw else as_json),
    ]


def _asking(
    question: Question, options: tuple[str, ...], prompting: Prompting, *, is_example: bool = False
) -> Message:
    preamble, answer_format = QUESTION_TYPES[question.type].wording(question)
    count, listed = len(question.images), _listed(question, options)
    # There may be a thousand classes, so they are listed once, with the question itself.
    omits_labels = is_example and bool(question.labels)
    appended = "" if omits_labels else listed
    # Without the usual opening, a model would not know the unit in which its number is read.
    unit = preamble if question.quantity and question.quantity.unit else ""
    if prompting.template:
        placed = {*map(field_name, parse_template(prompting.template).fields)}
        paragraphs = [
            _filled(prompting.template, question, listed),
            "" if "options" in placed else appended,
            "" if "unit" in placed else unit,
        ]
    elif prompting.raw:
        paragraphs = [question.posed.removeprefix("Question: "), appended, unit]
    else:
        paragraphs = [
            "" if omits_labels else f"Here is a question on agriculture. {preamble}",
            f"The {count} images belong to it, numbered in the order shown." if count > 1 else "",
            question.posed,
            listed if options else "",
        ]
    if not prompting.raw:
        # Some servers enforce a schema without showing it to the model, and some ignore it.
        fields = 'one field, "answer"' if is_example else _EXPLAINED_ANSWER
        paragraphs.append(f"Reply with one JSON object that has {fields}, {answer_format}.")
    return Message(
        role="user",
        text="\n\n".join(filter(None, paragraphs)),
        images=tuple(image.blob for image in question.images),
    )


def _listed(question: Question, options: tuple[str, ...]) -> str:
    if question.labels:
        return "\n".join(f"- {label}" for label in question.labels)
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def _filled(template: str, question: Question, options: str) -> str:
    return render(template, fields_of(question) | {"options": options})


def _reply_schema(question: Question, options: tuple[str, ...]) -> dict[str, JsonValue]:
    kind = QUESTION_TYPES[question.type]
    answer = kind.answer_schema(question)
    if options:
        answer = {"type": "string", "enum": list(LETTERS[: len(options)])}
    if kind.answer_kind(question) == "several":
        answer = {"type": "array", "items": answer}
    return object_schema({"explanation": {"type": "string"}, "answer": answer})


def imported_key(spec: RunSpec, slot: Slot) -> str:
    """Return an imported answer's key, which is the same in the children of its run."""
    if excerpt := spec.excerpt:
        there = slot.model_copy(update={"row": excerpt.row_there(slot.row)})
        return digest("imported", excerpt.manifest, spec.imported, there)
    return digest("imported", spec.manifest.digest, spec.imported, slot)
