"""Which field a column's name means, and which it only resembles."""

import re
import unicodedata
from functools import lru_cache
from typing import get_args

from cabbage_contracts.questions import QuestionType

FIELDS = frozenset(
    {"id", "type", "question", "options", "answer", "accepted_answers", "images"}
    | {"category", "context", "location", "date", "metadata", "keep_order"}
)
# It stands apart from FIELDS, since its column may hold another field too, and stays in the metadata.
CLUSTER = "cluster"
TYPES: dict[str, QuestionType] = {name: name for name in get_args(QuestionType)}
OWN, SYNONYM, LAST_RESORT = range(3)

_BY_SKELETON = {field.replace("_", ""): field for field in FIELDS}
_IMAGE = r"(?:image|img|photo|photograph|picture|pic|figure|foto|imagen|imagem|bild|图片|图像|照片)"
_OPTION = r"option|opt|choice|alternative|opcion|opcao|alternativa|choix|选项"
_WRONG = r"distract[oe]r|(?:wrong|incorrect|false)(?:answer|option|choice)?|干扰项"
_ACCEPTED = r"(?:accept(?:ed|able)|alt(?:ernat(?:e|ive))?|other)answer|synonym"
# All of these match a name as `bare` leaves it.
_SYNONYMS = {
    "question": r"questions?(text|stem|body)?|prompt|query|q|stem|instruction|input"
    r"|pregunta|pergunta|questao|enunciado|frage|问题|题目|题干",
    "answer": r"(correct|right|true|reference|gold|golden|expected|expert|ideal|groundtruth)?"
    r"(answers?|ans)(key|text|letter|label|index|idx|number)?"
    r"|(correct|right|gold)(option|choice|letter|label|index|idx|response)s?"
    r"|correct|key|label|gold|target|groundtruth|cop|respuesta(correcta)?|resposta(correta|certa)?|gabarito"
    r"|(bonne)?reponse(correcte)?|(richtige)?antwort|(正确|参考|标准)?答案",
    "options": rf"(answer)?({_OPTION})s?(list)?|possibleanswers|opciones|opcoes|optionen"
    r"|antwortmoglichkeiten",
    "distractors": rf"({_WRONG})s?",
    "accepted_answers": rf"({_ACCEPTED})s?|accepted|alsoaccept(ed)?|aliases",
    "images": rf"{_IMAGE}s?((file)?(path|name)?s?|list|folder|dir|data|bytes|base64|b64)"
    r"|imagenes|imagens|bilder",
    "category": r"categories|topic|subject|theme|domain|categoria|categorie|kategorie|tema|thema|sujet"
    r"|assunto|类别|分类|主题",
    "context": r"background(info|information)?|passage|scenario|contexto|contexte|kontext|hintergrund|背景",
    "location": r"place|lugar|ubicacion|localizacao|lieu|ort|standort|地点",
    "date": r"fecha|datum|日期",
    "id": r"(question|q|item)id",
    "question_type": r"(question|q)type|题型",
}
# These often mean something else, so they count only where no better name is there.
_LAST_RESORTS = {
    "question": r"text|statement|problem",
    "answer": r"a|output|expected(output)?",
    "images": rf"{_IMAGE}s?(url|link)s?|file(name|path)?s?|path",
}
_NUMBERED = {
    "options": re.compile(
        rf"((?:answer)?(?:{_OPTION})s?|op|answer|ans|ending|respuesta|resposta|reponse|antwort|)([a-z]|\d\d?)"
    ),
    "distractors": re.compile(rf"((?:{_WRONG})s?)([a-f]|\d\d?)"),
    "accepted_answers": re.compile(rf"((?:{_ACCEPTED})s?)(\d\d?)"),
    "images": re.compile(rf"({_IMAGE}s?(?:file|path|name|filename|url)?)([a-f]|\d\d?)(?:file|path|url)?"),
}
_EXPLAINS = re.compile(
    r"expla|explic|rationale|solution|reason|justif|answer|losung|解析|答案", re.IGNORECASE
)
_DERIVED = re.compile(r"mask|thumb|annotat|segmentation", re.IGNORECASE)
_NAMES_PHOTOS = re.compile(
    rf"(?!(?:has|with|needs?|requires?|uses?|is|n|no|num|number|count|total) )(?:\w+ )*{_IMAGE}s?"
    r"(?: ?(?:ids?|no|nr|number|ref|reference|code|file|file ?name|name|path|url|link))?"
    rf"|{_IMAGE}s? (?:of|de|del|da|do) .*"
)
_FURTHER_ANSWER = re.compile(
    r"(?:correct|right)?(?:answer|ans|key|respuesta|resposta|reponse|antwort|答案)[2-9]|correct(?:option)?[2-9]"
    r"|(?:second|2nd)(?:correct|right)?(?:answer|key)"
)
_ASIDE = re.compile(r"(?<=\S)\s*[(\[][^()\[\]]{2,}[)\]]\W*$")


@lru_cache(maxsize=64)
def _skeleton(name: str) -> str:
    return re.sub(r"[\s_\-\0\u200b\ufeff]", "", name).casefold()


def bare(name: str) -> str:
    """Without case, accents, spacing and punctuation. A # stays, since "Question #" is no question."""
    return re.sub(r"[^\w#]|_", "", unicodedata.normalize("NFKD", name).casefold())


def one_slip_apart(typed: str, word: str) -> bool:
    """At most one letter added, dropped, changed, or swapped with the next."""
    start = next((i for i, (a, b) in enumerate(zip(typed, word, strict=False)) if a != b), None)
    if start is None:
        return abs(len(typed) - len(word)) <= 1
    a, b = typed[start:], word[start:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[:2][::-1] and a[2:] == b[2:])


def same_name(one: str, other: str) -> bool:
    return _skeleton(one) == _skeleton(other)


def field_named(name: str) -> str | None:
    """The field whose own name this is, whatever its case and spacing."""
    return _BY_SKELETON.get(_skeleton(name))


def may_give_the_key(name: str) -> bool:
    return bool(_EXPLAINS.search(bare(name)))


def is_no_photo_of_the_question(name: str) -> bool:
    """Whether a column's images explain the answer, or are made from a photo, as masks are."""
    return may_give_the_key(name) or bool(_DERIVED.search(name))


@lru_cache(maxsize=256)
def field_meant(name: str) -> tuple[str, int] | None:
    """The field that a name stands for, and its rank among the names of that field."""
    if field := field_named(name):
        return field, OWN
    word = _without_aside(name)
    if word in _BY_SKELETON:
        return _BY_SKELETON[word], SYNONYM
    for rank, names in ((SYNONYM, _SYNONYMS), (LAST_RESORT, _LAST_RESORTS)):
        for field, pattern in names.items():
            if re.fullmatch(pattern, word):
                return field, rank
    return None


@lru_cache(maxsize=256)
def numbered(name: str) -> tuple[str, str, str] | None:
    """The field, stem and label of a name that may be one of a series, such as "Option B" or "Image 2"."""
    word = _without_aside(name)
    for field, pattern in _NUMBERED.items():
        if found := pattern.fullmatch(word):
            return field, found[1], str(int(found[2])) if found[2].isdigit() else found[2].upper()
    return None


@lru_cache(maxsize=256)
def field_resembled(name: str) -> str | None:
    """The field that an unknown name was probably meant to be, among those whose loss changes a score."""
    if (member := numbered(name)) and re.search(_OPTION, member[1]):
        return "options"
    for field in ("question", "answer", "options", "images", "accepted_answers"):
        if any(one_slip_apart(bare(name), word) for word in (bare(field), bare(field).rstrip("s"))):
            return field
    return None


@lru_cache(maxsize=256)
def may_name_photos(name: str) -> bool:
    """As "Photo ID" and "Leaf picture" do, but not "Photo credit" or "Has image"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).casefold()
    return bool(_NAMES_PHOTOS.fullmatch(" ".join(re.findall(r"[^\W_]+", spaced)))) and not may_give_the_key(
        name
    )


@lru_cache(maxsize=256)
def is_further_answer(name: str) -> bool:
    return bool(_FURTHER_ANSWER.fullmatch(_without_aside(name)))


def _without_aside(name: str) -> str:
    """Of "Answer (A-D)", the first word. "Context (explanation)" is kept whole, and so means nothing."""
    name = unicodedata.normalize("NFKC", name[:200])
    aside = _ASIDE.search(name)
    return bare(name[: aside.start()] if aside and not may_give_the_key(aside[0]) else name)
