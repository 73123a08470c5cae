"""Which reader a file gets, and how large it may be."""

from pathlib import Path

from cabbage_agents.documents.formats.decoding import decoded
from cabbage_agents.documents.formats.document import (
    MEGABYTE,
    Document,
    Findings,
    GuessEncoding,
    Remark,
    Section,
    UnreadableFileError,
)
from cabbage_agents.documents.formats.json_lines import read_json_lines

KINDS = {
    ".pdf": "pdf",
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".txt", ".text"), "text"),
    **dict.fromkeys((".jsonl", ".ndjson"), "lines"),
}
_MAX_MEGABYTES = {"pdf": 200, "markdown": 20, "html": 20, "text": 20}


def read(path: Path, guess: GuessEncoding) -> Findings:
    try:
        yield from _read(path, KINDS[path.suffix.lower()], guess)
    except UnreadableFileError as error:
        yield Remark(str(error), problem=True)
    except OSError as error:
        yield unopened(error)


def unopened(error: OSError) -> Remark:
    return Remark(f"It can't be read ({error.strerror}). Check that it is there, and yours to read.", True)


def _read(path: Path, kind: str, guess: GuessEncoding) -> Findings:
    if (limit := _MAX_MEGABYTES.get(kind)) and path.stat().st_size > limit * MEGABYTE:
        raise UnreadableFileError(f"It is larger than {limit} MB. Split it into several files.")
    if kind == "lines":
        yield from read_json_lines(path)
    elif kind == "pdf":
        from cabbage_agents.documents.formats.pdf import read_pdf

        yield from read_pdf(path)
    else:
        text = yield from decoded(path.read_bytes(), guess, html=kind == "html")
        if kind == "html":
            from cabbage_agents.documents.formats.html import read_html

            yield from read_html(text)
        elif kind == "markdown":
            from cabbage_agents.documents.formats.markdown import read_markdown

            yield from read_markdown(text)
        else:
            yield Document([Section(text)])
