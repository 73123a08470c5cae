"""Prepares an image file for models: valid, upright, anonymous, and no larger than asked.

Damage inside a complete JPEG can go unnoticed, since the format has no checksum.
"""

from __future__ import annotations

import io
from contextlib import closing
from functools import lru_cache
from typing import TYPE_CHECKING

from cabbage_contracts.errors import InputError
from cabbage_ingest.images import formats
from cabbage_ingest.images.threads import WeightedSemaphore

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 250_000_000  # phones reach 200 million, and a scan of A4 at 1200 dpi 139 million

_LOSSLESS = ("PNG", "GIF", "BMP", "TIFF")
_FORMATS = (*_LOSSLESS, "WEBP", "AVIF")
_JPEG_QUALITY = 90
_SMALL_BYTES, _SHORT_HEAD_BYTES = 1_000_000, 8000
_ORIENTATION_TAG, _BITS_TAG = 0x0112, 0x0102
_PIXELS_IN_MEMORY = WeightedSemaphore(26_000_000)  # two ordinary phone photos, whatever the number of threads
_UNKNOWN_SAMPLES = (
    "the TIFF's bands or kind of number can't be read; export one band as 16-bit integers or 32-bit floats, "
    "or three as RGB of 8 or 16 bits"
)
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
        if formats.is_heif(data):
            return _from_heif(data, max_side)
        if stripped := _like_an_earlier_photo(data, max_side):
            return stripped
        image = _open(data)
        with _PIXELS_IN_MEMORY.using(_pixels_decoded(image, max_side)), closing(image):
            return _losslessly(image, data, max_side) or _encoded_again(image, data, max_side)
    except (BadImageError, ImportError):
        raise
    except MemoryError:
        raise BadImageError("there is not enough memory to decode the image; scale it down") from None
    except Exception as error:  # decoders raise a dozen kinds of error on damaged data
        from PIL.Image import DecompressionBombError

        if isinstance(error, DecompressionBombError):
            raise _too_large() from None
        cause = " ".join(str(error).split())
        if cause in ("unknown pixel mode", "Invalid value for samples per pixel"):
            raise BadImageError(_UNKNOWN_SAMPLES) from None
        raise BadImageError(
            f"the image is damaged or cut short ({cause}); copy or export it again"
        ) from error


def is_corrected(data: bytes) -> bool:
    """Return whether `prepare` stretches or mends the levels of a file that it has accepted."""
    if data.startswith(formats.JPEG_SIGNATURE) or formats.is_heif(data):
        return False
    with closing(image := _open(data)):
        if not _is_deep(image):
            return False
        from cabbage_ingest.images.bit_depth import grey_window, mend_layout, stretched_colour

        if mend_layout(image):
            return True
        with _PIXELS_IN_MEMORY.using(image.width * image.height):
            if len(image.getbands()) == 1:
                return grey_window(image) is not None
            return stretched_colour(image, lambda: _open(data)) is not None


def _open(data: bytes) -> Image:
    """Open an image without decoding it.

    Through the format's own class, an MPO gives its first picture, and Pillow doesn't warn of the size.
    """
    from PIL import Image, JpegImagePlugin

    image: Image.Image
    if data.startswith(formats.JPEG_SIGNATURE):
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    elif formats.is_raw(data):
        raise BadImageError(formats.RAW)
    else:
        Image.init()
        # Some decoders check Pillow's own lower limit, which can only be set for the whole process.
        Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
        readers = (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN)
        reader = next((reader for reader, accepts in readers if accepts and accepts(data[:16]) is True), None)
        if reader is None:
            raise BadImageError(formats.refusal(data))
        image = reader(io.BytesIO(data), "")
        if formats.is_preview(getattr(image, "tag_v2", {})) and getattr(image, "is_animated", False):
            image.seek(1)  # some scanners put a thumbnail before a TIFF's first page
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    return image


def _too_large() -> BadImageError:
    return BadImageError(f"the image has more than {MAX_PIXELS // 10**6} million pixels; scale it down")


def _pixels_decoded(image: Image, max_side: int) -> int:
    pixels = image.width * image.height
    # A baseline JPEG shrinks up to eightfold as it is read.
    if image.format == "JPEG" and not image.info.get("progressive"):
        return min(pixels, max(pixels // 64, 4 * max_side**2))
    return pixels


def _from_heif(data: bytes, max_side: int) -> bytes:
    from cabbage_ingest.images.heif import HeifPicture

    picture = HeifPicture(data)
    width, height = picture.size
    if width * height > MAX_PIXELS:
        raise _too_large()
    size, turn, profile = _fitted(picture.size, max_side), _TURNS.get(picture.orientation), picture.profile
    with _PIXELS_IN_MEMORY.using(width * height):
        image = picture.decoded(factor=max(1, max(width, height) // max_side // 2))
        del picture  # its pixels must be gone before the next photo has its turn
        return _encoded(_scaled(image, size), profile, turn, exact=False)


def _turn(image: Image) -> str | None:
    """The name of the transposition that makes the image upright."""
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:  # broken EXIF is no reason to refuse good pixels
        return None


def _like_an_earlier_photo(data: bytes, max_side: int) -> bytes | None:
    """Do what `_losslessly` does, but decide once for all photos that differ only in their pixels.

    Those of one size do where Pillow or OpenCV saved them by default. Deciding is half of a small one's work.
    """
    if len(data) > _SMALL_BYTES or not data.startswith(formats.JPEG_SIGNATURE):
        return None
    segments = formats.picture_segments(data)
    head = segments and formats.without_pixels(data, segments)
    if segments and head and len(head) < _SHORT_HEAD_BYTES and _needs_only_stripping(head, max_side):
        return b"".join(segments)
    return None


@lru_cache(maxsize=256)
def _needs_only_stripping(head: bytes, max_side: int) -> bool:
    try:
        with closing(_open(head)) as image:
            return _losslessly(image, head, max_side) is not None
    except Exception:  # The whole file then gets its own error.
        return False


def _losslessly(image: Image, data: bytes, max_side: int) -> bytes | None:
    """A JPEG without its metadata, if that is all it needs."""
    from PIL.JpegImagePlugin import JpegImageFile

    from cabbage_ingest.images.colours import to_srgb

    if (image.format, image.mode) != ("JPEG", "RGB") or max(image.size) > max_side:
        return None
    if _turn(image) or to_srgb(image.info.get("icc_profile"), "RGB"):
        return None
    if not (segments := formats.picture_segments(data)):
        return None
    # Decoding in grey at an eighth of the size finds the same faults.
    with JpegImageFile(io.BytesIO(formats.for_trial(segments))) as trial:
        trial.draft("L", (1, 1))
        trial.load()
    return b"".join(segments)


def _encoded_again(image: Image, data: bytes, max_side: int) -> bytes:
    from cabbage_ingest.images.colours import resizable

    size = _fitted(image.size, max_side)
    fits = size == image.size
    drafted = None if fits else image.draft(None, size)
    if is_deep := _is_deep(image):
        from cabbage_ingest.images.bit_depth import eight_bit, mend_layout

        mend_layout(image)
    image.load()
    # Read after loading: Pillow turns a TIFF by itself, and a PNG may keep its EXIF behind the pixels.
    turn, profile = _turn(image), image.info.get("icc_profile")
    shallow = eight_bit(image, lambda: _open(data)) if is_deep else image
    scaled = _scaled(resizable(shallow), size, drafted[1] if drafted else None)
    return _encoded(scaled, profile, turn, exact=fits and image.format in _LOSSLESS)


def _is_deep(image: Image) -> bool:
    """Whether an image that is not loaded yet has more than 8 bits a sample."""
    if image.mode == "F" or image.mode.startswith("I"):
        return True
    # Pillow calls 16-bit colour RGB too. Only a TIFF's tags and a PNG's decoder tell the depth.
    if image.format == "PNG":
        return any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    return image.mode in ("RGB", "RGBA") and 16 in getattr(image, "tag_v2", {}).get(_BITS_TAG, ())


def _fitted(size: tuple[int, int], max_side: int) -> tuple[int, int]:
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _scaled(image: Image, size: tuple[int, int], box: tuple[int, int, float, float] | None = None) -> Image:
    from PIL.Image import Resampling

    return image if image.size == size else image.resize(size, Resampling.LANCZOS, box=box, reducing_gap=3)


def _encoded(image: Image, profile: bytes | None, turn: str | None, *, exact: bool) -> bytes:
    from PIL.Image import Transpose

    from cabbage_ingest.images.colours import opaque_srgb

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
