"""What a reply's words are wrapped in: thinking, JSON, Markdown, LaTeX, HTML and special tokens."""

import json
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

# Families differ in their brackets and in how they spell "begin" and "end", and agree on the noun.
_NOUN = r"think|thought|reason|reflect|analysis|scratch|ponder|monologue|inner|思考|思维"
_MARKER = re.compile(
    rf"(?i:[<◁〈《](?P<name>[|\uff5c/\w:▁-]{{0,24}}?(?:{_NOUN})[|\uff5c/\w▁-]{{0,24}})"
    r"""(?: \w+=["'][^<>]{0,80})?[>▷〉》])"""
    r"|(?i:\[(?P<squared>(?:/|begin.|start.|end.)?(?:think|thinking|thought))\])"
    # These mark channels instead: what follows is thinking, or what follows is the reply.
    r"|(?P<opens><\|channel\|?>\s*(?:analysis|thought)|<unused94>|\A\s*(?:assistant)?analysis(?=[^\Wa-z])"
    r"|\A\s*(?:Thinking\.\.\.\n|Here (?:is my thought process|are my reasoning steps):))"
    r"|(?P<closes><\|channel\|>\s*final(?:[^\n]{0,40}?<\|message\|>)?|assistantfinal|<channel\|>|<unused95>"
    r"|\.\.\.done thinking\.|(?m:^)Here is my response:|\[BEGIN FINAL RESPONSE\])"
    # A marker in a JSON field is only quoted.
    r'|(?P<quoted>"\s*:\s*"(?:[^"\\]|\\.)*+"(?=\s*[,}]))'
)
# Every marker of thinking holds one of these, which take a sixth of the time to rule out.
_MAY_MARK = re.compile(r"[<◁〈《\[]|analysis|[Tt]hinking\.|Here |assistantfinal")
_ENDS = re.compile(r"/|(?<![a-z])(?:end|stop|suffix)(?![a-z])", re.IGNORECASE)

_DECODER = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=str)
_OBJECT_START = re.compile(r'\{\s*"')
_BEFORE_KEY = re.compile(r'\s*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")
_OBJECT_END = re.compile(r"\s*,?\s*\}")
_MOST_OBJECTS = 200

SPECIAL_TOKEN = re.compile(
    r"<[|\uff5c][\w▁/ ]{1,40}[|\uff5c]>|</s>|<eos>|<end_of_\w{1,20}>|\[END FINAL RESPONSE\]"
)

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]")
# Before NFKC, which would make 10² equal 102, 1½ equal 11/2, and 25º a number and a letter.
_EXPONENT = re.compile(r"(?<=[0-9])(?=[⁻⁺]?[⁰¹²³⁴-⁹])")
_FRACTION = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞])")
_PUNCTUATION = str.maketrans(
    {
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
        **dict.fromkeys("\u2018\u2019\u02bc", "'"),
        **dict.fromkeys("\u201c\u201d\u201e«»「」『』", '"'),
        **dict(zip("【】\u3014\u3015、\u060c\u061b\u061f\u2044º\u02da\u066b", "[](),,;?/°°.", strict=True)),
        **dict.fromkeys("。\u0964\u06d4", ". "),
        "\r": "",
    }
)
_LATEX_SIGNS = {
    **{"times": "\u00d7", "cdot": "·", "circ": "°", "degree": "°", "pm": "±", "mu": "μ", "approx": "≈"},
    **{"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "quad": " ", "left": "", "right": ""},
    **{"rightarrow": "→", "Rightarrow": "→", "to": "→", "displaystyle": "", "bf": "", "rm": ""},
}
# JSON reads the start of \text as a tab.
_FONT = r"(?:\\(?:text|math|bold|under|operator|mbox|emph|ce)|\text)[a-z]*"
# Each is replaced in turn, so an inner wrapping comes before an outer one.
_WRAPPINGS = tuple(
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"\{([,.])\}", r"\1"),
        (r"\^\{?\\circ\}?", "°"),
        (r"\^\{([^{}]*)\}", r"^\1"),
        (r"(?<=\w)_\{([^{}]*)\}", r"\1"),
        (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"\1/\2"),
        *[(rf"{_FONT} ?\{{([^{{}}]*)\}}", r"\1")] * 3,
        (r"\\[,;:! ]", " "),
        (r"\\[()\[\]]|\$\$|^[ \t]*```\w*$|`", ""),
        (r"(?<!\\)\$(?!\d[\d.,]*[ /-]*(?:[a-z]+ )*\$\d) ?([^$\n]{1,300}?) ?\$(?!\d)", r"\1"),
        (r"\\([%$&_#*{}])", r"\1"),
        (r"<br ?/?>|</(?:p|li|div|h\d)>", "\n"),
        (r"</?(?:b|i|u|p|em|strong|span|div|code|mark|sub|sup|ul|ol|li|h\d)>", ""),
        (r"~~[^~\n]{1,300}~~|\*{2,}|_{2,}|(?<=\bvs)\.", ""),
        (r"(?<![\w*])([*_])(?=\S)([^*_\n]{1,300})(?<=\S)\1(?![\w*])", r"\2"),
        (r"[^\S\n]+", " "),
        (r"^ ?(?:#{1,6} |> (?![\d.-])|[*•-] (?![\d.]))|^ ?[-=]{3,}$", ""),
    )
)
_LATEX_WORD = re.compile(r"\\([A-Za-z]+)")
_PLAIN_ALREADY = re.compile(r"(?:[A-Za-z0-9]+(?: [A-Za-z0-9]+)*)?")


@dataclass(frozen=True)
class Field:
    """A field of a JSON object, with its place. A number's `value` is the text as it was written."""

    value: object
    key_start: int
    value_start: int


@dataclass(frozen=True)
class JsonObject:
    fields: dict[str, Field]
    start: int
    end: int


def without_thinking(text: str) -> str | None:
    """Return the text with its thinking turned to blank lines, or None if it ends while still thinking.

    Everything else keeps its place, by which a judge's logprobs are found.
    """
    if not _MAY_MARK.search(text):
        return text
    blocks: list[tuple[int, int]] = []
    opened, opened_noun = None, ""
    for marker in _MARKER.finditer(text):
        name = marker["name"] or marker["squared"]
        if name and not name.endswith("/"):
            noun = "".join(re.findall(_NOUN, name.lower().replace("thought", "think")))
            closes = bool(_ENDS.search(name))
        elif marker["opens"] or marker["closes"]:
            noun, closes = "channel", bool(marker["closes"])
        else:
            continue
        if opened is None and closes:
            # Chat templates often write the opening marker themselves.
            blocks = [(0, marker.end())]
        elif opened is None:
            opened, opened_noun = marker, noun
        elif closes and noun == opened_noun:
            blocks.append((opened.start(), marker.end()))
            opened = None
    if opened:
        return None
    pieces, position = [], 0
    for start, end in blocks:
        pieces += [text[position:start], "\n" * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def objects_with(reply: str, keys: Collection[str]) -> list[dict[str, Field]]:
    """Return the fields of the objects that have all these keys, other than in the model's thinking."""
    found = find_objects(without_thinking(reply) or "", lambda present: all(key in present for key in keys))
    return [each.fields for each in found]


def find_objects(text: str, is_wanted: Callable[[Collection[str]], bool]) -> list[JsonObject]:
    """Return the outermost objects whose keys are wanted, whether bare, fenced, in prose or nested."""
    found: list[JsonObject] = []
    # The last ones, since the last answer counts.
    for opening in deque(_OBJECT_START.finditer(text), _MOST_OBJECTS):
        is_inside = found and opening.start() < found[-1].end
        if not is_inside and (parsed := _object_at(text, opening.start())) and is_wanted(parsed.fields):
            found.append(parsed)
    return found


def _object_at(text: str, start: int) -> JsonObject | None:
    fields, position = {}, start
    try:
        while before_key := _BEFORE_KEY.match(text, position):
            key, position = _DECODER.raw_decode(text, before_key.end())
            if not (before_value := _BEFORE_VALUE.match(text, position)):
                return None
            value, position = _DECODER.raw_decode(text, before_value.end())
            fields[key.strip().lower()] = Field(value, before_key.end(), before_value.end())
    except (ValueError, RecursionError):
        return None
    end = _OBJECT_END.match(text, position)
    return JsonObject(fields, start, end.end()) if end else None


def plain(text: str) -> str:
    """Return the text without its markup, and with one spelling for each letter and punctuation mark."""
    if _PLAIN_ALREADY.fullmatch(text):
        return text
    text = _FRACTION.sub(" ", _EXPONENT.sub("^", _INVISIBLE.sub("", SPECIAL_TOKEN.sub("", text))))
    text = unicodedata.normalize("NFKC", text.translate(_PUNCTUATION)).translate(_PUNCTUATION)
    for wrapping, replacement in _WRAPPINGS:
        text = wrapping.sub(replacement, text)
    return _LATEX_WORD.sub(lambda word: _LATEX_SIGNS.get(word[1], word[0]), text).strip()
