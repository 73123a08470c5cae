"""Which rows are less than independent of each other, for the intervals and the paired tests.

Rows of a task form one cluster if they name one, show one photo, or ask the same thing. That depends on the
task's own rows alone. Clusters of different tasks then share a number where they have the same subject.
"""

import sqlite3
from array import array
from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from contextlib import closing
from enum import IntEnum
from itertools import groupby

from cabbage_contracts.base import digest
from cabbage_contracts.questions import Question
from cabbage_contracts.runs import PlannedQuestion
from cabbage_ingest.building.subjects import built_subject

# A plant may be shown whole beside each of its organs in turn. An image that goes with more photos than
# that, or with half of a small task's, is something to hold them against: a chart, a map, a logo.
_MOST_COMPANIONS = 5
_FEWEST_FOR_A_REFERENCE = 3
# A chart may also be all that its rows show. It then has this many rows, and far more than any other view.
_FEWEST_ROWS_OF_A_CHART = 20
_TIMES_ANY_OTHER_VIEW = 10


class _Kind(IntEnum):
    """What ties rows together, surest first. Names such as 1, 2, 3 can agree between files by chance."""

    IMAGE = 0
    PROMPT = 1
    NAME = 2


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

    A view is the set of images that a row shows.
    """

    def __init__(self) -> None:
        # An unnamed database spills to disk, and vanishes even when the process is killed.
        self._spool = sqlite3.connect("")
        self._spool.executescript(
            "CREATE TABLE ties (kind, tie, task, row, view);"
            "CREATE TABLE reference_images (tie, task, PRIMARY KEY (tie, task))"
        )
        self._task_numbers: dict[str, int] = {}
        self._task_of = array("i")

    def close(self) -> None:
        self._spool.close()

    def add(self, task: str, question: Question, seen_elsewhere: Sequence[str] = ()) -> None:
        """Add the next row. `seen_elsewhere` names images that whoever answered saw, and that we lack."""
        number, row = self._task_numbers.setdefault(task, len(self._task_numbers)), len(self._task_of)
        self._task_of.append(number)
        # Files that differ only in their tags give one blob, and one file gives a blob for each size.
        images = {each[:24] for image in question.images for each in (image.blob, image.original)}
        images |= {digest(name)[:24] for name in seen_elsewhere}
        view = digest(sorted(images))[:24]
        prompt = digest(likeness(question), view)[:24] if seen_elsewhere else likeness(question)
        ties = [(_Kind.PROMPT, prompt), *((_Kind.IMAGE, image) for image in images)]
        if name := question.cluster or built_subject(question):
            ties.append((_Kind.NAME, name))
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
        query = f"SELECT kind, tie, task, row FROM ties WHERE kind != {_Kind.IMAGE} ORDER BY kind, tie, task"
        for _, rows in self._groups(query):
            clusters.join(rows)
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
            if place == 1 and shown >= max(_FEWEST_ROWS_OF_A_CHART, _TIMES_ANY_OTHER_VIEW * runner_up)
        ]
        self._spool.executemany(
            f"DELETE FROM ties WHERE kind = {_Kind.IMAGE} AND task = ? AND view = ?", charts
        )

    def _join_by_photos(self, clusters: _Partition) -> None:
        """Join the rows of one photo. The rarest images go first, since a row's own photo is its rarest."""
        images = f"(SELECT * FROM ties WHERE kind = {_Kind.IMAGE})"
        views = dict(self._spool.execute(f"SELECT task, count(DISTINCT view) FROM {images} GROUP BY task"))
        has_subject = bytearray(len(self._task_of))
        for (tie, task), rows in self._groups(
            f"SELECT tie, task, row FROM {images} "
            f"JOIN (SELECT tie, task, count(DISTINCT view) AS views FROM {images} GROUP BY tie, task) "
            "USING (tie, task) ORDER BY views, tie, task"
        ):
            companions = len({clusters.root(row) for row in rows if has_subject[row]})
            is_chart = companions >= max(_FEWEST_FOR_A_REFERENCE, views[task] / 2)
            about_it: Sequence[int] = rows
            if is_chart or companions > _MOST_COMPANIONS:
                self._spool.execute("INSERT INTO reference_images VALUES (?, ?)", (tie, task))
                # A photo that only some rows hold against theirs may be the subject of others.
                about_it = () if is_chart else [row for row in rows if not has_subject[row]]
            clusters.join(about_it)
            for row in about_it:
                has_subject[row] = True

    def _share_numbers(self, clusters: _Partition) -> None:
        """Join clusters of different tasks that have a tie, unless that would join two of one task."""
        # For each cluster, a bit for each task that has it.
        bits = [1 << number for number in range(len(self._task_numbers))]
        tasks = [bits[number] for number in self._task_of]
        for _, rows in self._groups(
            "SELECT kind, tie, min(row) FROM ties AS t "
            "WHERE NOT EXISTS (SELECT 1 FROM reference_images AS r WHERE r.tie = t.tie AND r.task = t.task) "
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


async def stored_clusters(questions: AsyncIterable[PlannedQuestion], *, imported: bool) -> "array[int]":
    """Return the cluster that staging gives each row of a stored run. The rows come in their order."""
    with closing(_Clustering()) as clustering:
        async for planned in questions:
            # The names of absent images are not stored. The cluster that they gave stands for them.
            lacks_images = imported and planned.question.absent_images
            clustering.add(planned.task, planned.question, [str(planned.cluster)] if lacks_images else ())
        return clustering.numbers()


def staged_clusters(rows: Iterable[tuple[str, Question, Sequence[str]]], *, imported: bool) -> "array[int]":
    """Return the cluster of each row, given as its task, its question and the names of its absent images."""
    with closing(_Clustering()) as clustering:
        for task, question, absent in rows:
            # Whoever answered saw the images, and only their names or the id can tell which they were.
            lacks_images = imported and question.absent_images
            clustering.add(task, question, (absent or [question.id]) if lacks_images else ())
        return clustering.numbers()


def likeness(question: Question) -> str:
    """The same for questions that look the same to a model, whatever their file, id or key."""
    images = [image.original for image in question.images]
    return digest(question.type, question.posed, question.options, images)[:24]
