"""One document a line, in the layout of the BEIR collections."""

import json
import re
from pathlib import Path

from cabbage_agents.documents.formats.decoding import marked_encoding
from cabbage_agents.documents.formats.document import (
    MEGABYTE,
    Document,
    Findings,
    Remark,
    Section,
    UnreadableFileError,
)
from cabbage_agents.documents.formats.provenance import with_fields

MAX_LINE = 20 * MEGABYTE
_UNDECODED = re.compile("[\udc80-\udcff]")
_LAYOUT = 'Each line must be like {"_id": "a1", "text": "..."}.'


def read_json_lines(path: Path) -> Findings:
    with path.open("rb") as file:
        encoding = marked_encoding(file.read(4)) or "utf-8"
    with path.open(encoding=encoding, errors="surrogateescape") as lines:
        try:
            for number, line in enumerate(iter(lambda: lines.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE and not line.endswith("\n"):
                    while (rest := lines.readline(MAX_LINE)) and not rest.endswith("\n"):
                        pass
                    yield Remark(f"It has over {MAX_LINE:,} characters. Split it.", problem=True, line=number)
                elif line.strip():
                    yield from _read_line(line, number)
        except UnicodeError:
            raise UnreadableFileError(f"It is damaged {encoding.upper()}. Save it as UTF-8.") from None


def _read_line(line: str, number: int) -> Findings:
    try:
        row = _checked(line)
    except ValueError as error:
        yield Remark(str(error), problem=True, line=number)
        return
    title = str(row.get("title") or "")
    sections = [Section(str(row["text"]).strip() or title)]
    metadata = row.get("metadata")
    fields = (metadata if isinstance(metadata, dict) else {}) | {name: row[name] for name in row if row[name]}
    yield from with_fields(Document(sections, title, key=str(row["_id"]), line=number), fields)


def _checked(line: str) -> dict[str, object]:
    if _UNDECODED.search(line):
        raise ValueError("It is not UTF-8. Save the file as UTF-8.")
    try:
        # Files that were joined have byte order marks inside.
        row = json.loads(line.removeprefix("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        raise ValueError(f"It is not valid JSON. {_LAYOUT}") from None
    if not isinstance(row, dict):
        raise ValueError(f"It is not a JSON object. {_LAYOUT}")
    if type(row.get("_id")) not in (str, int) or row["_id"] == "":
        raise ValueError(f"It has no `_id` that is text or a whole number. {_LAYOUT}")
    if not isinstance(row.get("text"), str):
        raise ValueError(f"It has no `text` that is text. {_LAYOUT}")
    return row
