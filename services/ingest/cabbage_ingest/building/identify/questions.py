"""Turning views and their right answers into questions. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from random import Random

from cabbage_contracts.base import digest
from cabbage_ingest.building.identify.answers import Answer
from cabbage_ingest.building.identify.distractors import Option, Relatives, from_labels, shuffled
from cabbage_ingest.building.identify.labels import HEALTHY
from cabbage_ingest.building.identify.names import key, words
from cabbage_ingest.building.identify.photos import View
from cabbage_ingest.building.identify.taxonomy import GENUS, LEVELS, Taxonomy
from cabbage_ingest.building.subjects import specimen_name

# None names an organ or a kingdom, which would rule options out.
_WORDING = {
    "species": "Which species is the main subject of {}?",
    "genus": "Which genus does the main subject of {} belong to?",
    "common_name": "What is the common name of the main subject of {}?",
    "crop": "What is the common name of the crop in {}?",
    "damage": "What disease, pest or disorder, if any, can be seen in {}?",
    "weed": "Which weed can be seen in {}?",
    "is_weed": "Is the main subject of {} a weed?",
    "growth_stage": "Which growth stage can be seen in {}?",
}
_PLAIN_WORDING = "Identify {}."  # for labels such as `weed` or `pest`, which the usual wording holds
_TASKS = {"crop": "common_name", "is_weed": "weed"}
_YES_AND_NO = [Option(text, frozenset([text])) for text in ("yes", "no")]

Question = tuple[str, dict[str, object]]


class Asker:
    """A question depends only on the seed, its own photos and the pool of options."""

    def __init__(
        self, answers: Iterable[Answer], taxonomy: Taxonomy | None, *, options: int, seed: int, folder: str
    ) -> None:
        self.left_out: Counter[str] = Counter()
        self.short_of_options: Counter[str] = Counter()
        self._wanted, self._seed, self._folder = options - 1, seed, folder
        self._relatives = Relatives(taxonomy, self._wanted) if taxonomy else None
        self._pools = _pools(answers)

    def ask(self, view: View, answer: Answer) -> Iterator[Question]:
        kind = _TASKS.get(answer.kind, answer.kind)
        suffix = "_multi" * (len(view.photos) > 1)
        if answer.is_code:
            self.left_out[f"{kind}: the label is a number, or yes or no; write the name in its place"] += 1
            return
        if not (text := _wording(answer, len(view.photos))):
            self.left_out[f"{kind}: the question would hold its answer"] += 1
            return
        shown = " ".join(photo.name for photo in view.photos)
        specimen = specimen_name(view.photos[0].labels)

        def question(task: str, wording: str, **fields: object) -> Question:
            row = {
                "id": f"q-{digest(task, shown)[:16]}",
                "type": "choice" if "options" in fields else "short",
                "question": wording,
                **fields,
                "images": [f"{self._folder}/{photo.name}" for photo in view.photos],
                "category": kind.replace("_", " "),
                **({"cluster": specimen} if specimen else {}),
                "metadata": _metadata(view),
            }
            return task, row

        for level in self._levels(answer):
            task = f"{kind}_level_{level}{suffix}" if level else f"{kind}_choice{suffix}"
            chance = Random(f"{self._seed} {task} {shown}")
            if wrong := self._distractors(task, view, answer, level, chance):
                options = list(shuffled([answer.option.text, *wrong], chance))
                yield question(task, text, options=options, answer=answer.option.text)
        if answer.spellings:
            right, *others = answer.spellings
            wording = text + " Give its scientific or common name." * (kind == "species")
            yield question(f"{kind}_open{suffix}", wording, answer=right, accepted_answers=others)

    def _levels(self, answer: Answer) -> list[int]:
        """Level 0 takes its distractors from the other labels."""
        if not answer.species:
            return [0]
        return [level for level in LEVELS if (answer.kind, level) != ("genus", GENUS)]

    def _distractors(self, task: str, view: View, answer: Answer, level: int, chance: Random) -> list[str]:
        if self._relatives and answer.species:
            damage = view.labels.get("damage", HEALTHY)
            taken = answer.option.names | {key(damage)}
            genera, host = answer.kind == "genus", damage != HEALTHY
            found = self._relatives.pick(answer.species, taken, level, chance, genera=genera, host=host)
            if not found:
                self.left_out[f"{task}: too few options in {LEVELS[level]}"] += 1
            return found or []
        if answer.kind == "is_weed":
            return from_labels(answer.option, [_YES_AND_NO], 1, chance)
        pools = self._pools[_TASKS.get(answer.kind, answer.kind)]
        found = from_labels(answer.option, [pools[answer.crop], pools[None]], self._wanted, chance)
        if not found:
            self.left_out[f"{task}: no other label to offer"] += 1
        elif len(found) < self._wanted:
            self.short_of_options[task] += 1
        return found


def _pools(answers: Iterable[Answer]) -> dict[str, dict[str | None, list[Option]]]:
    """The options of each kind, by crop, and under None for all crops."""
    found: dict[tuple[str, str | None], dict[str, frozenset[str]]] = defaultdict(dict)
    for answer in (answer for answer in answers if not answer.is_code):
        kind = "common_name" if answer.kind == "crop" else answer.kind
        for crop in (answer.crop, None):
            names = found[kind, crop]
            names[answer.option.text] = names.get(answer.option.text, frozenset()) | answer.option.names
    pools: dict[str, dict[str | None, list[Option]]] = defaultdict(dict)
    for (kind, crop), names in found.items():
        pools[kind][crop] = [Option(text, names[text]) for text in sorted(names)]
    return pools


def _wording(answer: Answer, photos: int) -> str | None:
    for wording in (_WORDING[answer.kind], _PLAIN_WORDING):
        text = wording.format("this photo" if photos == 1 else "these photos of one specimen")
        if f" {' '.join(words(answer.option.text))} " not in f" {' '.join(words(text))} ":
            return text
    return None


def _metadata(view: View) -> dict[str, object]:
    if len(view.photos) == 1:
        return dict(view.photos[0].metadata)
    credits = [photo.metadata for photo in view.photos]
    licences = sorted({str(credit["licence"]) for credit in credits if "licence" in credit})
    shared = {name: cell for name, cell in credits[0].items() if all(c.get(name) == cell for c in credits)}
    return {**shared, **({"licence": "; ".join(licences)} if licences else {}), "photos": credits}
