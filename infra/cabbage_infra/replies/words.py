"""How long an answer is."""

import re

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}][^\s{_UNSPACED}]*")


def count_words(text: str) -> int:
    return len(_WORD.findall(text))
