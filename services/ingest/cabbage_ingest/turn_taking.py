"""Keeping verdicts that share a call from being in flight together, where two workers would both pay."""

from collections.abc import Sequence

from cabbage_contracts.protocols import RULES
from cabbage_contracts.runs import SHARED_POOL, Slot
from cabbage_contracts.work import JudgeAnswer
from cabbage_ingest.ledger import Ledger

# A row, with the words of an answer, or with None for its analyses.
_SharedCall = tuple[int, str | None]


class Turns:
    """The first of them goes ahead. The others are held until it is done, and then find its reply."""

    def __init__(self, ledger: Ledger, judge: str) -> None:
        spec = ledger.spec
        own = next(each for each in spec.judges if each.model.name == judge)
        # A command's own judge is one worker, which makes a shared call once by itself.
        has_rivals = ledger.attempt.pool == SHARED_POOL
        self._shares_verdicts = has_rivals and own.model.temperature == 0
        self._shares_analyses = has_rivals and own.style == "full" and RULES[spec.protocol].shares_analyses
        self._ledger, self._judge = ledger, judge
        self._analysed = bytearray(spec.manifest.size)
        self._makers: dict[_SharedCall, Slot] = {}
        self.held: list[JudgeAnswer] = []

    def due(self, new: Sequence[JudgeAnswer] = ()) -> list[JudgeAnswer]:
        """What may be queued now, of this work and of that which is held."""
        for (row, words), maker in list(self._makers.items()):
            if self._ledger.was_tried(maker, self._judge):
                del self._makers[row, words]
                self._analysed[row] = True
        waiting, due = [*self.held, *new], []
        self.held = []
        for work in (work for work in waiting if not self._ledger.was_tried(work.slot, self._judge)):
            if any(call in self._makers for call in self._calls_of(work)):
                self.held.append(work)
            else:
                self._makers |= dict.fromkeys(self._calls_of(work), work.slot)
                due.append(work)
        return due

    def none_is_in_flight(self) -> None:
        """Work that was lost, or dropped by a halt, would otherwise hold up the rest for ever."""
        for row, _ in self._makers:
            self._analysed[row] = True
        self._makers.clear()

    def _calls_of(self, work: JudgeAnswer) -> list[_SharedCall]:
        if work.candidate is None:
            return []
        row = work.slot.row
        analyses: list[_SharedCall] = [(row, None)] * (self._shares_analyses and not self._analysed[row])
        return analyses + [(row, work.candidate)] * self._shares_verdicts
