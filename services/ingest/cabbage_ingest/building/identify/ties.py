"""Tying a label to a species, only where that takes no guess. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

from cabbage_ingest.building.identify.names import (
    TIMES,
    Scientific,
    key,
    looks_latin,
    may_be_binomial,
    scientific,
)
from cabbage_ingest.building.identify.taxonomy import Species, Taxonomy


@dataclass(frozen=True)
class Tie:
    name: Scientific | None = None
    species: Species | None = None  # where the taxonomy places it
    by: str = ""  # map, scientific name or common name
    doubt: str = ""  # why there is no name, or no place for it

    def scientific_names(self) -> list[str]:
        """The name that options use, then its other right spellings."""
        if not (self.name and self.name.epithet):
            return []
        names = (
            [self.species.name, self.name.name, *self.species.synonyms] if self.species else [self.name.name]
        )
        if self.name.hybrid or (self.species and self.species.hybrid):
            names += [names[0].replace(" ", sign, 1) for sign in (f" {TIMES} ", f" {TIMES}", " x ")]
        return names


def tie(label: str, field: str, mapped: Mapping[str, Scientific], taxonomy: Taxonomy | None) -> Tie:
    if name := mapped.get(key(label)):
        return _placed(name, "map", taxonomy)
    name = scientific(label)
    if field == "genus":
        return Tie(name._replace(epithet=""), by="scientific name") if name else Tie(doubt="not a genus")
    # Outside a column of species, a third word may be anything, as in `Zea mays rust`.
    if name and taxonomy and taxonomy.named(name.name) and (field == "species" or name.below != "bare"):
        return _placed(name, "scientific name", taxonomy)
    called = taxonomy.called(label) if taxonomy else []
    if len(called) == 1:
        genus, _, epithet = called[0].name.partition(" ")
        return Tie(Scientific(genus, epithet), called[0], "common name")
    if called:
        some = ", ".join(one.name for one in called[:3]) + ", ..." * (len(called) > 3)
        return Tie(doubt=f"it is a common name of {len(called)} species: {some}")
    if field == "species" and name and _is_written_as_scientific(label, name):
        return _placed(name, "scientific name", taxonomy)
    return Tie(doubt="the taxonomy has no such name" if taxonomy else "it is not in a species map")


def _is_written_as_scientific(label: str, name: Scientific) -> bool:
    if name.epithet:
        return may_be_binomial(label) if label[0].isupper() else looks_latin(label)
    return label.rstrip(".").endswith((" sp", " spp"))


def _placed(name: Scientific, by: str, taxonomy: Taxonomy | None) -> Tie:
    if not name.epithet:
        return Tie(name, by=by, doubt=f"only its genus, {name.genus}, is named")
    if not taxonomy:
        return Tie(name, by=by)
    found = taxonomy.named(name.name)
    if len(found) == 1:
        return Tie(name, found[0], by)
    fault = f"has {len(found)} different species called" if found else "lacks"
    return Tie(name, by=by, doubt=f"the taxonomy {fault} {name.name}")
