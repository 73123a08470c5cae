"""Who is compared with whom on which questions, in one run or across two, and how each pair came out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
from sqlalchemy import Connection, func, select

from cabbage_report.comparing.contests import Contest, Heat, contests_of, score_moments
from cabbage_report.comparing.paired import DIGITS, Difference, Integers, ranks
from cabbage_report.queries import STREAMED, View
from cabbage_report.tables import answers


@dataclass(frozen=True)
class Entrant:
    """`name` is the model's, with `@RUN` where both runs have it. `rows` are the questions' in its run."""

    name: str
    model: str
    run: str
    rows: Integers = field(compare=False)


@dataclass(frozen=True)
class Pair:
    """`a` and `b` index the entrants. `family` is how many pairs Holm's correction is over.

    `same` says that both runs hold the very same answers and scores.
    """

    a: int
    b: int
    difference: Difference
    family: int
    shared_answers: int = 0
    same: bool = False


@dataclass(frozen=True)
class Standing:
    """`order` lists the entrants by mean, the unranked last."""

    heat: Heat
    entrants: Sequence[Entrant]
    contest: Contest
    means: Sequence[float | None]
    ranks: dict[int, int]
    order: Sequence[int]
    pairs: Sequence[Pair]


def standings_in(connection: Connection, view: View) -> Iterator[Standing]:
    for heat, contest in _in_order(connection, view):
        entrants = [Entrant(model.name, model.name, view.run, contest.rows) for model in view.spec.models]
        yield _standing(heat, entrants, contest, view.accept_missing, {}, {})


def standings_across(
    connection: Connection, first: View, second: View, partners: Integers
) -> Iterator[Standing]:
    """Under the first run's tasks, for each metric and judge that both runs have."""
    theirs = contests_of(connection, replace(second, by="model"))
    names = [[model.name for model in view.spec.models] for view in (first, second)]
    in_both = {
        name: (at, len(names[0]) + names[1].index(name))
        for at, name in enumerate(names[0])
        if name in names[1]
    }
    shared_by_row = {name: _shared_answers(connection, first, second, name) for name in in_both}
    for heat, whole in _in_order(connection, first):
        if (other := theirs.get(heat._replace(task="all", group=""))) is None:
            continue
        one = whole.at(np.flatnonzero(np.isin(partners[whole.rows], other.rows)))
        if not len(one.rows):
            continue
        other = other.at(np.searchsorted(other.rows, partners[one.rows]))
        entrants = [
            Entrant(f"{name}@{view.run}" if name in in_both else name, name, view.run, side.rows)
            for view, side, own in zip((first, second), (one, other), names, strict=True)
            for name in own
        ]
        contest = _joined(one, other, first.accept_missing)
        shared, twins = {}, {}
        for name, (a, b) in in_both.items():
            counts = shared_by_row[name][one.rows]
            shared[a, b] = int(counts.sum())
            alike = np.allclose(contest.scores[a], contest.scores[b], 0, 10.0**-DIGITS, equal_nan=True)
            given = (view.spec.repeats - contest.missing[at] for view, at in ((first, a), (second, b)))
            if alike and shared[a, b] and all((each == counts).all() for each in given):
                twins[b] = a
        yield _standing(heat, entrants, contest, first.accept_missing, shared, twins)


def _in_order(connection: Connection, view: View) -> list[tuple[Heat, Contest]]:
    return sorted(contests_of(connection, view).items(), key=lambda each: view.order_of(*each[0]))


def _standing(
    heat: Heat,
    entrants: Sequence[Entrant],
    contest: Contest,
    accept_missing: bool,
    shared: dict[tuple[int, int], int],
    twins: dict[int, int],
) -> Standing:
    """A twin is an entrant over again. It would count twice in ranks, so it only meets its original."""
    scores, members = contest.scores, np.unique(contest.clusters, return_inverse=True)[1]
    means = [m.mean if (m := score_moments(own, members, contest.strata)) else None for own in scores]
    rivals = [index for index in range(len(entrants)) if index not in twins]
    whole = [
        at for at in rivals if means[at] is not None and (accept_missing or not contest.missing[at].any())
    ]
    # The ranked models are a family of their own, so that one which lacks answers changes no rank.
    families = [*(contest.families(rivals) if whole != rivals else ()), *contest.families(whole)]
    tested = {pair: found for family in families for pair, found in family.items()}
    sizes = {pair: len(family) for family in families for pair in family}
    places = ranks(tested, whole)
    order = sorted(rivals, key=lambda at: (at not in places, -(means[at] or 0), entrants[at].name))
    pairs = []
    for a, b in combinations(order, 2):
        # Between two runs, the first run's model is `a`, as on the command line.
        a, b = (a, b) if entrants[a].run == entrants[b].run else sorted((a, b))
        if found := tested.get(key := (min(a, b), max(a, b))):
            pairs.append(Pair(a, b, found if a < b else found.reversed(), sizes[key], shared.get((a, b), 0)))
    for b, a in twins.items():
        for difference in contest.tested([a, b]).values():
            pairs.append(Pair(a, b, difference, len(tested), shared[a, b], same=True))
    return Standing(heat, entrants, contest, means, places, order, pairs)


def _joined(one: Contest, other: Contest, only_whole_questions: bool) -> Contest:
    """Questions that either run clusters are clustered."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(one.rows)
    here, there = (np.unique(side.clusters, return_inverse=True)[1] for side in (one, other))
    links = coo_array((np.ones(count), (here, count + there)), shape=(2 * count, 2 * count))
    clusters = connected_components(links, directed=False)[1][here].astype(np.int64)
    scores, missing = np.vstack([one.scores, other.scores]), np.vstack([one.missing, other.missing])
    if only_whole_questions:
        scores[:, missing.any(axis=0)] = np.nan
    manners = (
        None if one.manners is None or other.manners is None else np.vstack([one.manners, other.manners])
    )
    return Contest(one.rows, clusters, scores, missing, one.span, one.strata, manners)


def _shared_answers(connection: Connection, first: View, second: View, model: str) -> Integers:
    """For each row of the first run, how many of the model's answers the second run has too."""
    a, there = answers.c, answers.alias().c
    keys = select(there.key).where(there.run == second.run, there.model == model)
    query = select(a.row, func.count()).where(a.run == first.run, a.model == model, a.key.in_(keys))
    counts = np.zeros(first.spec.manifest.size, np.int64)
    for row, count in connection.execute(query.group_by(a.row), execution_options=STREAMED):
        counts[row] = count
    return counts
