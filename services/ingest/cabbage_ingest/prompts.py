"""What a model is asked, and the key under which its answer is kept."""

from pydantic import JsonValue

from cabbage_contracts.base import digest
from cabbage_contracts.calls import Message, Prompt
from cabbage_contracts.protocols import RULES
from cabbage_contracts.questions import LETTERS, Question
from cabbage_contracts.runs import Attempt, RunSpec, Slot
from cabbage_contracts.teams import AnswerKind, Case, day_of
from cabbage_contracts.work import AskModel
from cabbage_ingest.shuffling import shown_options

# Raise it with any change to a prompt or the shuffle, so that no run mixes old prompts with new.
# Users pay again for each question whose prompt changes, since the prompt is in its answer's key.
PROMPT_VERSION = 2

_WORDING = {
    "choice": ("Exactly one of the options is right.", "the letter of the right option"),
    "several": ("More than one of the options is right.", "a list of the letters of all the right options"),
    "short": ("It has a short answer.", "only the name, number or few words that answer the question"),
    "long": ("Answer it fully, and keep to what is asked.", "your complete answer"),
    "procedure": ("It asks for a procedure.", "the steps, numbered and in order, as one text"),
}


def ask(
    spec: RunSpec,
    attempt: Attempt,
    cause: str,
    question: Question,
    slot: Slot,
    *,
    failed_before: bool = False,
) -> AskModel:
    model = next(model for model in spec.models if model.name == slot.model)
    shuffles = RULES[spec.protocol].shuffles_options
    options = shown_options(question, spec.seed, slot.repeat) if shuffles else question.options
    prompt, generation = answer_prompt(question, options), spec.generation(slot.model, slot.row)
    team = spec.teams.get(model.name)
    case = case_of(question, options) if team else None
    return AskModel(
        attempt=attempt,
        cause=cause,
        slot=slot,
        key=digest(
            "answer", prompt, model, slot.repeat, generation, *([team.identity, case] if team else [])
        ),
        model=model,
        prompt=prompt,
        options=options,
        generation=generation,
        failed_before=failed_before,
        team=team,
        case=case,
        earlier_keys=tuple(
            digest("answer", prompt, model, slot.repeat, generation, identity, case)
            for identity in (team.earlier_identities if team else ())
        ),
    )


def case_of(question: Question, options: tuple[str, ...]) -> Case:
    return Case(
        posed=question.posed,
        kind=_kind_of(question),
        options=options,
        images=tuple(image.blob for image in question.images),
        location=question.location,
        date=question.date,
        not_after=day_of(question.date or question.withheld_date),
    )


def answer_prompt(question: Question, options: tuple[str, ...]) -> Prompt:
    kind = _kind_of(question)
    preamble, answer_format = _WORDING[kind]
    count = len(question.images)
    paragraphs = [
        f"Here is a question on agriculture. {preamble}",
        f"The {count} images belong to it, numbered in the order shown." if count > 1 else "",
        question.posed,
        "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)),
        # Some servers enforce a schema without showing it to the model, and some ignore it.
        'Reply with one JSON object that has two fields: first "reasoning", where you think it through '
        f'briefly, then "answer", {answer_format}.',
    ]
    message = Message(
        role="user",
        text="\n\n".join(filter(None, paragraphs)),
        images=tuple(image.blob for image in question.images),
    )
    return Prompt(messages=(message,), reply_schema=_reply_schema(kind, len(options)))


def _kind_of(question: Question) -> AnswerKind:
    return "several" if question.type == "choice" and len(question.answers) > 1 else question.type


def _reply_schema(kind: str, option_count: int) -> dict[str, JsonValue]:
    answer: JsonValue = {"type": "string"}
    if option_count:
        answer = {"type": "string", "enum": list(LETTERS[:option_count])}
    if kind == "several":
        answer = {"type": "array", "items": answer}
    return {
        "type": "object",
        "properties": {"reasoning": {"type": "string"}, "answer": answer},
        "required": ["reasoning", "answer"],
        "additionalProperties": False,
    }
