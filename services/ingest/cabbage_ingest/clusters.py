"""Which rows are less than independent of each other, for the intervals."""

from array import array
from collections.abc import Iterable, Sequence

from cabbage_contracts.base import digest
from cabbage_contracts.questions import Question


def clusters_of(size: int, groups: Iterable[Iterable[int]]) -> "array[int]":
    """For each row, the lowest row that it is tied to, directly or through others."""
    lowest = array("i", range(size))

    def root(row: int) -> int:
        while lowest[row] != row:
            lowest[row] = lowest[lowest[row]]
            row = lowest[row]
        return row

    for group in groups:
        rows = iter(group)
        first = next(rows)
        for row in rows:
            low, high = sorted((root(first), root(row)))
            lowest[high] = low
    return array("i", map(root, range(size)))


def ties_of(question: Question, absent_images: Sequence[str], *, imported: bool) -> list[str]:
    """An image in common, or asking the same thing."""
    # Whoever answered saw the images, and only their names or the id can tell which they were.
    if imported and question.absent_images:
        return [digest(name)[:24] for name in absent_images or [question.id]]
    return [image.blob[:24] for image in question.images] or [likeness(question)]


def likeness(question: Question) -> str:
    """The same for questions that look the same to a model, whatever their file, id or key."""
    images = [image.original for image in question.images]
    return digest(question.type, question.posed, question.options, images)[:24]
