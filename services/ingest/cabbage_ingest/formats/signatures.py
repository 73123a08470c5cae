"""What a file's first bytes say that it is."""

import re
from typing import Literal

from cabbage_ingest.formats.base import BadFileError

HEAD_BYTES = 8192
SAVE_AS = "save the table as .xlsx or CSV"

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_NOT_READ = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data; fetch the data with `git lfs pull`",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "compressed; unpack it first",
    rb"ARROW1\0|\xff\xff\xff\xff": "in Arrow format; save it as Parquet",
    rb"SQLite format 3\0": "an SQLite database; export the table as CSV",
    rb"%PDF-": f"a PDF document; {SAVE_AS}",
    rb"\{\\rtf": "rich text (RTF); save it as plain text",
    rb"\xff\xd8\xff|\x89PNG": "an image, not a table; name the file that lists the images",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)[\s>]": (
        f"a web page or XML; if it was downloaded, fetch the raw file, or else {SAVE_AS}"
    ),
}
_JSON = re.compile(r'(\[\s*)?\{\s*("(?:[^"\\]|\\.)*+("\s*:|$)|\})|\[\s*\]\s*$')


def container_of(head: bytes, suffix: str) -> Literal["zip", "parquet"] | None:
    """None for what may be text."""
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head.startswith(b"PAR1\x15") or (head.startswith(b"PAR") and suffix == ".parquet"):
        return "parquet"
    if head.startswith(_OLD_OFFICE):
        # Excel wraps an encrypted .xlsx in the container of the old format.
        if suffix in (".xlsx", ".xlsm"):
            raise BadFileError(
                "the workbook is password-protected, or an old .xls under another name; "
                f"open it and {SAVE_AS}, with no password"
            )
        raise BadFileError(f"the file is in an old Office format, such as .xls; {SAVE_AS}")
    for signature, what in _NOT_READ.items():
        if re.match(signature, head):
            raise BadFileError(f"the file is {what}")
    return None


def starts_as_json(start: str) -> bool:
    return bool(_JSON.match(start))
