"""Citations of evidence, in the forms that models really write them."""

import re
from collections.abc import Container

_LABEL = r"\bE(\d{1,2})\b"
_LABEL_OR_RANGE = re.compile(rf"{_LABEL}(?:\s*[-\u2013]\s*E?(\d{{1,2}})\b)?", re.IGNORECASE)
# Never bare, nor among other words in parentheses, since E2 may also be a variety or a growth stage.
_CITATION = re.compile(
    rf" ?(?:[\[【][^\[\]【】]{{0,40}}?{_LABEL}[^\[\]【】]{{0,80}}[\]】]"
    rf"|\((?:see |sources?:? )?{_LABEL}(?:(?:[\s,;&\u2013-]|and)+E?\d{{1,2}})*\))",
    re.IGNORECASE,
)
# One word and no year, as "none", "N/A" and "Image 1" are in any language.
_NO_SOURCE = re.compile(r"\W*+(?:[^\W\d]++(?:/\w)?)?(?:\W*+\d{1,2}\b)*\W*")


def cited_in(text: str) -> list[str]:
    return [label for found in _CITATION.finditer(text) for label in _labels(found[0])]


def listed_in(item: str) -> list[str]:
    """The labels in one item of a list of citations. Any other source stands for itself, and is false."""
    if item.strip().isdecimal():
        return [f"E{item.strip()}"]
    return _labels(item) or ([] if _NO_SOURCE.fullmatch(item) else [item.strip()[:100]])


def keeping(text: str, labels: Container[str] = ()) -> str:
    """The text with only these citations, each written as [E1]."""

    def rewritten(found: re.Match[str]) -> str:
        kept = [label for label in _labels(found[0]) if label in labels]
        return f" [{', '.join(kept)}]" if kept else ""

    return _CITATION.sub(rewritten, text)


def _labels(text: str) -> list[str]:
    spans = ((int(first), int(last or first)) for first, last in _LABEL_OR_RANGE.findall(text))
    return [f"E{number}" for first, last in spans for number in range(first, max(first, last) + 1)]
