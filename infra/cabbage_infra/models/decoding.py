"""What reading a reply takes, whichever API sent it."""

import json
import math
import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from cabbage_contracts.base import well_formed
from cabbage_contracts.calls import Candidate

T = TypeVar("T")

# How tokenizers spell white space and single bytes. Some servers pass these spellings on.
_MARKERS = str.maketrans({"Ġ": " ", "▁": " ", "Ċ": "\n", "ĉ": "\t", "č": "\r"})
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def decode(body: bytes | msgspec.Raw, shape: type[T]) -> T | None:
    """Null if the body does not have this shape."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError):
        pass
    # Python servers write -Infinity, NaN and lone surrogates, which a strict parser refuses.
    try:
        text = bytes(body).decode(errors="replace")
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        return msgspec.json.decode(well_formed(json.dumps(value, ensure_ascii=False)), type=shape)
    except (ValueError, RecursionError):
        return None


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def token_count(counts: object, *path: str) -> int | None:
    """Usage is read leniently, because an odd count is no reason to lose a paid reply."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return counts if type(counts) is int and 0 <= counts < 2**31 else None


def token_bytes(token: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.translate(_MARKERS).encode()


def as_candidates(pairs: Iterable[tuple[str, float | None]]) -> tuple[Candidate, ...]:
    return tuple(
        Candidate(token=token.translate(_MARKERS), logprob=logprob)
        for token, logprob in pairs
        if logprob is not None
    )
