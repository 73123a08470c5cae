"""Photos that differ only in their pixels are decided once, with the result that each would have alone."""

from random import Random
from unittest.mock import patch

import pytest
from PIL import Image

from cabbage_ingest.images import prepare as preparing
from cabbage_ingest.images.prepare import BadImageError, prepare
from tests.unit.ingest.images.pictures import exif, noise, saved, swapped_profile

PLAIN = saved(noise(), "JPEG")
THUMBNAIL = saved(noise((8, 8)), "JPEG")
PHOTOS = {
    "plain": PLAIN,
    "upright": saved(noise(), "JPEG", exif=exif()),
    "turned": saved(noise(), "JPEG", exif=exif(6)),
    "other colours": saved(noise(), "JPEG", icc_profile=swapped_profile()),
    "progressive": saved(noise(), "JPEG", progressive=True),
    "grey": saved(noise().convert("L"), "JPEG"),
    "with a thumbnail": saved(noise(), "JPEG", exif=exif(6) + THUMBNAIL),
    "with a second picture": PLAIN + THUMBNAIL,
    "cut short": PLAIN[:-200],
}


def outcome(data, side):
    try:
        return prepare(data, side)
    except BadImageError as error:
        return str(error).partition(" at 0x")[0]


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, of damaged EXIF.
@pytest.mark.parametrize("name", PHOTOS)
def test_whole_or_damaged_a_photo_is_prepared_as_it_is_alone(name):
    rng, photo = Random(name), PHOTOS[name]
    places = rng.sample(range(min(len(photo), 800)), 40)
    files = [photo, *(photo[:at] + rng.randbytes(1) + photo[at + 1 :] for at in places)]
    cases = [(data, side) for data in files for side in (64, 32)]

    found = [outcome(*case) for case in cases]

    with patch.object(preparing, "_like_an_earlier_photo", return_value=None):
        assert found == [outcome(*case) for case in cases]


def test_a_second_photo_with_the_same_head_is_not_opened_and_keeps_its_own_pixels():
    other = saved(noise().transpose(Image.Transpose.ROTATE_180), "JPEG")
    prepare(PLAIN, 64)

    with patch.object(preparing, "_open", side_effect=AssertionError):
        assert prepare(other, 64) == other != PLAIN
