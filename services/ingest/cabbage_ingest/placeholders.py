"""The places where a question points at its photos, such as "<image 2>". No I/O."""

import re
from collections.abc import Callable, Sequence

from cabbage_contracts.questions import LETTERS
from cabbage_ingest.cells import BadRowError, quoted

_PHOTO = (
    r"image[nm]?|img|photo(?:graph)?|picture|pic|foto|bild|gambar|изображение|фото"
    r"|图片|图像|照片|圖片|画像|写真|이미지|사진"
)
_FIGURE = r"fig(?:ure|ura|\.)?|[图圖図]"
_GAP = r"[ _#:-]{0,3}"
_PLACEHOLDER = re.compile(
    rf"(?:[<\[{{\u3010\uff1c\uff3b]|&lt;)[|_ ]{{0,2}}(?:start_of_|insert )?(?:{_PHOTO}|(?P<figure>{_FIGURE}))"
    rf"(?:[ _-]?(?:placeholder|here|pad|token))?(?:{_GAP}(?P<number>\d{{1,3}})|[ _-](?P<letter>[a-h]))?"
    r"[|_ /]{0,2}(?:[>\]}\u3011\uff1e\uff3d]|&gt;)",
    re.IGNORECASE,
)
# In a placeholder or in words: "image_3", "photos 1 and 3".
_NUMBERED_PHOTOS = re.compile(
    rf"(?<![a-z])(?:(?:{_PHOTO}|{_FIGURE}){_GAP}\d{{1,3}}"
    rf"|(?:{_PHOTO}|figure)s \d{{1,3}}(?:(?:, ?|,? (?:and|or|&) )\d{{1,3}})*)(?!\d)",
    re.IGNORECASE,
)


def photos_needed(asked: Sequence[str], context: str) -> tuple[int, str]:
    """Return how many photos a question's placeholders call for, and the placeholder that needs the most."""
    # A passage may cite a "[Figure 3]" of the paper that it comes from.
    cited = (found for found in _PLACEHOLDER.finditer(context) if not found["figure"])
    needs, unnumbered = [(0, "")], 0
    for found in (*(found for text in asked for found in _PLACEHOLDER.finditer(text)), *cited):
        if found["figure"]:
            needs.append((1, found[0]))
        elif found["number"]:
            needs.append((max(1, int(found["number"])), found[0]))
        elif found["letter"]:
            needs.append((LETTERS.index(found["letter"].upper()) + 1, found[0]))
        else:
            unnumbered += 1
            needs.append((unnumbered, found[0]))
    return max(needs)


def renumbering(texts: Sequence[str], numbers: Sequence[int]) -> Callable[[str], str] | None:
    """Return what rewrites a text to count the photos from 1 without gaps, as the model is told to.

    `numbers` are those that the row gives its photos. Returns None where the texts are right as they are.
    """
    count = len(numbers)
    named = {
        int(found["number"]) for text in texts for found in _PLACEHOLDER.finditer(text) if found["number"]
    }
    if list(numbers) == list(range(count)) and (not named or count in named or count == 1):
        return None
    if list(numbers) == list(range(1, count + 1)):
        if 0 not in named or count < 2:
            return None
        numbers = range(count)
    places = {number: place for place, number in enumerate(numbers, 1)}

    def renumbered(mention: re.Match[str]) -> str:
        for number in map(int, re.findall(r"\d+", mention[0])):
            if number not in places and (number in named or number <= count):
                raise BadRowError(
                    f"the question names {quoted(mention[0])}, but the row's photos have the numbers "
                    f"{', '.join(map(str, numbers))}; add the photo, or correct the number"
                )
        return re.sub(r"\d+", lambda number: str(places.get(int(number[0]), number[0])), mention[0])

    return lambda text: _NUMBERED_PHOTOS.sub(renumbered, text)
