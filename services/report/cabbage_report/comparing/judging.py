"""Whether a judge of one name scored several models alike.

A stated score is a whole number and a weighted one is not, and a new version of a judge has its own
leniency. So equal answers get unequal scores where the method or the served version differs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import sqrt
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, and_, func, select

from cabbage_report.queries import STREAMED, View
from cabbage_report.savings import IS_ANALYSIS
from cabbage_report.tables import calls, judge_replies, scores, verdicts
from cabbage_report.tasks import listed

# A manner is a method and a served version, in words. It is empty where no judge was asked.
Manners = NDArray[np.object_]
# How many questions were judged in each manner.
Tally = Mapping[str, int]

# Any judge falls back on a stated score now and then. Shares must differ by more than this, and than chance.
_TOLERATED_SHARE = 0.1
_STANDARD_ERRORS = 3


def manners_of(connection: Connection, view: View) -> dict[tuple[str, str, str], Manners]:
    """Return, by metric, judge and model, the manner in which most of each row's repeats were judged."""
    found: dict[tuple[str, str, str], Manners] = defaultdict(
        lambda: np.full(view.spec.manifest.size, "", object)
    )
    if not view.spec.planned_verdicts:
        return found
    versions, s = _served_versions(connection, view.run), scores.c
    keys: list[Any] = [s.row, s.model, s.metric, s.judge, s.method]
    source: Any = scores
    if any(len(names) > 1 for names in versions.values()):
        keys.append(calls.c.served_model)
        slot = ("run", "row", "model", "repeat", "judge")
        source = scores.join(verdicts, and_(*(s[name] == verdicts.c[name] for name in slot)))
        source = source.outerjoin(calls, calls.c.key == verdicts.c.reply_key)
    query = select(*keys).select_from(source).where(s.run == view.run, s.judge != "", ~s.unusable)
    # The commonest comes last, and so stays.
    query = query.group_by(*keys).order_by(func.count(), *keys[4:])
    for row, model, metric, judge, method, *served in connection.execute(query, execution_options=STREAMED):
        version = served[0] if served and served[0] else " or ".join(versions[judge])
        found[metric, judge, model][row] = intern(f"{method}, served as {version}" if version else method)
    return found


def tally_of(manners: Iterable[str]) -> Tally:
    """Count the questions that were judged in each manner."""
    return dict(sorted(Counter(filter(None, manners)).items()))


def judged_as(tallies: Sequence[Tally]) -> list[str | None]:
    """Name each tally's group of those that were judged alike. All get None if there is only one group."""
    groups: list[list[Tally]] = []
    for tally in sorted(filter(None, tallies), key=lambda each: (-sum(each.values()), *each.items())):
        group = next((group for group in groups if all(_alike(tally, other) for other in group)), None)
        if group is None:
            groups.append([tally])
        else:
            group.append(tally)
    if len(groups) < 2:
        return [None] * len(tallies)
    # A model with no usable answer met no judge, and can stand in any group.
    return [_in_words(next((g for g in groups if tally in g), groups[0])[0]) for tally in tallies]


def _alike(one: Tally, other: Tally) -> bool:
    if one.keys().isdisjoint(other):
        return False
    sizes = sum(one.values()), sum(other.values())
    for manner in {*one, *other}:
        counts = one.get(manner, 0), other.get(manner, 0)
        share = sum(counts) / sum(sizes)
        error = sqrt(share * (1 - share) * (1 / sizes[0] + 1 / sizes[1]))
        if abs(counts[0] / sizes[0] - counts[1] / sizes[1]) > _TOLERATED_SHARE + _STANDARD_ERRORS * error:
            return False
    return True


def _in_words(tally: Tally) -> str:
    if len(tally) == 1:
        return next(iter(tally))
    return listed([f"{count / sum(tally.values()):.0%} {manner}" for manner, count in tally.items()])


def _served_versions(connection: Connection, run: str) -> dict[str, list[str]]:
    """Return, by judge, the names that its verdicts' replies carried."""
    query = (
        select(calls.c.model, calls.c.served_model)
        .join_from(judge_replies, calls, calls.c.key == judge_replies.c.key)
        .where(judge_replies.c.run == run, calls.c.served_model != "", ~IS_ANALYSIS)
    )
    versions = defaultdict(list)
    for judge, name in sorted(connection.execute(query.distinct())):
        versions[judge].append(name)
    return versions
