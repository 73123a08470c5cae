"""Which rows are less than independent of each other, for the intervals and the paired tests.

Rows of a task form one cluster if they name one, show one photo, or ask the same thing. That depends on the
task's own rows alone. Clusters of different tasks then share a number where they have the same subject.
In doubt, rows are joined: too few clusters only widen an interval, while too many name a false winner.
"""

import re
import sqlite3
from array import array
from collections import Counter
from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from contextlib import closing
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from statistics import median_low
from typing import NamedTuple

from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.questions import Question
from cabbage_ingest.questions.clusters import built_subject

# A chart, a map or a logo stands beside many unrelated photos, in a large share of its task's rows.
_FEWEST_COMPANIONS = 6
_FEWEST_IN_A_SMALL_TASK = 3  # where half of the rows that have images show it
_LARGE_SHARE = 1 / 4
# A chart may also be all that its rows show. It then has this many rows, and far more than any other view.
_FEWEST_ROWS_OF_A_CHART = 20
_FAR_MORE = 10  # times as many
_DEEPEST = 255  # what a byte holds
_PHOTO_OPTION = re.compile(r"(?:^(?=\w+ \d+$)|<)(?:image|photo|picture)[ _]?(\d{1,3})(?:>|$)", re.IGNORECASE)


class _Kind(IntEnum):
    """What ties rows together, surest first. Names such as 1, 2, 3 can agree between files by chance."""

    IMAGE = 0
    PROMPT = 1
    NAME = 2
    # The rest say nothing about the rows of another task.
    VIEW = 3
    WRONG_OPTION = 4


class _Showing(NamedTuple):
    """One image in one task."""

    tie: str
    task: int
    rows: "array[int]"  # all that show it
    about_it: "array[int]"  # those in which it is more than a wrong option


class _Partition:
    """Disjoint sets of rows, each known by its lowest row."""

    def __init__(self, size: int) -> None:
        self._lowest = array("i", range(size))

    def root(self, row: int) -> int:
        lowest = self._lowest
        while lowest[row] != row:
            lowest[row] = lowest[lowest[row]]
            row = lowest[row]
        return row

    def join(self, rows: Sequence[int]) -> None:
        for row in rows[1:]:
            low, high = sorted((self.root(rows[0]), self.root(row)))
            self._lowest[high] = low


class _Clustering:
    """Takes a run's rows in order, and numbers their clusters. It holds a few bytes for each row.

    A view is the set of images that a row shows. A row's depth is 0 while it has no subject, 1 with a photo
    of its own, 2 once an image has joined that photo to others, as a plant's overview does, and so on.
    """

    def __init__(self) -> None:
        # An unnamed database spills to disk, and vanishes even when the process is killed.
        self._spool = sqlite3.connect("")
        self._spool.executescript(
            "CREATE TABLE ties (kind, tie, task, row, view);"
            "CREATE TABLE rarity (tie, task, views, PRIMARY KEY (tie, task));"
            "CREATE TABLE reference_images (tie, task, PRIMARY KEY (tie, task))"
        )
        self._task_numbers: dict[str, int] = {}
        self._task_of = array("i")
        self._sizes: Counter[int] = Counter()
        self._rows_with_images: Counter[int] = Counter()
        self._is_named = bytearray()
        self._depths = bytearray()

    def close(self) -> None:
        self._spool.close()

    def add(self, task: str, question: Question, seen_elsewhere: Sequence[str] = ()) -> None:
        """Add the next row. `seen_elsewhere` names images that whoever answered saw, and that we lack."""
        number, row = self._task_numbers.setdefault(task, len(self._task_numbers)), len(self._task_of)
        self._task_of.append(number)
        self._sizes[number] += 1
        # Files that differ only in their tags give one blob, and one file gives a blob for each size.
        shown = [{image.blob[:24], image.original[:24]} for image in question.images]
        shown += [{digest(name)[:24]} for name in seen_elsewhere]
        # Where only some images are absent, the places of all are unknown.
        has_places = question.image_count in (len(question.images), len(seen_elsewhere))
        wrong = _wrong_options(question) if has_places and len(shown) > 1 else set()
        images = {image for each in shown for image in each}
        subjects = {image for place, each in enumerate(shown, 1) if place not in wrong for image in each}
        view = digest(sorted(images))[:24]
        prompt = digest(likeness(question), view)[:24] if seen_elsewhere else likeness(question)
        ties = [(_Kind.PROMPT, prompt)]
        ties += [(_Kind.IMAGE if image in subjects else _Kind.WRONG_OPTION, image) for image in images]
        if name := question.cluster or built_subject(question):
            ties.append((_Kind.NAME, name))
        # Other rows with one view are joined by each of its images.
        if images and (name or wrong):
            ties += [(_Kind.VIEW, each) for each in {view, digest(sorted(subjects or images))[:24]}]
        if images:
            self._rows_with_images[number] += 1
        self._is_named.append(bool(name))
        self._depths.append(1 if images and not subjects else 0)
        self._spool.executemany(
            "INSERT INTO ties VALUES (?, ?, ?, ?, ?)",
            [(kind.value, tie, number, row, view) for kind, tie in ties],
        )

    def numbers(self) -> "array[int]":
        """Return each row's cluster, which is numbered after the lowest row that has it."""
        size = len(self._task_of)
        clusters = _Partition(size)
        self._drop_lone_charts()
        self._join_by_photos(clusters)
        for (kind, _, _), rows in self._groups(
            "SELECT kind, tie, task, row FROM ties "
            f"WHERE kind IN ({_Kind.PROMPT}, {_Kind.NAME}, {_Kind.VIEW}) ORDER BY kind, tie, task"
        ):
            # A view that gave its rows no subject is all charts.
            clusters.join([row for row in rows if self._depths[row]] if kind == _Kind.VIEW else rows)
        if len(self._task_numbers) > 1:
            self._share_numbers(clusters)
        return array("i", map(clusters.root, range(size)))

    def _drop_lone_charts(self) -> None:
        """Forget the images of a view that is the setting of its task, and not one subject among others."""
        commonest = self._spool.execute(
            "SELECT task, view, shown, lead(shown, 1, 0) OVER by_rows, row_number() OVER by_rows "
            "FROM (SELECT task, view, count(DISTINCT row) AS shown FROM ties "
            f"WHERE kind = {_Kind.IMAGE} GROUP BY task, view) "
            "WINDOW by_rows AS (PARTITION BY task ORDER BY shown DESC)"
        )
        charts = [
            (task, view)
            for task, view, shown, runner_up, place in commonest
            if place == 1
            and shown >= max(_FEWEST_ROWS_OF_A_CHART, _FAR_MORE * runner_up, _LARGE_SHARE * self._sizes[task])
        ]
        self._spool.executemany(
            f"DELETE FROM ties WHERE kind = {_Kind.IMAGE} AND task = ? AND view = ?", charts
        )

    def _join_by_photos(self, clusters: _Partition) -> None:
        """Join the rows of each image that is no chart."""
        for _, showings in groupby(self._showings(), key=lambda showing: showing.task):
            widespread = []
            for showing in showings:
                if self._is_widespread(clusters, showing):
                    widespread.append(showing)
                else:
                    self._join_subject(clusters, showing)
            verdicts = [self._has_peers(showing, widespread) for showing in widespread]
            for showing, is_subject in zip(widespread, verdicts, strict=True):
                if is_subject:
                    self._join_subject(clusters, showing)
                else:
                    self._spool.execute("INSERT INTO reference_images VALUES (?, ?)", showing[:2])

    def _showings(self) -> Iterator[_Showing]:
        """Yield each task's images. The rarest go first, since a row's own photo is its rarest."""
        self._spool.execute(
            "INSERT INTO rarity SELECT tie, task, count(DISTINCT view) FROM ties "
            f"WHERE kind = {_Kind.IMAGE} GROUP BY tie, task"
        )
        # CROSS JOIN makes SQLite look each tie up by its key. Left to choose, it may take quadratic time.
        found = self._spool.execute(
            "SELECT tie, task, row, kind FROM ties CROSS JOIN rarity USING (tie, task) "
            f"WHERE kind IN ({_Kind.IMAGE}, {_Kind.WRONG_OPTION}) ORDER BY task, views, tie"
        )
        for (tie, task), ties in groupby(found, key=itemgetter(0, 1)):
            showing = _Showing(tie, task, array("i"), array("i"))
            for _, _, row, kind in ties:
                showing.rows.append(row)
                if kind == _Kind.IMAGE:
                    showing.about_it.append(row)
            yield showing

    def _is_widespread(self, clusters: _Partition, showing: _Showing) -> bool:
        """Return whether an image stands beside enough of its task to be a chart."""
        shown = len(showing.rows)
        if shown < _LARGE_SHARE * self._sizes[showing.task]:
            return False
        is_usual = shown >= self._rows_with_images[showing.task] / 2
        fewest = _FEWEST_IN_A_SMALL_TASK if is_usual else _FEWEST_COMPANIONS
        return self._companions(clusters, showing) >= fewest

    def _companions(self, clusters: _Partition, showing: _Showing) -> int:
        """Return how many unrelated subjects an image stands beside."""
        return len({clusters.root(row) for row in showing.about_it if self._depths[row]})

    def _join_subject(self, clusters: _Partition, showing: _Showing) -> None:
        rows = showing.about_it
        depth = max(1, *(self._depths[row] for row in rows))
        # Where every row names its cluster, the author has settled what an image in common means.
        if not all(self._is_named[row] for row in rows):
            if self._companions(clusters, showing) > 1:
                depth = min(depth + 1, _DEEPEST)
            clusters.join(rows)
        for row in rows:
            self._depths[row] = depth

    def _has_peers(self, showing: _Showing, widespread: Sequence[_Showing]) -> bool:
        """Return whether other images group the task's other rows as this one groups its own.

        They then split the task between them, as the overviews of several plants do.
        """
        shows_it, has_peer = bytearray(len(self._task_of)), bytearray(len(self._task_of))
        for row in showing.rows:
            shows_it[row] = True
        for other in widespread:
            if sum(shows_it[row] for row in other.rows) < _LARGE_SHARE * len(other.rows):
                for row in other.rows:
                    has_peer[row] = True
        depth = median_low(self._depths[row] for row in showing.about_it if self._depths[row])
        grouped = sum(
            has_peer[row] or self._depths[row] > depth
            for row, task in enumerate(self._task_of)
            if task == showing.task and not shows_it[row]
        )
        own = len(showing.rows)
        return grouped >= max(own / _FAR_MORE, _LARGE_SHARE * min(own, self._sizes[showing.task] - own))

    def _share_numbers(self, clusters: _Partition) -> None:
        """Join clusters of different tasks that have a tie, unless that would join two of one task."""
        # For each cluster, a bit for each task that has it.
        bits = [1 << number for number in range(len(self._task_numbers))]
        tasks = [bits[number] for number in self._task_of]
        for _, rows in self._groups(
            f"SELECT kind, tie, min(row) FROM ties AS t WHERE kind <= {_Kind.NAME} "
            "AND NOT EXISTS (SELECT 1 FROM reference_images AS r WHERE r.tie = t.tie AND r.task = t.task) "
            "GROUP BY kind, tie, task ORDER BY kind, tie, task"
        ):
            for place, row in enumerate(rows):
                for earlier in rows[:place]:
                    low, high = sorted((clusters.root(earlier), clusters.root(row)))
                    if low == high:
                        break
                    if not tasks[low] & tasks[high]:
                        clusters.join((low, high))
                        tasks[low] |= tasks[high]
                        break

    def _groups(self, query: str) -> Iterator[tuple[tuple[int | str, ...], "array[int]"]]:
        """Yield the rows, which are a query's last column, for each value of its other columns."""
        for key, found in groupby(self._spool.execute(query), key=lambda columns: columns[:-1]):
            yield key, array("i", (columns[-1] for columns in found))


def photos_needed(question: Question) -> int:
    """Return the highest number by which a question's options name a photo."""
    return max((int(n) for option in question.options for n in _PHOTO_OPTION.findall(option)), default=0)


def _wrong_options(question: Question) -> set[int]:
    """Return the places, from 1, of the photos that a question has only as wrong options."""
    offered = {int(place) for option in question.options for place in _PHOTO_OPTION.findall(option)}
    if not offered:
        return offered
    meant = (question.text, question.context or "", *question.answers, *question.accepted_answers)
    return offered - {int(place) for text in meant for place in _PHOTO_OPTION.findall(text)}


def _lacks_images(question: Question) -> bool:
    return bool(question.absent_images) or (
        QUESTION_TYPES[question.type].is_about_photos and not question.images
    )


async def stored_clusters(questions: AsyncIterable[PlannedQuestion], *, imported: bool) -> "array[int]":
    """Return the cluster that staging gives each row of a stored run. The rows come in their order."""
    with closing(_Clustering()) as clustering:
        async for planned in questions:
            # The names of absent images are not stored. The cluster that they gave stands for them.
            lacks_images = imported and _lacks_images(planned.question)
            clustering.add(planned.task, planned.question, [str(planned.cluster)] if lacks_images else ())
        return clustering.numbers()


def staged_clusters(rows: Iterable[tuple[str, Question, Sequence[str]]], *, imported: bool) -> "array[int]":
    """Return the cluster of each row, given as its task, its question and the names of its absent images."""
    with closing(_Clustering()) as clustering:
        for task, question, absent in rows:
            # Whoever answered saw the images, and only their names or the id can tell which they were.
            lacks_images = imported and _lacks_images(question)
            clustering.add(task, question, (absent or [question.id]) if lacks_images else ())
        return clustering.numbers()


def likeness(question: Question) -> str:
    """Return a hash of what a model sees of a question, whatever its file, id or key."""
    images = [image.original for image in question.images]
    return digest(question.type, question.posed, question.options, images)[:24]
