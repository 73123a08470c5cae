"""What a task's questions give away: the scores of rules that answer without reading the question."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.rules.replies.exact_match import normalise
from cabbage_contracts.values.questions import LETTERS, Question

_DIGITS = 12
# The shortcuts are defined for these types, whose answers are right or wrong.
METRIC_OF_TYPE = {"choice": "accuracy", "class": "accuracy", "ordinal": "accuracy", "short": "exact_match"}
# A task that mixes these in has one accuracy over all its questions, so every rule guesses at them.
_GUESSED = ("choice_set", "key_parts", "box_overlap")
METRIC_OF_TYPE |= dict.fromkeys(_GUESSED, "accuracy")
_BY_LENGTH = {"longest_option": max, "shortest_option": min}
_FEW_GAINS = 10_000
_LONGEST_QUOTED = 40


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A shortcut's expected score. It guesses at random among ties, and wherever it doesn't apply.

    The `majority` always gives the one `answer`, or the one `letter`, that does best.
    """

    task: str
    name: str
    accuracy: float
    metric: str
    questions: int
    chance: float
    answer: str | None = None
    letter: str | None = None

    @property
    def stands_out(self) -> bool:
        """Whether it is surely two standard errors above a guess. Among few questions, some rule leads."""
        return self.questions * (self.accuracy - self.chance) ** 2 > 1

    @property
    def in_words(self) -> str:
        if self.name in _BY_LENGTH:
            return f"choosing the {self.name.replace('_', ' ')}"
        if self.answer is None:
            return f"always choosing {self.letter}"
        cut = "..." if len(self.answer) > _LONGEST_QUOTED else ""
        return f'always answering "{self.answer[:_LONGEST_QUOTED]}{cut}"'


class _AnswerGains:
    """What always giving each answer would gain.

    Most answers of a large task come once, so they are kept as hashes until they are right a second time.
    """

    def __init__(self) -> None:
        self._hashes, self._gains = array("q"), array("d")
        self._were_right: set[int] = set()
        self._common: dict[int, str] = {}
        self._totals: dict[str, float] = defaultdict(float)
        self._sum_up_at = _FEW_GAINS

    def add(self, answer: str, gain: float) -> None:
        self._hashes.append(hash(answer))
        self._gains.append(gain)
        if len(self._hashes) >= self._sum_up_at:
            self._sum_up()

    def count_as_right(self, answer: str) -> None:
        if (hashed := hash(answer)) in self._were_right:
            self._common[hashed] = answer
        self._were_right.add(hashed)

    def of_common(self) -> dict[str, float]:
        """Return the answers that are right more than once. Any other is only one question's key."""
        self._sum_up()
        return {answer: self._totals[answer] for answer in sorted(self._common.values())}

    def _sum_up(self) -> None:
        """Move the common answers' gains into their totals, so that classes take no room as they recur."""
        listed = zip(self._hashes, self._gains, strict=True)
        self._hashes, self._gains = array("q"), array("d")
        for hashed, gain in listed:
            if hashed in self._common:
                self._totals[self._common[hashed]] += gain
            else:
                self._hashes.append(hashed)
                self._gains.append(gain)
        self._sum_up_at = _FEW_GAINS + 4 * len(self._hashes)


@dataclass
class _Gains:
    """How many more questions each rule gets right than a guess would."""

    questions: int = 0
    guessed: float = 0
    forgone: float = 0  # the guesses that any constant answer gives up
    by_length: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_letter: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_answer: _AnswerGains = field(default_factory=_AnswerGains)


class ShortcutCount:
    """Scores the shortcuts of each task, a question at a time."""

    def __init__(self) -> None:
        self._gains: dict[tuple[str, str], _Gains] = defaultdict(_Gains)

    def add(self, task: str, question: Question, chance: float | None, *, shuffled: bool) -> None:
        """Count a question. A letter is no shortcut where the options are `shuffled`."""
        if not (metric := METRIC_OF_TYPE.get(question.type)):
            return
        gains, guess = self._gains[task, metric], chance or 0
        gains.questions += 1
        gains.guessed += guess
        if question.type in _GUESSED or (question.options and len(question.answers) > 1):
            return
        keys = {*question.answers, *question.accepted_answers}
        if question.type == "short":
            keys = {normalise(key, "paper") or key for key in keys}
        for key in keys:
            gains.by_answer.count_as_right(key)
        for answer in question.options or question.own_labels:
            gains.by_answer.add(answer, (answer in keys) - guess)
        if question.options:
            _add_options(gains, question, keys, guess, shuffled and not question.keep_order)
        elif not question.own_labels:
            # Any answer can be given here, so each forgoes the guess.
            gains.forgone += guess
            for key in keys:
                gains.by_answer.add(key, 1)

    def baselines(self) -> list[Baseline]:
        return [each for key, gains in self._gains.items() for each in _baselines(*key, gains)]


def chance_of(question: Question) -> float | None:
    """Return what a blind guess would score, if the question's type is installed and can tell."""
    try:
        return QUESTION_TYPES[question.type].chance(question)
    except Exception:
        # Another package's code, or its absence, must never stop a projection or a check.
        return None


def best_baselines(baselines: Iterable[Baseline]) -> list[Baseline]:
    """Return each task's best shortcut on each metric, where that is better than a guess."""
    best: dict[tuple[str, str], Baseline] = {}
    for each in baselines:
        rival = best.get(key := (each.task, each.metric))
        if each.accuracy > (rival.accuracy if rival else each.chance):
            best[key] = each
    return list(best.values())


def _add_options(gains: _Gains, question: Question, keys: set[str], guess: float, shuffled: bool) -> None:
    lengths = [len(option.strip()) for option in question.options]
    for name, extreme in _BY_LENGTH.items():
        length = extreme(lengths)
        tied = [
            option in keys for option, own in zip(question.options, lengths, strict=True) if own == length
        ]
        gains.by_length[name] += sum(tied) / len(tied) - guess
    if not shuffled:
        for letter, option in zip(LETTERS, question.options, strict=False):
            gains.by_letter[letter] += (option in keys) - guess


def _baselines(task: str, metric: str, gains: _Gains) -> Iterator[Baseline]:
    def baseline(name: str, gain: float, answer: str | None = None, letter: str | None = None) -> Baseline:
        return Baseline(
            task=task,
            name=name,
            accuracy=round((gains.guessed + gain) / gains.questions, _DIGITS) + 0.0,
            metric=metric,
            questions=gains.questions,
            chance=round(gains.guessed / gains.questions, _DIGITS),
            answer=answer,
            letter=letter,
        )

    yield from (baseline(name, gain) for name, gain in gains.by_length.items())
    common = gains.by_answer.of_common()
    constant = [
        *(baseline("majority", gain - gains.forgone, answer=answer) for answer, gain in common.items()),
        *(baseline("majority", gain, letter=letter) for letter, gain in gains.by_letter.items()),
    ]
    if gains.by_length and not gains.by_letter:
        # Under a shuffle, any one letter scores what a guess does.
        constant.append(baseline("majority", 0, letter=LETTERS[0]))
    if constant:
        yield max(constant, key=lambda each: each.accuracy)
