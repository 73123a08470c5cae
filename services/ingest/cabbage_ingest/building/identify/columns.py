"""Which column holds which label. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from cabbage_infra.errors import InputError
from cabbage_ingest.building.identify.names import key, looks_latin, words
from cabbage_ingest.building.identify.tables import columns_for, spellings
from cabbage_ingest.cells import quoted

USUAL = spellings(
    file="file, file name, file path, image, image path, image file, image name, image file name, images, "
    "photo, photo path, photo file, photos, img, img path, picture, path, image id",
    species="species, species name, scientific name, latin name, botanical name, binomial, taxon",
    genus="genus",
    crop="crop, crop name, crop type, common name, plant, plant name, host, host plant, vernacular name",
    damage="condition, disease, disease name, damage, damage type, pest, pest name, diagnosis, disorder",
    weed="weed, weed name, weed species, is weed",
    stage="growth stage, stage, phenology, phenological stage, development stage, bbch",
    organ="organ, plant part, part, plant organ",
    specimen="specimen, specimen id, plant id, plant no, plant number, individual, individual id, "
    "observation id, tree id",
    licence="licence, license",
    label="label, class, class name, category, folder",
)
FIELDS = [field for field in USUAL if field != "label"]
LABELS = ("species", "genus", "crop", "damage", "weed", "stage")
CROP_AND_DAMAGE = "___"

Columns = dict[str, list[str]]


def mapping_of(pairs: Sequence[str]) -> dict[str, str]:
    """`--map` pairs by field, which may go by any of its usual column names."""
    mapping: dict[str, str] = {}
    for pair in pairs:
        name, _, column = pair.partition("=")
        field = next((field for field in FIELDS if key(name) in USUAL[field]), None)
        if not (field and column.strip()):
            raise InputError(f"--map {pair}: write FIELD=COLUMN, where FIELD is one of {', '.join(FIELDS)}.")
        if mapping.setdefault(field, column) != column:
            raise InputError(f"--map names two columns for {field}. Keep one.")
    return mapping


def is_header(cells: Sequence[str], mapping: Mapping[str, str]) -> bool:
    wanted = {*map(key, mapping.values()), *(name for names in USUAL.values() for name in names)}
    return sum(map(bool, cells)) > 1 and not wanted.isdisjoint(map(key, cells))


def choose(source: str, values: Mapping[str, Collection[str]], mapping: Mapping[str, str]) -> Columns:
    """The columns of each field, given each column's different values. Only damage may have several."""
    listing = f"Its columns are {', '.join(map(quoted, values))}."
    columns: Columns = {}
    for field, wanted in mapping.items():
        if not (found := [column for column in values if key(column) == key(wanted)]):
            raise InputError(f"{source} has no column {quoted(wanted)}. {listing} Mend --map {field}.")
        columns[field] = [wanted] if wanted in found else found[:1]
    free = [column for column in values if values[column] and [column] not in columns.values()]
    for field in FIELDS:
        if field not in columns and (found := columns_for(field, free, USUAL)):
            columns[field] = found if field == "damage" else found[:1]

    if "species" not in mapping and key((species := columns.get("species", [""]))[0]) == "species":
        names = values[species[0]]
        if columns.keys().isdisjoint(("genus", "crop")) and not _mostly_latin(names):
            columns["crop"] = columns.pop("species")
    for label in columns_for("label", free, USUAL)[:1]:
        # Beside a crop or species, a `class` or `category` could be anything.
        field = _meaning(values[label])
        if field not in columns and (field in ("damage", "label") or columns.keys().isdisjoint(LABELS)):
            columns[field] = [label]

    for column in columns.get("weed", ()):
        if any(name.isdecimal() and name not in ("0", "1") for name in values[column]):
            raise InputError(f"{source} has class numbers in {quoted(column)}. Write names, or yes and no.")
    if "file" not in columns:
        raise InputError(f"{source} has no column of photos. {listing} Name it with --map file=COLUMN.")
    if columns.keys().isdisjoint((*LABELS, "label")):
        raise InputError(
            f"{source} has no column of labels. {listing} "
            f"Name one with --map FIELD=COLUMN, where FIELD is one of {', '.join(LABELS)}."
        )
    return columns


def _meaning(classes: Collection[str]) -> str:
    if any(CROP_AND_DAMAGE in name for name in classes):
        return "label"
    if any("healthy" in words(name) for name in classes):
        return "damage"
    return "species" if _mostly_latin(classes) else "crop"


def _mostly_latin(names: Collection[str]) -> bool:
    return 2 * sum(looks_latin(name.replace("_", " ")) for name in names) >= len(names)
