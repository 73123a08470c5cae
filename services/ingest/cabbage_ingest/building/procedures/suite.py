"""All the questions of a file, and a count of those that it can't give."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from cabbage_ingest.building.procedures.procedure import Procedure
from cabbage_ingest.building.procedures.questions import TASKS, Gap, Layout, choice, plan


def gaps_in(procedures: Iterable[Procedure], seed: int) -> Iterator[Gap]:
    for procedure in procedures:
        yield from (planned for _, planned in plan(procedure, seed) if isinstance(planned, Gap))


class Outcomes:
    """Each gap's distractors, or the reason why it has none. They wait on disk until all are there."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._store = sqlite3.connect("", check_same_thread=False)
        self._store.execute("CREATE TABLE outcomes (gap TEXT PRIMARY KEY, outcome TEXT)")

    def keep(self, gap: Gap, outcome: tuple[str, ...] | str) -> None:
        self._store.execute("REPLACE INTO outcomes VALUES (?, ?)", (gap.name, json.dumps(outcome)))

    def fill(self, gap: Gap) -> Layout | str:
        (stored,) = self._store.execute("SELECT outcome FROM outcomes WHERE gap = ?", (gap.name,)).fetchone()
        outcome = json.loads(stored)
        return outcome if isinstance(outcome, str) else choice(gap, outcome, self._model)

    def close(self) -> None:
        self._store.close()


class Suite:
    """`fill` turns a gap into its question, or into the reason why there is none."""

    def __init__(
        self, procedures: Iterable[Procedure], seed: int, fill: Callable[[Gap], Layout | str]
    ) -> None:
        self._procedures = procedures
        self._seed = seed
        self._fill = fill
        self._left_out: Counter[tuple[str, str]] = Counter()

    def __iter__(self) -> Iterator[tuple[str, Layout]]:
        for procedure in self._procedures:
            for task, planned in plan(procedure, self._seed):
                question = self._fill(planned) if isinstance(planned, Gap) else planned
                if isinstance(question, str):
                    self._left_out[task, question] += 1
                else:
                    yield task, question

    @property
    def left_out(self) -> dict[str, int]:
        in_order = sorted(self._left_out, key=lambda pair: (TASKS.index(pair[0]), pair[1]))
        return {f"{task}: {reason}": self._left_out[task, reason] for task, reason in in_order}
