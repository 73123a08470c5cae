"""What the Manager can ask for, and the fact that comes of each."""

from dataclasses import dataclass
from typing import Literal

from cabbage_contracts.teams import Passage, Seat

Kind = Literal["plan", "search", "reflect", "draft", "merge", "review", "vote"]
ImageVerdict = Literal["accounted for", "ignored", "contradicted"]

_ROLES = {
    "plan": "retriever",
    "search": "tool",
    "reflect": "reflector",
    "review": "improver",
    "vote": "voter",
}
_SEATS: dict[Kind, Seat] = {"plan": "retriever", "reflect": "reflector", "review": "improver"}


@dataclass(frozen=True)
class Step:
    kind: Kind
    round: int
    exchange: int = 0  # 0 for a first draft, then counting the times that it is reconsidered
    answerer: int = 1

    @property
    def name(self) -> str:
        place = f".{self.exchange}.{self.answerer}" if self.kind == "draft" else ""
        return f"{self.kind}.{self.round}{place}"

    @property
    def role(self) -> str:
        return _ROLES.get(self.kind, "answerer")

    @property
    def seat(self) -> Seat:
        return _SEATS.get(self.kind, "answerer_2" if self.answerer == 2 else "answerer_1")


@dataclass(frozen=True)
class Draft:
    answer: str
    gist: str  # the answer, normalised for comparing
    reasoning: str = ""
    images: tuple[str, ...] = ()  # what each shows; empty where it doesn't say
    citations: tuple[str, ...] = ()
    step: str = ""


@dataclass(frozen=True)
class Planned:
    tool: str | None = None  # None where no more evidence is wanted
    query: str = ""
    is_readable: bool = True


@dataclass(frozen=True)
class Searched:
    passages: tuple[Passage, ...] = ()
    failure: str | None = None


@dataclass(frozen=True)
class Reflected:
    score: float | None  # None where the reply was unreadable
    kept: tuple[int, ...] = ()  # places among the passages, from 0
    feedback: str = ""
    vetoes: tuple[str, ...] = ()  # the criteria that were rated too low for any mean to make up for


@dataclass(frozen=True)
class Drafted:
    draft: Draft | None  # None where the reply was unusable


@dataclass(frozen=True)
class Reviewed:
    score: float | None
    images: tuple[tuple[str, ImageVerdict | None], ...] = ()  # what each shows, and how the draft treats it
    guidance: str = ""
    vetoes: tuple[str, ...] = ()  # the criteria that were rated too low for any mean to make up for


Fact = Planned | Searched | Reflected | Drafted | Reviewed
