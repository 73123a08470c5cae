"""Brings any image to opaque 8-bit sRGB, which is what models assume."""

import io
from functools import lru_cache
from itertools import product

from PIL import Image, ImageCms

_SRGB_TOLERANCE = 2  # of 255: the many sRGB profiles in use differ by rounding


def resizable(image: Image.Image) -> Image.Image:
    """The image in a mode that can be interpolated: L, LA, RGB, RGBA or CMYK."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _eight_bit(image)
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if mode != "CMYK" and image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def opaque_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply the colour profile of a `resizable` image, and lay what is transparent on white."""
    alpha = None
    if image.mode.endswith("A"):
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    transform = to_srgb(profile, image.mode)
    image = transform.apply(image) if transform else image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The conversion that a profile calls for; None if it is absent, unusable or sRGB already."""
    return _transform(profile, mode) if profile and isinstance(profile, bytes) else None


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        # Without its one-pixel cache, a transform can be shared between threads.
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,
        )
    except (ImageCms.PyCMSError, OSError):
        return None  # as viewers do, show the picture without its broken profile
    if mode != "RGB":
        return transform
    # A profile's name proves nothing, so see what it does to a grid of colours.
    grid = bytes(level for colour in product(range(0, 256, 51), repeat=3) for level in colour)
    converted = transform.apply(Image.frombytes("RGB", (len(grid) // 3, 1), grid)).tobytes()
    changes = any(
        abs(before - after) > _SRGB_TOLERANCE for before, after in zip(grid, converted, strict=True)
    )
    return transform if changes else None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys at 255, which turns a picture white."""
    clear = image.info.get("transparency")
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit and floating-point files don't say what their range is
        brightest = image.getextrema()[1]
        assert not isinstance(brightest, tuple)
        white = next((float(top) for top in (1, 255, 65535) if brightest <= top), brightest)
    grey = image.convert("F").point(lambda level: level * (255 / white) + 0.5).convert("L")
    if isinstance(clear, int):
        grey.putalpha(image.convert("I").point([255 * (level != clear) for level in range(65536)], "L"))
    return grey
