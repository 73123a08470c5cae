"""The names of an archive's members: their encoding, and where they may be written."""

import re
import struct
import zipfile
import zlib
from collections.abc import Sequence

MOST_LEVELS = 50

_UTF8_FLAG = 0x800
_UNICODE_PATH_FIELD = 0x7075


class ArchiveError(Exception):
    """What is wrong with an archive, and the fix, as the rest of a sentence that starts with its name."""


def parts_of(name: str) -> list[str]:
    """The path to write a member to. It is empty for the top folder, and for what macOS adds."""
    path = name.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or re.search(r"^/|^[A-Za-z]:|\0", path):
        raise ArchiveError(
            f"holds {name[:200]!r}, which would lie outside its folder. Pack it again with relative names."
        )
    if len(parts) > MOST_LEVELS:
        raise ArchiveError(f"has folders more than {MOST_LEVELS} deep. Pack it again with fewer.")
    if "__MACOSX" in parts or (parts and (parts[-1].startswith("._") or parts[-1] == ".DS_Store")):
        return []
    return parts


def zip_names(entries: Sequence[zipfile.ZipInfo]) -> list[str]:
    names = [_stated_name(entry) for entry in entries]
    encoding = encoding_of(b"/".join(name for name in names if isinstance(name, bytes)))
    return [name if isinstance(name, str) else name.decode(encoding) for name in names]


def encoding_of(names: bytes) -> str:
    """Windows writes names in its own code page, and doesn't say which."""
    for encoding in ("utf-8", "gbk"):
        try:
            text = names.decode(encoding)
        except UnicodeDecodeError:
            continue
        # An accent and the letter after it also pass for GBK, but as a rare character.
        if encoding == "utf-8" or _mostly_common_chinese(text):
            return encoding
    return "cp850"  # It has the accented letters of cp437 in the same places, and more.


def _mostly_common_chinese(text: str) -> bool:
    codes = [character.encode("gb2312", "ignore") for character in text if not character.isascii()]
    return 2 * sum(code >= b"\xb0" or code.startswith((b"\xa1", b"\xa3")) for code in codes) >= len(codes)


def _stated_name(entry: zipfile.ZipInfo) -> str | bytes:
    """Text where the archive states the encoding, and otherwise the bytes."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.orig_filename
    raw, extra = entry.orig_filename.encode("cp437"), entry.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH_FIELD and field[:5] == struct.pack("<BL", 1, zlib.crc32(raw)) and field[5:]:
            return field[5:].decode(errors="replace")
    return raw
