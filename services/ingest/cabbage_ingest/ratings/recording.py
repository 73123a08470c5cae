"""Which ratings are news to the log, and the events that carry them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from cabbage_contracts.base import digest
from cabbage_contracts.events import RatingsGiven
from cabbage_contracts.ratings import Rating

_PAGE_BYTES = 400_000


def changes(read: Collection[Rating], stored: Sequence[Rating]) -> list[Rating]:
    before = {(rating.rater, rating.item): _said(rating) for rating in stored}
    return [rating for rating in read if before.get((rating.rater, rating.item), ({}, "")) != _said(rating)]


def summaries(read: Collection[Rating], stored: Sequence[Rating]) -> Iterator[str]:
    """For each rater, what reading does to their ratings. `stored` has those of this run."""
    before = {(rating.rater, rating.item): rating.scores for rating in stored if rating.scores}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for rating in read:
        if old := before.pop((rating.rater, rating.item), None):
            fate = "unchanged" if old == rating.scores else "replaced" if rating.scores else "withdrawn"
        else:
            fate = "new" if rating.scores else "left blank"
        counts[rating.rater][fate] += 1
    for rater, fates in counts.items():
        fates["kept from earlier sheets"] = sum(name == rater for name, _ in before)
        line = f"Answers rated by {rater}: {', '.join(f'{n:,} {fate}' for fate, n in fates.items() if n)}."
        if fates["replaced"] or fates["withdrawn"]:
            line += " If it is someone else's sheet, read the old one again, and this with --rater NAME."
        yield line


def pages(run: str, ratings: Sequence[Rating], revision: int, at: datetime) -> Iterator[RatingsGiven]:
    """Each well within what a NATS message holds."""
    batch = digest(revision, ratings)
    filled: list[list[Rating]] = []
    room = 0
    for rating in ratings:
        if (size := len(rating.model_dump_json().encode())) > room:
            filled.append([])
            room = _PAGE_BYTES
        filled[-1].append(rating)
        room -= size
    for number, page in enumerate(filled):
        yield RatingsGiven(
            id=f"rated:{batch}:{number}",
            run=run,
            cause=f"planned:{run}",
            at=at,
            batch=batch,
            revision=revision,
            total=len(ratings),
            ratings=tuple(page),
        )


def _said(rating: Rating) -> tuple[dict[str, float], str]:
    return rating.scores, rating.comment
