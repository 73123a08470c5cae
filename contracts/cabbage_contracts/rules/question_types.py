"""Question types: how each is asked, how its replies are read, and how they are scored."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import NamedTuple

from pydantic import JsonValue

from cabbage_contracts.messages.events import Unusable, Values
from cabbage_contracts.rules.aggregations import farther_end
from cabbage_contracts.rules.metrics import METRICS
from cabbage_contracts.rules.registry import Registry
from cabbage_contracts.rules.replies.answers import (
    enclosures,
    is_json,
    is_yes_or_no,
    long_answer,
    short_answer,
    yes_or_no,
)
from cabbage_contracts.rules.replies.exact_match import is_same_answer
from cabbage_contracts.rules.replies.labels import index_of
from cabbage_contracts.rules.replies.letters import chosen_letters
from cabbage_contracts.rules.replies.markup import without_thinking
from cabbage_contracts.rules.replies.numbers import as_text, number_in
from cabbage_contracts.values.calls import Reply
from cabbage_contracts.values.manifests import Manifest
from cabbage_contracts.values.metrics import FIRST_TYPES, TypeSpec
from cabbage_contracts.values.protocols import RULES, Protocol
from cabbage_contracts.values.questions import LETTERS, NAME, Quantity, Question
from cabbage_contracts.values.teams import AnswerKind

_LONGEST_ENUM = 100
_MOST_STATEMENTS = 50


class Wording(NamedTuple):
    """What a prompt says of a question's type, and of what the reply's `answer` field must hold."""

    opening: str
    answer: str


@dataclass(frozen=True)
class Reading:
    """What a reply says. It has no `answer` if none could be read."""

    answer: str | None = None
    letters: str = ""
    unusable: Unusable | None = None
    free_text: bool = field(default=False, compare=False)
    chosen: tuple[str, ...] = field(default=(), compare=False)
    # Whether the reply spells a label in another way, which the reference protocol doesn't accept.
    is_respelt: bool = field(default=False, compare=False)

    @classmethod
    def of_letters(cls, letters: str, options: Sequence[str]) -> "Reading":
        chosen = tuple(options[LETTERS.index(letter)] for letter in letters)
        return cls("\n".join(chosen), letters, chosen=chosen)


class QuestionType:
    """A subclass has a `name`, and either `metrics` with `score`, or a `rubric` for a judge."""

    name: str
    # Raise it when `read` or `score` changes. The same command then scores the recorded replies again.
    version = 1
    # The first is the one that the overall score and the progress line use.
    metrics: tuple[str, ...] = ()
    # A built-in rubric's name, or a rubric file's path.
    rubric: str | None = None
    has_options = False
    # If so, a model is sent the question alone, as under --raw.
    is_asked_raw = False
    # If so, messages don't suggest it for a user's own rows.
    is_of_a_benchmark = False
    # If so, questions with the same words differ by their photos, even in a result file that names none.
    is_about_photos = False
    # The extra that must be installed to score it.
    extra: str | None = None

    def check(self, question: Question) -> None:
        """Raise `ValueError` for a row that can't be scored, so that it is refused before any call."""

    def wording(self, question: Question) -> Wording:
        # A reference is in its question's language, which an English prompt would lead a model to leave.
        return Wording(
            "It has a short answer.",
            "only the name, number or few words that answer the question, in its language",
        )

    def answer_kind(self, question: Question) -> AnswerKind:
        """Return the form of the answer, which decides the reply's schema and how a team works."""
        return "long" if self.rubric else "short"

    def answer_schema(self, question: Question) -> dict[str, JsonValue]:
        """Return the JSON schema of an answer that is no option's letter."""
        return {"type": "string"}

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        """Find the answer in a reply. `options` are in the order shown."""
        return Reading(long_answer(text) if self.rubric else short_answer(text))

    def score(self, question: Question, reading: Reading, protocol: Protocol) -> Mapping[str, float]:
        """Return a usable answer's value on each of the `metrics`."""
        raise NotImplementedError

    def score_unusable(self, question: Question, protocol: Protocol) -> Mapping[str, float]:
        """Return an unusable answer's value on each of the `metrics`."""
        return {name: METRICS[name].worst for name in self.metrics}

    def chance(self, question: Question) -> float | None:
        """Return what a blind guess would score on the first metric, where that is known."""
        return None

    def spec(self) -> TypeSpec:
        if not re.fullmatch(NAME, self.name):
            raise ValueError("its `name` may have only lower-case letters, digits and _")
        if isinstance(self.metrics, str) or bool(self.metrics) == bool(self.rubric):
            raise ValueError('it needs either a tuple of `metrics`, such as ("accuracy",), or a `rubric`')
        return TypeSpec(version=self.version, metrics=tuple(METRICS[name].spec() for name in self.metrics))


class Choice(QuestionType):
    name = "choice"
    metrics: tuple[str, ...] = ("accuracy",)
    has_options = True

    def wording(self, question: Question) -> Wording:
        if len(question.answers) > 1:
            return Wording(
                "More than one of the options is right.", "a list of the letters of all the right options"
            )
        return Wording("Exactly one of the options is right.", "the letter of the right option")

    def answer_kind(self, question: Question) -> AnswerKind:
        return "several" if len(question.answers) > 1 else "choice"

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        letters = chosen_letters(text, options, len(question.answers) > 1, question.text)
        return Reading.of_letters(letters or "", options)

    def score(self, question: Question, reading: Reading, protocol: Protocol) -> Mapping[str, float]:
        return {"accuracy": chose_rightly(question, reading.chosen)}

    def chance(self, question: Question) -> float | None:
        if self.metrics[:1] != ("accuracy",):
            return None
        options = len(question.options)
        if len(question.answers) > 1:
            # The model is told that more than one is right, so it guesses among the sets of two or more.
            return 1 / float(2**options - options - 1)
        return len({*question.answers, *question.accepted_answers}) / options


def chose_rightly(question: Question, chosen: Collection[str]) -> bool:
    if set(chosen) == set(question.answers):
        return True
    return len(question.answers) == len(chosen) == 1 and set(chosen) <= set(question.accepted_answers)


class Short(QuestionType):
    name = "short"
    metrics: tuple[str, ...] = ("exact_match",)

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        # A key may itself look like a labelled line, as "Nitrogen: low" does.
        if any(":" in key for key in question.answers) and matches_exactly(question, text, "paper"):
            return Reading(text.strip())
        return super().read(question, options, text)

    def score(self, question: Question, reading: Reading, protocol: Protocol) -> Mapping[str, float]:
        return {"exact_match": matches_exactly(question, reading.answer or "", protocol)}


def matches_exactly(question: Question, answer: str, protocol: Protocol) -> bool:
    for key in (*question.answers, *question.accepted_answers):
        if is_same_answer(answer, key, question.text, protocol):
            return True
        if protocol == "paper" and is_yes_or_no(key) and yes_or_no(answer) == yes_or_no(key):
            return True
    return False


class Long(QuestionType):
    name = "long"
    rubric = "knowledge"

    def wording(self, question: Question) -> Wording:
        return Wording(
            "Answer it fully, and keep to what is asked.", "your complete answer, in the question's language"
        )


class Procedure(QuestionType):
    name = "procedure"
    rubric = "procedural"

    def wording(self, question: Question) -> Wording:
        return Wording(
            "It is about a procedure.",
            "the step or steps that it asks for, as one text in its language; "
            "number them if there are several",
        )

    def answer_kind(self, question: Question) -> AnswerKind:
        return "procedure"


class AgMMUOpen(QuestionType):
    """AgMMU's open question. Its reference is a name, or in two categories a statement on each line."""

    name = "agmmu_open"
    rubric = "agmmu"
    is_about_photos = True
    is_of_a_benchmark = True
    long_categories = ("management instructions", "symptom/visual description")

    def check(self, question: Question) -> None:
        if len(question.answers[0].splitlines()) > _MOST_STATEMENTS:
            raise ValueError(f"its answer has over {_MOST_STATEMENTS} lines, and each would be graded")

    def wording(self, question: Question) -> Wording:
        if question.category in self.long_categories:
            return Long().wording(question)
        return Wording("It has a short answer.", "one to three words")

    def answer_kind(self, question: Question) -> AnswerKind:
        return "long" if question.category in self.long_categories else "short"

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        # Its judge can grade a name that is hedged or stands in a sentence.
        name = short_answer(text) if self.answer_kind(question) == "short" else ""
        return Reading(name or long_answer(text))


class Mirage(Long):
    """A grower's question in MIRAGE, whose two kinds each have a rubric. The judge reads the whole reply."""

    is_asked_raw = True
    is_of_a_benchmark = True

    def __init__(self, name: str) -> None:
        self.name = self.rubric = name

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        # The clues before a line "Answer: ..." are graded too. A team replies in JSON.
        return Reading(long_answer(text) if is_json(text) else text.strip())


class Class(QuestionType):
    """One of a list of labels, which the reply names by its text."""

    name = "class"
    metrics: tuple[str, ...] = ("accuracy", "macro_f1", "weighted_f1")

    def wording(self, question: Question) -> Wording:
        classes = "\n".join(question.labels)
        return Wording(
            f"Its answer is exactly one of these classes:\n{classes}", "the class, written as in the list"
        )

    def answer_schema(self, question: Question) -> dict[str, JsonValue]:
        labels: list[JsonValue] = [*question.labels]
        # Providers refuse a long enum, and one whose texts need escapes.
        if len(labels) > _LONGEST_ENUM or "\\" in json.dumps(labels, ensure_ascii=False):
            return super().answer_schema(question)
        return {"type": "string", "enum": labels}

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        if not question.labels:
            raise ValueError("the question came without the classes of its task")
        index = index_of(question.labels)
        written = ", ".join(found[-1].parts) if (found := enclosures(text)) else text
        stated = short_answer(text)
        # The search for an answer may cut a label that looks like a statement, as "3: moderate" does.
        label = (index.alone(written.strip()) if stated else None) or index.named(stated)
        is_exact = label is not None and label in (written, re.sub(r"\.0$", "", written))
        return Reading(label, is_respelt=not is_exact)

    def score(self, question: Question, reading: Reading, protocol: Protocol) -> Mapping[str, float]:
        return dict.fromkeys(self.metrics, reading.answer in (*question.answers, *question.accepted_answers))

    def chance(self, question: Question) -> float | None:
        return (1 + len(question.accepted_answers)) / (question.class_count or len(question.labels))


class Ordinal(Class):
    """A level on a scale, where a near miss is better than a far one."""

    name = "ordinal"
    metrics = ("accuracy", "nmae", "weighted_kappa")

    def wording(self, question: Question) -> Wording:
        levels = "\n".join(question.labels)
        return Wording(
            f"Its answer is exactly one of these levels, which go from the lowest to the highest:\n{levels}",
            "the level, written as in the list",
        )

    def score(self, question: Question, reading: Reading, protocol: Protocol) -> Mapping[str, float]:
        return self._scores(question, question.labels.index(reading.answer))

    def score_unusable(self, question: Question, protocol: Protocol) -> Mapping[str, float]:
        key, top = question.labels.index(question.answers[0]), len(question.labels) - 1
        scores = self._scores(question, farther_end(key, 0, top))
        return scores | {"nmae": (top + 1 - key) / top} if protocol == "reference" else scores

    def _scores(self, question: Question, level: float) -> dict[str, float]:
        error = abs(level - question.labels.index(question.answers[0])) / (len(question.labels) - 1)
        return {"accuracy": not error, "nmae": error, "weighted_kappa": 1 - error**2}


class Number(QuestionType):
    """A count or a measurement."""

    name = "number"
    metrics = ("within_tolerance", "mae", "nmae")

    def wording(self, question: Question) -> Wording:
        unit = _quantity(question).unit
        return Wording(
            f"Its answer is a number, in this unit: {unit}" if unit else "Its answer is a number.",
            "one number and no range, in digits, with a point before any decimals",
        )

    def read(self, question: Question, options: tuple[str, ...], text: str) -> Reading:
        value = number_in(short_answer(text), _quantity(question).unit, question.text)
        return Reading(None if value is None else as_text(value))

    def score(self, question: Question, reading: Reading, protocol: Protocol) -> Mapping[str, float]:
        quantity, key = _quantity(question), Decimal(question.answers[0])
        # In decimals, so that 0.4 is within 0.1 of 0.3.
        error = abs(Decimal(reading.answer or "") - key)
        allowed = Decimal(as_text(quantity.tolerance)) * (abs(key) if quantity.is_relative else 1)
        return {"within_tolerance": error <= allowed, **self._errors(quantity, float(error))}

    def score_unusable(self, question: Question, protocol: Protocol) -> Mapping[str, float]:
        quantity, key = _quantity(question), float(question.answers[0])
        error = abs(farther_end(key, quantity.low, quantity.high) - key)
        return {"within_tolerance": 0, **self._errors(quantity, error)}

    def _errors(self, quantity: Quantity, error: float) -> dict[str, float]:
        return {"mae": error, "nmae": error / (quantity.high - quantity.low)}


def _quantity(question: Question) -> Quantity:
    if not question.quantity:
        raise ValueError("a `number` question needs the range of its source's keys")
    return question.quantity


QUESTION_TYPES = Registry[QuestionType]("question type", "cabbage.question_types", lambda kind: kind.spec())
QUESTION_TYPES.register(Choice())
QUESTION_TYPES.register(Short())
QUESTION_TYPES.register(Long())
QUESTION_TYPES.register(Procedure())
QUESTION_TYPES.register(Class(), replaceable=True)
QUESTION_TYPES.register(Ordinal(), replaceable=True)
QUESTION_TYPES.register(Number(), replaceable=True)
for _kind in (AgMMUOpen(), Mirage("mirage_id"), Mirage("mirage_mg")):
    QUESTION_TYPES.register(_kind, replaceable=True)
QUESTION_TYPES.register_later(
    "cabbage_contracts.rules.benchmark_types",
    *("choice_set", "choice_set_f1", "key_in_answer", "key_parts", "box_overlap"),
    *("rouge_text", "seedbench_text", "seedbench_blanks"),
)


def check_question(question: Question) -> None:
    """Raise `ValueError` if its type refuses a question, and `InputError` if the type can't ask it."""
    kind = QUESTION_TYPES[question.type]
    if kind.name not in FIRST_TYPES:
        with QUESTION_TYPES.blame(kind.name, "`check`", ValueError):
            kind.check(question)
        with QUESTION_TYPES.blame(kind.name, "`wording`"):
            Wording._make(kind.wording(question))


def type_specs(manifest: Manifest) -> dict[str, TypeSpec]:
    """Return what a run's spec must record of its question types."""
    names = sorted({kind for task in manifest.tasks for kind in task.types} - FIRST_TYPES.keys())
    return {name: QUESTION_TYPES[name].spec() for name in names}


def read_reply(
    question: Question, options: tuple[str, ...], reply: Reply, protocol: Protocol = "paper"
) -> Reading:
    text = without_thinking(reply.text)
    if reply.fault or text is None:
        return Reading(unusable=reply.fault or "cut_off")
    kind = QUESTION_TYPES[question.type]
    reading = kind.read(question, options, text)
    if not reading.answer or (reading.is_respelt and protocol == "reference"):
        return Reading(unusable="unreadable")
    return replace(reading, free_text=not (kind.is_asked_raw or is_json(text)))


def values_of(question: Question, reading: Reading) -> Values:
    """Score a reading under both protocols, so that a report can switch. A judged type has no values."""
    kind = QUESTION_TYPES[question.type]
    metrics = [METRICS[name] for name in kind.metrics]
    if not metrics:
        return {}
    values: Values = {metric.name: {} for metric in metrics}
    for protocol in RULES:
        if reading.answer is None:
            scores = kind.score_unusable(question, protocol)
        else:
            scores = kind.score(question, reading, protocol)
        for metric in metrics:
            if metric.name not in scores:
                raise ValueError(f"`score` gave no value for {metric.name}")
            if not metric.holds(value := float(scores[metric.name])):
                raise ValueError(f"{metric.name} is {value:g}, outside {metric.low:g} to {metric.high:g}")
            values[metric.name][protocol] = value
    return values
