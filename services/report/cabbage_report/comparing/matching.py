"""Which questions two runs have in common, by what they ask and what counts as right."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from cabbage_report.comparing.paired import Integers
from cabbage_report.queries import STREAMED
from cabbage_report.reports import RunRecord
from cabbage_report.tables import questions

UNMATCHED = -1


class _Print(NamedTuple):
    """Hashes of a question's parts, so that no text is kept."""

    row: int
    task: int
    id: int
    asked: int
    key: int
    setting: int
    photos: int
    lacks_photos: bool
    image_size: int
    option_order: int
    preamble: int


_Likeness = Callable[[_Print], Hashable]
_SHOWN_OTHERWISE = {
    "setting": "context, place or date",
    "photos": "images left off",
    "image_size": "images as sent",
    "option_order": "stored order of options",
    "preamble": "preamble",
}


@dataclass(frozen=True)
class Matching:
    """`partners` has the second run's row for each row of the first.

    `altered` counts what differs among the questions in common. The other counts are of those left out.
    """

    partners: Integers
    altered: dict[str, int] = field(default_factory=dict)
    other_key: int = 0
    other_content: int = 0
    only_first: int = 0
    only_second: int = 0

    @property
    def common(self) -> int:
        return int((self.partners != UNMATCHED).sum())


def matching(connection: Connection, first: RunRecord, second: RunRecord) -> Matching:
    manifests = first.spec.manifest, second.spec.manifest
    if manifests[0].digest == manifests[1].digest:
        return Matching(np.arange(manifests[0].size))
    ones, others = (_prints(connection, manifest.digest) for manifest in manifests)
    no_context = any("context" in task.without for manifest in manifests for task in manifest.tasks)
    no_photos = any(each.lacks_photos for each in (*ones, *others))

    def shown(q: _Print) -> Hashable:
        # Without its photos or its context, only the id tells a question from others in the same words.
        return (
            q.asked,
            q.id * (no_context or no_photos),
            q.setting * (not no_context),
            q.photos * (not no_photos),
        )

    # The closest likeness first, so that each copy of a row gets its own partner.
    passes: tuple[_Likeness, ...] = (
        lambda q: (q.asked, q.key, q.setting, q.photos, q.task, q.id),
        lambda q: (shown(q), q.key, q.task),
        lambda q: (q.asked, q.key, q.setting, q.photos, q.task),
        lambda q: (q.asked, q.key, q.setting, q.photos, q.id),
        lambda q: (shown(q), q.key),
        lambda q: (q.asked, q.key, q.setting, q.photos),
    )
    partners, altered = np.full(manifests[0].size, UNMATCHED), Counter[str]()
    for likeness in passes:
        pairs, ones, others = _paired(ones, others, likeness)
        for one, other in pairs:
            partners[one.row] = other.row
            parts = [part for part in _SHOWN_OTHERWISE if getattr(one, part) != getattr(other, part)]
            altered.update(_SHOWN_OTHERWISE[p] for p in parts if p != "image_size" or "photos" not in parts)
    rekeyed, ones, others = _paired(ones, others, shown)
    edited, ones, others = _paired(ones, others, lambda q: (q.task, q.id))
    return Matching(partners, dict(altered), len(rekeyed), len(edited), len(ones), len(others))


def _paired(
    ones: Sequence[_Print], others: Sequence[_Print], likeness: _Likeness
) -> tuple[list[tuple[_Print, _Print]], list[_Print], list[_Print]]:
    """The pairs, in the order of rows, and what is left on each side."""
    waiting = defaultdict(list)
    for other in reversed(others):
        waiting[hash(likeness(other))].append(other)
    pairs, alone = [], []
    for one in ones:
        if alike := waiting.get(hash(likeness(one))):
            pairs.append((one, alike.pop()))
        else:
            alone.append(one)
    return pairs, alone, sorted(other for alike in waiting.values() for other in alike)


def _prints(connection: Connection, manifest: str) -> list[_Print]:
    query = select(*questions.c["row", "task", "body"]).where(questions.c.manifest == manifest)
    found = connection.execute(query.order_by(questions.c.row), execution_options=STREAMED)
    return [_print_of(*each) for each in found]


def _print_of(row: int, task: str, body: str) -> _Print:
    q = json.loads(body)
    options, images, absent = q.get("options", ()), q.get("images", ()), bool(q.get("absent_images"))
    return _Print(
        row=row,
        task=hash(task),
        id=hash(q["id"]),
        asked=hash((q["type"], q["text"], *sorted(options))),
        key=hash((frozenset(q["answers"]), frozenset(q.get("accepted_answers", ())))),
        setting=hash(tuple(q.get(part, "") for part in ("context", "location", "date"))),
        photos=hash(q["id"] if absent else tuple(image["original"] for image in images)),
        lacks_photos=absent,
        image_size=hash(tuple(image["blob"] for image in images)),
        option_order=hash(tuple(options)),
        preamble=hash(q.get("preamble", "")),
    )
