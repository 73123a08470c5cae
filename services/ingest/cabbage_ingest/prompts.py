"""What a model is asked, and the key under which its answer is kept."""

from pydantic import JsonValue

from cabbage_contracts.base import digest
from cabbage_contracts.calls import Message, ModelSpec, Prompt
from cabbage_contracts.protocols import RULES
from cabbage_contracts.questions import LETTERS, Question
from cabbage_contracts.runs import Attempt, PlannedQuestion, RunSpec, Slot
from cabbage_contracts.work import AskModel
from cabbage_ingest.shuffling import shown_options

# Editing a word here changes every answer's key, so users would pay for their answers again.
_WORDING = {
    "choice": ("Exactly one of the options is right.", "the letter of the right option"),
    "several": ("More than one of the options is right.", "a list of the letters of all the right options"),
    "short": ("It has a short answer.", "only the name, number or few words that answer the question"),
    "long": ("Answer it fully, and keep to what is asked.", "your complete answer"),
    "procedure": ("It asks for a procedure.", "the steps, numbered and in order, as one text"),
}


def ask(
    spec: RunSpec, attempt: Attempt, cause: str, planned: PlannedQuestion, model: ModelSpec, repeat: int
) -> AskModel:
    question = planned.question
    shuffles = RULES[spec.protocol].shuffles_options
    options = shown_options(question, spec.seed, repeat) if shuffles else question.options
    prompt = answer_prompt(question, options)
    return AskModel(
        attempt=attempt,
        cause=cause,
        slot=Slot(row=planned.row, model=model.name, repeat=repeat),
        key=digest("answer", prompt, model, repeat, spec.generation("answer", model.name, planned.task)),
        model=model,
        prompt=prompt,
        options=options,
    )


def answer_prompt(question: Question, options: tuple[str, ...]) -> Prompt:
    kind = "several" if question.type == "choice" and len(question.answers) > 1 else question.type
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
