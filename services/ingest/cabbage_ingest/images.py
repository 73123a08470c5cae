"""Prepares an image file for models: valid, upright, anonymous, and no larger than asked."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from cabbage_infra.errors import InputError
from cabbage_ingest import jpeg

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000  # a JPEG is decoded at reduced size, and phones reach 200 million

_LOSSLESS = ("PNG", "GIF", "BMP", "TIFF")
_FORMATS = (*_LOSSLESS, "WEBP", "AVIF")
_JPEG_QUALITY = 90
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class BadImageError(InputError):
    """The bytes are not a usable image. The message leaves naming the file to the caller."""


def prepare(data: bytes, max_side: int) -> bytes:
    """A JPEG or PNG in sRGB, without metadata, whose longer side is at most `max_side`."""
    if max_side < 1:
        raise ValueError(f"max_side must be positive, not {max_side}")
    if not data:
        raise BadImageError("the file is empty; copy it again")
    try:
        with _open(data) as image:
            return _losslessly(image, data, max_side) or _encoded_again(image, max_side)
    except (BadImageError, ImportError):
        raise
    except Exception as error:  # decoders raise a dozen kinds of error on damaged data
        raise BadImageError(
            f"the image is damaged or cut short ({error}); copy or export it again"
        ) from error


def _open(data: bytes) -> Image:
    from PIL import Image, JpegImagePlugin, UnidentifiedImageError

    image: Image.Image
    if data.startswith(jpeg.SIGNATURE):
        # Opened directly, an MPO gives its first picture, and Pillow's lower pixel limit doesn't apply.
        image, limit = JpegImagePlugin.JpegImageFile(io.BytesIO(data)), MAX_JPEG_PIXELS
    else:
        limit = MAX_PIXELS
        Image.init()
        try:
            image = Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])
        except Image.DecompressionBombError:
            raise _too_large(limit) from None
        except UnidentifiedImageError:
            raise BadImageError(_not_an_image(data)) from None
    if image.width * image.height > limit:
        raise _too_large(limit)
    return image


def _too_large(limit: int) -> BadImageError:
    return BadImageError(f"the image has more than {limit // 10**6} million pixels; scale it down")


def _not_an_image(data: bytes) -> str:
    if data[4:8] == b"ftyp" and data[8:12] in (b"heic", b"heix", b"mif1"):
        return "HEIC images are not supported; export it as JPEG"
    if data.startswith(b"version https://git-lfs"):
        return "the file is a Git LFS pointer, not an image; run `git lfs pull`"
    return "the file is not a readable image; use JPEG, PNG, WebP, AVIF, GIF, BMP or TIFF"


def _turn(image: Image) -> str | None:
    """The name of the transposition that makes the image upright."""
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:  # broken EXIF is no reason to refuse good pixels
        return None


def _losslessly(image: Image, data: bytes, max_side: int) -> bytes | None:
    """A JPEG without its metadata, if that is all it needs."""
    from PIL.JpegImagePlugin import JpegImageFile

    from cabbage_ingest.colours import to_srgb

    if (image.format, image.mode) != ("JPEG", "RGB") or max(image.size) > max_side:
        return None
    if _turn(image) or to_srgb(image.info.get("icc_profile"), "RGB"):
        return None
    if stripped := jpeg.without_metadata(data):
        # Decoding at an eighth of the size still reads all of the compressed data.
        with JpegImageFile(io.BytesIO(stripped)) as trial:
            trial.draft(None, (1, 1))
            trial.load()
    return stripped


def _encoded_again(image: Image, max_side: int) -> bytes:
    from PIL.Image import Resampling, Transpose

    from cabbage_ingest.colours import opaque_srgb, resizable

    scale = min(1, max_side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    exact = scale == 1 and image.format in _LOSSLESS
    drafted = image.draft(None, size) if scale < 1 else None
    image.load()
    # Read after loading: Pillow turns a TIFF by itself, and a PNG may keep its EXIF behind the pixels.
    turn, profile = _turn(image), image.info.get("icc_profile")

    image = resizable(image)
    if image.size != size:
        image = image.resize(size, Resampling.LANCZOS, box=drafted[1] if drafted else None, reducing_gap=3)
    image = opaque_srgb(image, profile)
    if turn:
        image = image.transpose(Transpose[turn])

    image.info.clear()  # or the encoders would copy comments and profiles from it
    output = io.BytesIO()
    if exact:
        image.save(output, "PNG")
    else:
        image.save(output, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
    return output.getvalue()
