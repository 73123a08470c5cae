"""From bytes to text."""

import codecs
import re
from collections.abc import Generator
from contextlib import suppress

from cabbage_agents.documents.formats.document import GuessEncoding, Remark, UnreadableFileError

# UTF-32's mark starts with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
# Browsers read these as their larger successors, and pages rely on it.
_SUCCESSORS = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
_DECLARED = re.compile(rb"<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_SAMPLE_BYTES = 100_000


def marked_encoding(start: bytes) -> str | None:
    return next((name for marks, name in _MARKS if start.startswith(marks)), None)


def decoded(data: bytes, guess: GuessEncoding, *, html: bool = False) -> Generator[Remark, None, str]:
    marked = marked_encoding(data)
    if not marked and b"\0" in data.rstrip(b"\0"):
        raise UnreadableFileError("It is binary, or UTF-16 without a byte order mark. Save it as UTF-8 text.")
    for name in [marked] if marked else ["utf-8", *(_declared(data) if html else ())]:
        with suppress(UnicodeError, LookupError):
            return _with_plain_line_ends(data.decode(name))
    # A file that is UTF-8 but for a few bytes would be garbled by any other encoding.
    lenient = data.decode("utf-8", "replace")
    lost = lenient.count("\ufffd")
    if marked in (None, "utf-8-sig") and len(re.findall(r"[^\0-\x7f\ufffd]", lenient)) > 2 * lost:
        yield Remark(f"It is UTF-8 but for {lost:,} damaged characters, which are shown as \ufffd.")
        return _with_plain_line_ends(lenient.removeprefix("\ufeff"))
    if not marked and (guessed := guess(_sample(data))):
        with suppress(UnicodeError):
            text = data.decode(guessed)
            yield Remark(f"It is not UTF-8, and was read as {guessed}. If that is wrong, save it as UTF-8.")
            return _with_plain_line_ends(text)
    raise UnreadableFileError("Its encoding is unclear or damaged. Save it as UTF-8.")


def _declared(data: bytes) -> list[str]:
    with suppress(LookupError):
        if found := _DECLARED.search(data[:4096]):
            name = codecs.lookup(found[1].decode()).name
            # A declaration that can be read as ASCII is not in UTF-16, whatever it says.
            return [] if name.startswith("utf") else [_SUCCESSORS.get(name, name)]
    return []


def _sample(data: bytes) -> bytes:
    """Whole lines, so that no character is cut."""
    sample = bytearray()
    for line in data.splitlines(keepends=True):
        if not line.isascii() and len(sample) < _SAMPLE_BYTES:
            sample += line
    return bytes(sample)


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
