"""A set of rows as text: a bitmap, lowest bit first, as base64 of its zlib compression."""

import zlib
from array import array
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from functools import lru_cache


def packed(bits: int, size: int) -> str:
    return b64encode(zlib.compress(bits.to_bytes(size // 8 + 1, "little"))).decode()


def bits_of(rows: Iterable[int], size: int) -> int:
    bitmap = bytearray(size // 8 + 1)
    for row in rows:
        bitmap[row // 8] |= 1 << row % 8
    return int.from_bytes(bitmap, "little")


def holds(rows: str, row: int) -> bool:
    return bool(_bitmap(rows)[row // 8] >> row % 8 & 1)


@lru_cache(maxsize=8)
def rows_in(rows: str) -> Sequence[int]:
    """In ascending order."""
    octets = ((place, octet) for place, octet in enumerate(_bitmap(rows)) if octet)
    return array("i", (place * 8 + bit for place, octet in octets for bit in range(8) if octet >> bit & 1))


@lru_cache(maxsize=64)
def _bitmap(rows: str) -> bytes:
    return zlib.decompress(b64decode(rows))
