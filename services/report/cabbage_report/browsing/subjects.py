"""Which questions are about one subject, across the runs and tasks of a board."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cabbage_report.comparing.paired import Integers

# A hash of what each question is about, or 0 where that says nothing.
Subjects = NDArray[np.uint64]


class Seen(NamedTuple):
    """A column's questions as one run has them. A cluster's number means something only in its run."""

    run: str
    clusters: Integers
    subjects: Subjects


def telling(subjects: Subjects, clusters: Integers) -> Subjects:
    """Blank the subjects that several clusters of a run have, since the run found those to be independent."""
    pairs = np.unique(np.stack([subjects, clusters.astype(np.uint64)]), axis=1)
    values, counts = np.unique(pairs[0], return_counts=True)
    return np.where(np.isin(subjects, values[counts > 1]), np.uint64(0), subjects)


def linked_clusters(columns: Sequence[Sequence[Seen]]) -> list[Integers]:
    """Number each column's clusters, so that questions share a number if any run or a subject joins them."""
    runs = {run: n for n, run in enumerate(dict.fromkeys(seen.run for some in columns for seen in some))}
    if len(runs) < 2:
        return [some[0].clusters for some in columns]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts = np.cumsum([0, *(len(some[0].clusters) for some in columns)])
    placed = [(start, seen) for start, some in zip(starts, columns, strict=False) for seen in some]
    questions = np.concatenate([start + np.arange(len(seen.clusters)) for start, seen in placed])
    clusters = np.concatenate([seen.clusters * len(runs) + runs[seen.run] for _, seen in placed])
    subjects = np.concatenate([seen.subjects for _, seen in placed])

    # The graph's nodes are the questions, then the runs' clusters, then the subjects.
    cluster_nodes = starts[-1] + np.unique(clusters, return_inverse=True)[1]
    subject_nodes = cluster_nodes.max() + 1 + np.unique(subjects[subjects > 0], return_inverse=True)[1]
    ends = (
        np.concatenate([questions, questions[subjects > 0]]),
        np.concatenate([cluster_nodes, subject_nodes]),
    )
    size = int(ends[1].max()) + 1
    components = connected_components(coo_array((np.ones(len(ends[0])), ends), (size, size)), directed=False)[
        1
    ]
    return np.split(components[: starts[-1]].astype(np.int64), starts[1:-1])
