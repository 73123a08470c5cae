"""What a photo's labels allow to be asked, and the right answers. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from cabbage_ingest.building.identify.distractors import Option
from cabbage_ingest.building.identify.labels import HEALTHY, SEVERAL
from cabbage_ingest.building.identify.names import (
    aliases,
    key,
    same_crop,
    singular,
    styled,
    unbracketed,
    without,
)
from cabbage_ingest.building.identify.taxonomy import KINGDOM, Species
from cabbage_ingest.building.identify.ties import Tie

TieOf = Callable[[str, str], Tie]

_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), "yes") | dict.fromkeys(("no", "n", "false", "0"), "no")
_CLASS_NUMBER = re.compile(r"(?:class|label)?[\d. ]+")
_PEST_KINGDOMS = ("animalia", "metazoa", "fungi", "chromista", "bacteria", "viruses")
_NO_DAMAGE = ("none", "no damage", "no disease", "healthy plant", "healthy leaf")


@dataclass(frozen=True)
class Answer:
    kind: str
    option: Option
    spellings: tuple[str, ...]  # right in an open question; the first is the reference
    species: Species | None = None  # where its distractors can come from the taxonomy
    crop: str = ""  # whose other labels make the best distractors

    @property
    def is_code(self) -> bool:
        """Whether the label is a class number, or a yes or no, where a name is asked for."""
        if self.kind == "growth_stage":  # BBCH stages are numbers
            return self.option.text in _YES_OR_NO and not self.option.text.isdigit()
        return self.kind != "is_weed" and _is_code(self.option.text)


def subject_of(labels: Mapping[str, str]) -> tuple[str, str] | None:
    """The label that says which species is shown, with its field. A weed in a crop leaves that open."""
    named = [field for field in ("crop", "weed") if field in labels and not _is_flag(field, labels[field])]
    for field in ("species", *named * (len(named) == 1)):
        if field in labels:
            return labels[field], field
    return None


def answers_to(labels: Mapping[str, str], tie_of: TieOf) -> Iterator[Answer]:
    label, field = subject_of(labels) or ("", "")
    tie = tie_of(label, field) if label else Tie()
    if names := tie.scientific_names():
        spellings = _distinct(*names, *[label] * (not _is_code(label)), *_common_names(tie))
        yield Answer("species", Option(names[0], _keys(*spellings)), spellings, tie.species)
    if named := tie.name or (tie_of(labels["genus"], "genus").name if "genus" in labels else None):
        genus = tie.species.genus if tie.species else named.genus
        yield Answer("genus", Option(genus, _keys(genus)), _distinct(genus, named.genus), tie.species)

    crop, weed = labels.get("crop", ""), labels.get("weed", "")
    if _is_flag("weed", weed):
        flag, weed = _YES_OR_NO[key(weed)], ""
        yield Answer("is_weed", Option(flag, _keys(flag)), ())
    if weed:
        yield _named("weed", weed, tie_of(weed, "weed") if crop else tie)
    if crop:
        yield from _crop(crop, tie_of(crop, "crop"), None if weed else tie)
    elif not weed and (common := [label] if tie.by == "common name" else _common_names(tie)):
        yield _named("common_name", common[0], tie)

    host = key(singular((crop or label).lower()))
    if SEVERAL not in (damage := labels.get("damage", SEVERAL)):
        yield _damage(styled(damage), aliases(crop) if crop else _common_names(tie), host)
    if stage := styled(labels.get("stage", "")):
        bare = without(stage, ["stage"])
        spellings = _distinct(stage, unbracketed(stage), bare, f"{bare} stage")
        yield Answer("growth_stage", Option(stage, _keys(bare)), spellings, crop=host)


def _crop(label: str, own: Tie, subject: Tie | None) -> Iterator[Answer]:
    """The subject is None where the photo shows a weed too. One that is no plant is the crop's pest."""
    is_subject = subject and not (subject.species and subject.species.lineage[KINGDOM] in _PEST_KINGDOMS)
    if own.by == "scientific name" or (own.name and _is_code(label)):
        label = next(iter(_common_names(own)), "")
    if label:
        yield _named(
            "common_name" if is_subject else "crop", label, subject if subject and is_subject else own
        )


def _is_code(label: str) -> bool:
    return key(label) in _YES_OR_NO or bool(_CLASS_NUMBER.fullmatch(key(label)))


def _is_flag(field: str, label: str) -> bool:
    return field == "weed" and key(label) in _YES_OR_NO


def _keys(*names: str) -> frozenset[str]:
    return frozenset(map(key, names))


def _distinct(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _common_names(tie: Tie) -> list[str]:
    return [unbracketed(name) for name in tie.species.common_names] if tie.species else []


def _named(kind: str, label: str, tie: Tie) -> Answer:
    text = styled(label)
    scientific = tie.scientific_names()
    spellings = (*aliases(text), *_common_names(tie), *(scientific if kind == "weed" else ()))
    spellings += (singular(text), *same_crop(text))
    return Answer(kind, Option(text, _keys(*spellings, *scientific)), _distinct(*spellings))


def _damage(label: str, hosts: list[str], crop: str) -> Answer:
    """Options drop the crop's name: beside `mosaic` and `blight`, `bean rust` is the one for a bean."""
    text = without(
        label, [name for host in map(styled, hosts) for name in (host, singular(host), *same_crop(host))]
    )
    spellings = [label, text, unbracketed(label), unbracketed(text)]
    spellings += [f"{styled(host)} {text}" for host in hosts[:2]]
    if text == HEALTHY:
        spellings += _NO_DAMAGE
    return Answer("damage", Option(text, _keys(text, singular(text))), _distinct(*spellings), crop=crop)
