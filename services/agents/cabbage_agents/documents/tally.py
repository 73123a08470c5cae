"""What one `cabbage index` did, and what it has to say."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from cabbage_agents.documents.formats.document import Remark
from cabbage_contracts.base import well_formed

_SHOWN = 20
_SHOWN_PER_FILE = 5


@dataclass
class Remarks:
    """All are counted, and the first few kept."""

    count: int = 0
    shown: list[str] = field(default_factory=list)
    _per_file: Counter[Path] = field(default_factory=Counter)

    def add(self, path: Path, remark: Remark) -> None:
        self.count += 1
        if len(self.shown) < _SHOWN and self._per_file[path] < _SHOWN_PER_FILE:
            self._per_file[path] += 1
            line = f", line {remark.line}" if remark.line else ""
            self.shown.append(well_formed(f"{path}{line}: {remark.text}"))

    def lines(self) -> list[str]:
        more = self.count - len(self.shown)
        return [*self.shown, *[f"and {more:,} more"] * (more > 0)]


@dataclass
class Tally:
    read: int = 0
    unchanged: int = 0
    dropped: int = 0
    embedded: int = 0  # passages; the others count files
    passed_over: Counter[str] = field(default_factory=Counter)  # by ending
    problems: Remarks = field(default_factory=Remarks)
    notes: Remarks = field(default_factory=Remarks)

    def remark(self, path: Path, remark: Remark) -> None:
        (self.problems if remark.problem else self.notes).add(path, remark)
