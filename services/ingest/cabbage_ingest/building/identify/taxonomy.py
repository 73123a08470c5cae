"""Species, their lineages, and how far apart two of them are. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cabbage_ingest.building.identify.names import key, unbracketed

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus")
KINGDOM, CLASS, GENUS = 0, 2, 5
LEVELS = {
    1: "another class or kingdom",
    2: "the same class and another order",
    3: "the same order and another family",
    4: "the same family and another genus",
    5: "the same genus",
}

# The key of the name at each rank, from the top; empty where it isn't known.
Lineage = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Species:
    name: str
    genus: str
    lineage: Lineage
    hybrid: bool = False
    common_names: tuple[str, ...] = ()
    variety_names: tuple[str, ...] = ()  # the common names of its subspecies and varieties
    synonyms: tuple[str, ...] = ()

    def all_names(self) -> frozenset[str]:
        common = (*self.common_names, *self.variety_names)
        return frozenset(map(key, (self.name, *self.synonyms, *common, *map(unbracketed, common))))


@dataclass(frozen=True)
class Branch:
    """The species under one taxon."""

    top: Lineage
    members: Sequence[Species]


class Taxonomy:
    def __init__(self, species: Iterable[Species]) -> None:
        self._species = sorted(species, key=lambda one: (one.name, one.lineage))
        self._named: dict[str, list[Species]] = defaultdict(list)
        self._synonyms: dict[str, list[Species]] = defaultdict(list)
        for one in self._species:
            self._named[key(one.name)].append(one)
            for synonym in one.synonyms:
                self._synonyms[key(synonym)].append(one)
        self._homonyms = _homonyms({one.lineage for one in self._species})
        self._branches = {level: self._branches_at(level) for level in LEVELS}

    def named(self, scientific_name: str) -> list[Species]:
        return self._named.get(key(scientific_name)) or self._synonyms.get(key(scientific_name), [])

    def called(self, common_name: str) -> list[Species]:
        """Those with this common name. `plum (wild)` is not `plum`, but does make `plum` ambiguous."""
        name = key(common_name)
        found = self._common.get(name, [])
        exact = any(name in map(key, (*one.common_names, *one.variety_names)) for one in found)
        return found if exact else []

    def is_homonym(self, genus: str) -> bool:
        return (GENUS, key(genus)) in self._homonyms

    def branches(self, lineage: Lineage, level: int) -> Sequence[Branch]:
        """Where species at this level may be found. `level` has the last word on each."""
        return self._branches[level].get(lineage[level] if level > 1 else "", ())

    def level(self, one: Lineage, other: Lineage) -> int | None:
        """None where a gap or a homonym leaves the distance in doubt."""
        pairs = list(zip(one, other, strict=True))
        same = [rank for rank, (a, b) in enumerate(pairs) if a and a == b]
        parting = next((rank for rank, (a, b) in enumerate(pairs) if a and b and a != b), len(RANKS))
        lowest = same[-1] if same else -1
        if lowest > parting:
            return None
        if parting <= CLASS:
            return 1
        if parting != lowest + 1 or (
            (lowest, one[lowest]) in self._homonyms and one[:lowest] != other[:lowest]
        ):
            return None
        return lowest

    @cached_property
    def _common(self) -> dict[str, list[Species]]:
        index = defaultdict(list)
        for one in self._species:
            common = (*one.common_names, *one.variety_names)
            for name in {*map(key, common), *(key(unbracketed(name)) for name in common)}:
                index[name].append(one)
        return index

    def _branches_at(self, level: int) -> dict[str, list[Branch]]:
        """By the name of the rank that they share. Level N parts at rank N + 1."""
        grouped: dict[tuple[Lineage, str], list[Species]] = defaultdict(list)
        for one in self._species:
            name = key(one.name)
            # A name that stands for two species could be read at either distance.
            if len(self._named[name]) == 1:
                grouped[one.lineage[: level + 2], name if level == GENUS else ""].append(one)
        branches = defaultdict(list)
        for (top, _), members in sorted(grouped.items()):
            if level == 1 or top[level]:
                padded = top + ("",) * (len(RANKS) - len(top)) if level < GENUS else members[0].lineage
                branches[top[level] if level > 1 else ""].append(Branch(padded, members))
        return branches


def _homonyms(lineages: Iterable[Lineage]) -> set[tuple[int, str]]:
    """The (rank, name) pairs that are found under two different ancestors."""
    ancestors: dict[tuple[int, str, int], str] = {}
    return {
        (rank, name)
        for lineage in lineages
        for rank, name in enumerate(lineage)
        for above, ancestor in enumerate(lineage[:rank])
        if name and ancestor and ancestors.setdefault((rank, name, above), ancestor) != ancestor
    }
