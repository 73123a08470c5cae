"""Removes a JPEG's metadata without decoding it, so that no quality is lost."""

import re

SIGNATURE = b"\xff\xd8\xff"

_END, _SCAN, _COMMENT, _APP0, _APP14, _APP15 = 0xD9, 0xDA, 0xFE, 0xE0, 0xEE, 0xEF
_PROGRESSIVE = 0xC2
# Baseline and progressive frames with their tables: the kinds that every provider decodes.
_PICTURE = {0xC0, 0xC1, _PROGRESSIVE, 0xC4, 0xDB, 0xDD, _SCAN}
# Inside a scan, FF 00 is a data byte and FF D0 to FF D7 are restarts.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_BARE_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def picture_segments(data: bytes) -> list[bytes] | None:
    """The first picture in the file and nothing else; None if it is unusual or has no end."""
    kept = [data[:2]]
    position = 2
    while found := _MARKER.search(data, position):
        start = found.start()
        marker = data[start + 1]
        if marker == _END:
            return [*kept, found[0]]
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if marker == _SCAN:
            following = _MARKER.search(data, position)
            position = following.start() if following else len(data)
        if marker in _PICTURE:
            kept.append(data[start:position])
        # These two tell a decoder which colour space the channels are in. JFIF can also hold a thumbnail.
        elif marker == _APP0 and data.startswith(b"JFIF\0", start + 4):
            kept.append(_BARE_JFIF)
        elif marker == _APP14 and data.startswith(b"Adobe", start + 4) and position >= start + 16:
            kept.append(b"\xff\xee\x00\x0e" + data[start + 4 : start + 16])
        elif not (_APP0 <= marker <= _APP15 or marker == _COMMENT):
            return None
    return None


def for_trial(segments: list[bytes]) -> bytes:
    """A JPEG that libjpeg refuses just when it would refuse the whole, and mostly reads far sooner.

    Nothing in the coded pixels of a baseline scan makes it fail: it makes up what it can't read.
    """
    *head, scan, end = segments
    if scan[1] == _SCAN and not any(segment[1] in (_SCAN, _PROGRESSIVE) for segment in head):
        scan = scan[: 2 + int.from_bytes(scan[2:4])]
    return b"".join([*head, scan, end])
