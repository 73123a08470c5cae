"""Reading which options a reply chose. Where it is unclear, nothing is read.

The last explicit answer counts: an enclosure, or a statement that calls a letter the answer. Without one, a
letter counts by its place: it opens or closes the reply, or is the only one that the reply puts forward.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from cabbage_contracts.questions import LETTERS
from cabbage_infra.replies import sentences
from cabbage_infra.replies.enclosures import Enclosure, enclosures
from cabbage_infra.replies.mentions import (
    BARE,
    BY_TEXT,
    CONTRADICTORY,
    EMPTY,
    ENCLOSED,
    SET_OFF,
    letters_of,
    with_mentions,
)
from cabbage_infra.replies.sentences import REACH
from cabbage_infra.replies.thinking import without_thinking
from cabbage_infra.replies.vocabulary import (
    AND,
    ANSWER,
    BECAUSE,
    CHOOSE,
    CLOSING_VERB,
    COPULA,
    OPTION,
    OR,
    RIGHT,
    SPACED,
    THEREFORE,
    pattern,
)
from cabbage_infra.replies.words import count_words

_DEEPEST = 6
_MENTION = f"[{BARE}{SET_OFF}{ENCLOSED}{BY_TEXT}{CONTRADICTORY}{EMPTY}]"
_MENTIONS = rf"{_MENTION}(?:\)?(?:[ ,;&/+]{{0,3}}(?:{AND} ?)?(?:{OPTION} ?)?){_MENTION})*"
_LIST = pattern(_MENTIONS)
_ONLY_MENTIONS = pattern(rf"[^\w\n]{{0,4}}?(?:\d\. )?(?:{OPTION} ?)?{_MENTIONS}[^\w?]{{0,4}}")
# The full stop in "B. It has haloes" belongs to the letter.
_ITEM = pattern(rf"^( ?[{BARE}])\.(?= ?\S)", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!])\s+|(?<=\?)\s*")

_CALLED = rf"(?:{ANSWER}|{CHOOSE}|{RIGHT}的? ?{OPTION}|{OPTION} {RIGHT})"
_ANSWER_WORD = pattern(rf"{_CALLED}|^\W*(?:{RIGHT}|{OPTION}) ?:\W*$")
_ANSWER_NOUN = pattern(rf"{ANSWER}|{RIGHT}的? ?{OPTION}|{OPTION} {RIGHT}")
_FILLER = rf"[\s\"'(\[]*(?:(?:{OPTION}|(?i:the|an?|la|el|die|likely|most|probably|clearly))\W{{1,2}}){{0,3}}$"
_LINKED = pattern(rf"(?:[:=→>\u2014-]|{COPULA}|{CHOOSE}){_FILLER}")
_LABEL = pattern(rf"\W*(?:\w+ ){{0,2}}{ANSWER}(?: {RIGHT})? ?:")
_PRAISE = pattern(
    rf"\W{{0,3}}(?:{OPTION} ?)?(?:{COPULA} ?|seems |would be )(?:\w+ ){{0,3}}?(?:{RIGHT}|{ANSWER})"
    rf"|[ :)(-]{{0,3}}(?:{OPTION} ?)?(?:{RIGHT}(?! [a-z])|[✓✔✅])"
)
# Most short words are verbs such as "is" or articles, in any language. These few lead to a nutrient instead.
_LEADS_TO_A_THING = r"(?i:in|of|for|has|add|use|low|de|du|di|von|mit|con|com)"
_PUT_FORWARD = pattern(
    rf"(?:^|[^\w\s]|[^\x00-\u024f\u1e00-\u1eff]|\b(?!{_LEADS_TO_A_THING}\b)\w{{1,3}}"
    rf"|{COPULA}|{OPTION}|{RIGHT}|{THEREFORE}|{OR}|(?i:\bthink|\bsay|ly))\s*$"
)
_LEADS_TO_TEXT = pattern(rf"(?:\bby|{THEREFORE}),? ?$")
_CONCLUDED = pattern(rf"^\W*$|{THEREFORE}")
_PAUSE = pattern(rf"\s*(?:[^\w\s]|$|{BECAUSE}|{CLOSING_VERB}|[^{SPACED}\d\s])")
_REASON = pattern(BECAUSE)
_NOTHING_MORE = pattern(
    rf"[^\w]*(?:{OPTION}\W*)?(?:{CLOSING_VERB}|'\w{{1,4}}|\([^()]*\))?[^A-Za-z]{{0,12}}$|\W*{BECAUSE}"
)


@dataclass(frozen=True)
class _Naming:
    """One or more options that a sentence names together, with the rest of that sentence."""

    marks: str
    sentence: int
    before: str
    after: str
    # What stands between it and the naming before, or else the start of its sentence.
    lead: str

    @cached_property
    def letters(self) -> str:
        return "".join(sorted(set(letters_of(self.marks))))

    @property
    def is_enclosed(self) -> bool:
        return any(mark in ENCLOSED + EMPTY for mark in self.marks)

    @property
    def is_by_text(self) -> bool:
        return all(mark in BY_TEXT for mark in self.marks)

    @cached_property
    def is_denied(self) -> bool:
        clause = sentences.clause_before(self.lead)
        if self.is_enclosed:
            clause = " ".join(clause.split()[-4:])
        after = re.split(_MENTION, self.after, maxsplit=1)
        # In "C not A", the denial is of A.
        denies_next = len(after) > 1 and count_words(after[0]) <= 2
        return sentences.is_negative(clause) or (not denies_next and sentences.denies_what_precedes(after[0]))

    @property
    def is_asked(self) -> bool:
        return not self.is_enclosed and self.after.rstrip(" )\"'").endswith("?")

    @cached_property
    def is_called_the_answer(self) -> bool:
        """Say whether it is the value of a statement such as "the answer is" or "Respuesta:"."""
        if self.is_enclosed:
            return True
        linked, pauses = _LINKED.search(self.lead[-40:]), _PAUSE.match(self.after)
        if self.is_by_text:
            return bool(linked and pauses and _ANSWER_NOUN.search(self.lead))
        if linked and _ANSWER_WORD.search(self.lead):
            return True
        return bool(pauses and _ANSWER_WORD.search(sentences.clause_before(self.lead)[-40:]))

    @property
    def is_praised(self) -> bool:
        return bool(_PRAISE.match(self.after)) and not self.is_by_text

    @property
    def opens(self) -> bool:
        return not re.search(rf"\w|{_MENTION}", re.sub(OPTION, "", self.before))

    @property
    def closes(self) -> bool:
        return bool(_NOTHING_MORE.match(self.after))

    @property
    def is_put_forward(self) -> bool:
        """Say whether its place makes it a choice, as "vitamin C" and "C would be orange" are not."""
        if self.opens:
            return self.closes or (self.sentence == 0 and self._stands_apart)
        if self.is_by_text:
            return self.closes and bool(_LINKED.search(self.lead[-40:]) or _LEADS_TO_TEXT.search(self.lead))
        is_set_off = self.marks[0] not in BARE
        return self._stands_apart and (is_set_off or bool(_PUT_FORWARD.search(self.lead[-40:])))

    @property
    def _stands_apart(self) -> bool:
        return self.closes or self.marks[-1] in SET_OFF or bool(_PAUSE.match(self.after))


def chosen_letters(reply: str, options: Sequence[str], several: bool) -> str | None:
    """Return the chosen letters in alphabetical order, or None if the choice is unclear or not offered."""
    letters = _letters_in(reply, options, several, depth=0)
    if not letters or not set(letters) <= set(LETTERS[: len(options)]):
        return None
    return letters if several or len(letters) == 1 else None


def _letters_in(text: str, options: Sequence[str], several: bool, depth: int) -> str | None:
    if len(text) == 1 and text in LETTERS[: len(options)]:
        return text
    if depth > _DEEPEST:
        return None
    text = (without_thinking(text) or "").strip()
    found = enclosures(text)
    if found and found[-1].kind == "json" and not text[found[-1].end :].strip("` \n"):
        return _enclosed(found[-1], options, several, depth)
    pieces, position = [], 0
    for enclosure in found:
        letters = _enclosed(enclosure, options, several, depth)
        marks = "".join(ENCLOSED[LETTERS.index(letter)] for letter in letters) if letters else EMPTY
        before = text[position : enclosure.start]
        # Only a box stands inside a sentence.
        starts_line = enclosure.kind == "json" or "\n" in before[len(before.rstrip()) :]
        pieces += [with_mentions(before, options, several), "\n" if starts_line else " ", marks]
        position = enclosure.end
        pieces.append("\n" if enclosure.kind != "box" and not _continues(text, position) else " ")
        pieces.append("\n" if text[position:][:20].lstrip(" $\\])*").startswith("\n") else "")
    marked = "".join([*pieces, with_mentions(text[position:], options, several)])
    return _Reply(_sentences(marked, several), LETTERS[: len(options)], several).choice()


def _continues(text: str, position: int) -> bool:
    return sentences.offers_alternative(text[position : position + 20].partition("\n")[0])


def _enclosed(enclosure: Enclosure, options: Sequence[str], several: bool, depth: int) -> str | None:
    each = [_letters_in(part, options, several, depth + 1) or "?" for part in enclosure.parts]
    letters = "".join(sorted(set("".join(each))))
    return None if "?" in letters else letters or None


def _sentences(marked: str, several: bool) -> list[str]:
    """Return the sentences, with a label joined to the lines of options that stand under it."""
    lines: list[list[str]] = []
    is_adjacent = False
    for line in map(str.strip, _ITEM.sub(r"\1)", marked).split("\n")):
        joint = _joint(lines[-1][-1], line, is_adjacent, several) if lines and line else None
        if joint:
            lines[-1] += [joint, line]
        elif line:
            lines.append([line])
        is_adjacent = bool(line)
    return [sentence for line in lines for sentence in _SENTENCE_END.split("".join(line)) if sentence]


def _joint(previous: str, line: str, is_adjacent: bool, several: bool) -> str | None:
    if previous.endswith(":"):
        return " " if re.match(_MENTION, line) else None
    if not _ONLY_MENTIONS.fullmatch(line):
        return None
    if re.search(rf"[{BARE}{SET_OFF}{BY_TEXT}{ENCLOSED if several else ''}]$", previous):
        return ", " if is_adjacent and (several or line[0] not in ENCLOSED + EMPTY) else None
    is_unfinished = previous[-1].isalpha() and (is_adjacent or count_words(previous) <= 3)
    return ": " if is_unfinished and line[0] not in ENCLOSED + EMPTY else None


def _namings(number: int, sentence: str) -> Iterator[_Naming]:
    position = 0
    for found in _LIST.finditer(sentence):
        start, end = found.span()
        yield _Naming(
            marks="".join(re.findall(_MENTION, found[0])),
            sentence=number,
            before=sentence[max(start - REACH, 0) : start],
            after=sentence[end : end + REACH],
            lead=sentence[max(start - REACH, position) : start],
        )
        position = end


class _Reply:
    """A reply's sentences, with the options that each names."""

    def __init__(self, texts: list[str], offered: str, several: bool) -> None:
        self._texts, self._offered, self._several = texts, set(offered + "?"), several
        self._namings = [naming for number, text in enumerate(texts) for naming in _namings(number, text)]

    def choice(self) -> str | None:
        statement = self._last_statement()
        label = self._last_empty_label()
        if statement is None or label > statement.sentence:
            return self._by_place([naming for naming in self._namings if naming.sentence > label])
        if self._is_hedged(statement):
            return None
        later = [naming for naming in self._namings if naming.sentence > statement.sentence]
        if not statement.is_called_the_answer:
            return self._praised(statement, later)
        return self._unless_withdrawn(statement, later)

    def _last_statement(self) -> _Naming | None:
        statements = [
            naming
            for naming in self._namings
            if (naming.is_called_the_answer or naming.is_praised)
            and not (naming.is_denied or naming.is_asked)
        ]
        # "If the spots were white, the answer would be B" overrides nothing.
        firm = [each for each in statements if each.is_enclosed or not sentences.is_aside(each.before)]
        if not (statements := firm or statements):
            return None
        # Of two in one sentence, the second is a rival to the first, unless it is concluded from it.
        last = [each for each in statements if each.sentence == statements[-1].sentence]
        restated = [each for each in last if each.is_called_the_answer and not self._follows_or(each)]
        return restated[-1] if restated else last[0]

    def _last_empty_label(self) -> int:
        """Return the number of the last sentence such as "Answer: unknown", which ends all before it."""
        named = {naming.sentence for naming in self._namings}
        labels = (
            number
            for number, text in enumerate(self._texts)
            if number not in named
            and (label := _LABEL.match(text))
            and not (sentences.is_negative(label[0]) or sentences.is_aside(label[0]))
        )
        return max(labels, default=-1)

    @staticmethod
    def _follows_or(naming: _Naming) -> bool:
        if naming.lead == naming.before:
            return False
        return sentences.offers_alternative(naming.lead) or count_words(naming.lead) <= 2

    def _is_hedged(self, statement: _Naming) -> bool:
        """Say whether its sentence goes on to name another option, other than to deny it or give a reason."""
        beside = [naming for naming in self._namings if naming.sentence == statement.sentence]
        place = beside.index(statement)
        if self._follows_or(statement) and self._is_rival(beside[place - 1], statement):
            return True
        for other in beside[place + 1 :]:
            if _REASON.search(other.lead) or (other.is_by_text and len(other.lead) > 16):
                return False
            if self._is_rival(other, statement):
                return True
        return False

    def _is_rival(self, other: _Naming, chosen: _Naming) -> bool:
        return bool(set(other.letters) & self._offered - set(chosen.letters)) and not other.is_denied

    def _praised(self, statement: _Naming, later: list[_Naming]) -> str | None:
        """Return the choice of a reply that goes through the options and calls some right."""
        stated = [n for n in self._namings if n.is_called_the_answer and not (n.is_denied or n.is_asked)]
        praised = {n.letters for n in self._namings if n.is_praised and not (n.is_denied or n.is_asked)}
        letters = "".join(sorted(set("".join(praised))))
        if stated and stated[-1].sentence < statement.sentence:
            between = "\n".join(self._texts[stated[-1].sentence + 1 : statement.sentence + 1])
            if sentences.after_second_thought(between) is None:
                agrees = set(letters) <= set(stated[-1].letters) and not self._is_hedged(stated[-1])
                return self._unless_withdrawn(stated[-1], later) if agrees else None
            return self._unless_withdrawn(statement, later)
        return letters if self._unless_withdrawn(statement, later) == statement.letters else None

    def _unless_withdrawn(self, statement: _Naming, later: list[_Naming]) -> str | None:
        """Return the statement's letters, or what the sentences after it put in their place."""
        if any(n.is_called_the_answer and n.is_denied and n.letters == statement.letters for n in later):
            return self._by_place(later)
        if sentences.after_second_thought("\n".join(self._texts[statement.sentence + 1 :])) is not None:
            return self._by_place(later)
        rivals = [naming for naming in later if self._is_rival(naming, statement) and not naming.is_by_text]
        closing = self._closing(later)
        if closing in rivals and not sentences.is_aside(closing.before):
            return closing.letters if _CONCLUDED.search(closing.before) and not self._several else None
        # A list whose items have reasons goes on in later sentences, and must not be read in part.
        is_whole = not self._several or statement.is_enclosed or len(statement.letters) > 1
        return statement.letters if is_whole or not rivals else None

    def _by_place(self, namings: list[_Naming]) -> str | None:
        affirmed = [n for n in namings if not (n.is_denied or n.is_asked) and set(n.letters) & self._offered]
        closing = self._closing(namings)
        if closing and not closing.is_by_text and _CONCLUDED.search(closing.before):
            return closing.letters
        forward = [naming for naming in affirmed if naming.is_put_forward]
        by_letter = [naming for naming in forward if not naming.is_by_text]
        if not (forward := by_letter or forward):
            return None
        first = forward[0]
        # An option alone on the first line may be followed by talk of the others.
        is_heading = first.sentence == 0 and first.opens and first.closes
        others = forward if is_heading and not self._several else affirmed
        if any(self._is_rival(other, first) and not (by_letter and other.is_by_text) for other in others):
            return None
        if self._is_hedged(first) or self._is_taken_back(first, namings):
            return None
        return first.letters

    def _is_taken_back(self, chosen: _Naming, namings: list[_Naming]) -> bool:
        if any(
            n.sentence > chosen.sentence and n.letters == chosen.letters and not n.is_denied for n in namings
        ):
            return False
        return sentences.after_second_thought("\n".join(self._texts[chosen.sentence + 1 :])) is not None

    def _closing(self, namings: list[_Naming]) -> _Naming | None:
        """Return what the last sentence puts forward, if it names nothing else and is no item of a list."""
        last = [naming for naming in namings if naming.sentence == len(self._texts) - 1]
        forward = [n for n in last if n.closes and n.is_put_forward and not (n.is_denied or n.is_asked)]
        if not forward:
            return None
        closing = forward[-1]
        if any(self._is_rival(other, closing) and not other.is_by_text for other in last):
            return None
        items = {
            naming.letters for naming in self._namings if naming.opens and naming.sentence < closing.sentence
        }
        follows_item = chr(ord(closing.letters[0]) - 1) in items and closing.marks[0] in SET_OFF
        return None if (closing.opens and follows_item) or self._is_hedged(closing) else closing
