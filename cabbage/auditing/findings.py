"""What verifying a bundle finds."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cabbage_report.plain_text import one_line

Change = Literal["changed", "dropped", "added"]

MOST_FAULTS = 100
_LONGEST_NAME = 300


class Fault(NamedTuple):
    change: Change
    name: str
    why: str


class TooManyFaultsError(Exception):
    """More would tell nobody anything, and a hostile file could have no end of them."""


@dataclass
class Findings:
    faults: list[Fault] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    # In a run of another scorer, the answers and verdicts to which today's would give another result.
    read_differently: int = 0
    judged_differently: int = 0

    def fault(self, change: Change, name: str, why: str) -> None:
        found = Fault(change, _shown(name[:_LONGEST_NAME]), _shown(why[: 2 * _LONGEST_NAME]))
        if found in self.faults:
            return
        self.faults.append(found)
        if len(self.faults) >= MOST_FAULTS:
            raise TooManyFaultsError

    def leave_unchecked(self, sentence: str) -> None:
        if sentence not in self.unchecked:
            self.unchecked.append(sentence)


def _shown(text: str) -> str:
    return one_line(text).encode(errors="backslashreplace").decode()
