"""What a row holds besides its question: metadata, and images in columns of any name."""

from typing import NamedTuple

from pydantic import JsonValue

from cabbage_ingest.cells import is_empty, json_of
from cabbage_ingest.fields import free_name
from cabbage_ingest.image_cells import holds_image, without_images
from cabbage_ingest.packed import unpacked
from cabbage_ingest.rows import Record
from cabbage_ingest.spelling import may_give_the_key


class Extras(NamedTuple):
    metadata: dict[str, JsonValue]
    images: list[object]  # the cells that hold them
    withheld: list[object]  # those of columns such as `solution`


def extras_of(metadata: object, unknown: Record) -> Extras:
    extras = Extras({}, [], [])
    if isinstance(given := unpacked(metadata), dict):
        extras.metadata.update(_kept(given, extras))
    elif not is_empty(given):
        extras.metadata.update(_kept({"metadata": metadata}, extras))
    if unknown:
        for name, value in _kept(unknown, extras).items():
            if extras.metadata.setdefault(name, value) != value:
                extras.metadata[free_name(name, extras.metadata)] = value
    return extras


def _kept(cells: Record, extras: Extras) -> dict[str, JsonValue]:
    left = {}
    for name, value in cells.items():
        if holds_image(value):
            value = without_images(value, extras.withheld if may_give_the_key(name) else extras.images)
            if value is None:
                continue
        left[name] = value
    kept = json_of(left)
    assert isinstance(kept, dict)
    return kept
