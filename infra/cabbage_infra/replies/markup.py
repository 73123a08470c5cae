"""Taking Markdown, LaTeX, HTML and a model's special tokens off a text."""

import re
import unicodedata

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


def plain(text: str) -> str:
    """Return the text without its markup, and with one spelling for each letter and punctuation mark."""
    if _PLAIN_ALREADY.fullmatch(text):
        return text
    text = _FRACTION.sub(" ", _EXPONENT.sub("^", _INVISIBLE.sub("", SPECIAL_TOKEN.sub("", text))))
    text = unicodedata.normalize("NFKC", text.translate(_PUNCTUATION)).translate(_PUNCTUATION)
    for wrapping, replacement in _WRAPPINGS:
        text = wrapping.sub(replacement, text)
    return _LATEX_WORD.sub(lambda word: _LATEX_SIGNS.get(word[1], word[0]), text).strip()
