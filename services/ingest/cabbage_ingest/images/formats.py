"""Tells image formats by their first bytes, and strips a JPEG's metadata.

The JPEG is not decoded for that, so no quality is lost.
"""

import io
import re
from collections.abc import Mapping
from typing import Any

_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"}
_AVIF_BRANDS = {b"avif", b"avis"}
_MARKUP = rb"(?is)(\xef\xbb\xbf)?\s*(?=<)"
_WEB_PAGE = _MARKUP + rb"((?!<svg).)*?<(!doctype\s+html|html|head|body|script|meta)[\s>]"
_HEAD = 2048

RAW = "the file is a camera RAW or DNG file; export it as JPEG"
_REFUSALS = {
    rb"version https://git-lfs": "the file is a Git LFS pointer, not an image; run `git lfs pull`",
    rb"\s*%PDF-": "the file is a PDF, not an image; export the page as JPEG or PNG",
    rb"(?s)II(RO|RS|U\x00)|MMOR|FUJIFILMCCD|FOVb|\x00MRM|II....HEAPCCDR|....ftypcrx ": RAW,
    rb"\xff\x0a|\x00\x00\x00\x0cJXL ": "the file is JPEG XL, which is not supported; export it as JPEG",
    rb"\x00\x00\x00\x0cjP  |\xffO\xffQ": "the file is JPEG 2000, which is not supported; export it as JPEG",
    rb"8BPS": "the file is a Photoshop document; export it as JPEG or PNG",
    rb"PK\x03\x04": "the file is a zip archive or an office document, not an image; take its images out",
    rb"(?s)....(ftyp(qt  |mp4|iso|M4V|3g|avc1|XAVC|MSNV)|moov|mdat|wide)|RIFF....AVI |\x1aE\xdf\xa3": (
        "the file is a video, not an image; save a frame of it as JPEG"
    ),
    _WEB_PAGE: "the file is a web page, not an image; save the picture itself",
    _MARKUP + rb".*?<svg[\s>]": "the file is an SVG drawing; export it as PNG",
}
_DNG_VERSION, _SUB_IMAGES, _SUBFILE_TYPE, _PHOTOMETRIC, _WIDTH = 50706, 330, 254, 262, 256
_SENSOR_DATA = (32803, 34892)

JPEG_SIGNATURE = b"\xff\xd8\xff"
_END, _SCAN, _COMMENT, _APP0, _APP14, _APP15 = 0xD9, 0xDA, 0xFE, 0xE0, 0xEE, 0xEF
_PROGRESSIVE = 0xC2
# Baseline and progressive frames with their tables: the kinds that every provider decodes.
_PICTURE = {0xC0, 0xC1, _PROGRESSIVE, 0xC4, 0xDB, 0xDD, _SCAN}
# Inside a scan, FF 00 is a data byte and FF D0 to FF D7 are restarts.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_BARE_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def is_heif(data: bytes) -> bool:
    """Whether a file is HEIC or HEIF. AVIF shares the container, and is left to Pillow."""
    if data[4:8] != b"ftyp":
        return False
    brands = {data[start : start + 4] for start in range(8, min(int.from_bytes(data[:4]), _HEAD), 4)}
    return bool(brands & _HEIF_BRANDS) and not brands & _AVIF_BRANDS


def is_web_page(data: bytes) -> bool:
    return bool(re.match(_WEB_PAGE, data[:_HEAD]))


def is_raw(data: bytes) -> bool:
    """Whether a TIFF is a camera's raw file, whose first picture is only a preview."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    if not data.startswith((b"II*\0", b"MM\0*")):
        return False
    tags, file = ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    if data[8:11] == b"CR\2" or _DNG_VERSION in tags or tags.get(_PHOTOMETRIC) in _SENSOR_DATA:
        return True
    return _SUB_IMAGES in tags and (is_preview(tags) or _WIDTH not in tags)


def is_preview(tiff_tags: Mapping[int, Any]) -> bool:
    return bool(tiff_tags.get(_SUBFILE_TYPE, 0) & 1)


def refusal(data: bytes) -> str:
    """Why a file that no decoder knows can't be used."""
    return next(
        (message for start, message in _REFUSALS.items() if re.match(start, data[:_HEAD])),
        "the file is not a readable image; use JPEG, PNG, HEIC, WebP, AVIF, GIF, BMP or TIFF",
    )


def picture_segments(data: bytes) -> list[bytes] | None:
    """Return a JPEG's first picture and nothing else, or None if it is unusual or has no end."""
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
    return b"".join([*head, _header_of_only_scan(segments) or scan, end])


def without_pixels(data: bytes, segments: list[bytes]) -> bytes | None:
    """Return a JPEG of one baseline scan with its metadata, but without what `for_trial` leaves out."""
    if not (header := _header_of_only_scan(segments)):
        return None
    # A thumbnail may begin its scan alike. The file then ends inside its metadata, and no decoder takes it.
    return data[: data.find(header)] + header + segments[-1]


def _header_of_only_scan(segments: list[bytes]) -> bytes | None:
    *head, scan, _ = segments
    if scan[1] != _SCAN or any(segment[1] in (_SCAN, _PROGRESSIVE) for segment in head):
        return None
    return scan[: 2 + int.from_bytes(scan[2:4])]
