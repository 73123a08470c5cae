"""Made-up data sets in the layouts of CABBAGE and AgMMU. Question n's right answer is `right n`."""

import io
import json
import random
import tarfile
from collections import Counter
from pathlib import Path

import yaml
from PIL import Image

SPLITS = {
    "agricultural_scientific_knowledge": ("agriexam", "cca_ceu", "embrapa"),
    "agronomic_visual_cognition": ("bppq", "eppo", "plantnet"),
    "agricultural_procedural_reasoning": (
        "wikihow_arrange",
        "wikihow_missing",
        "wikihow_next",
        "wikihow_all",
    ),
}
AGMMU_TYPES = (
    "disease/issue identification",
    "insect/pest",
    "species",
    "management instructions",
    "symptom/visual description",
)
_LEVELS = ("diff_1", "diff_2", "diff_3", "diff_4", "diff_5")
_IN_TWO_SHARDS = ("agriexam", "eppo")


def write_cabbage(folder, rows_per_split=6):
    """Returns the number of questions by task. The numbers n run on from one split to the next."""
    import datasets

    folder, planted, first = Path(folder), Counter(), 0
    card = {"dataset_info": [], "configs": []}
    for subset, splits in SPLITS.items():
        features, sizes = _features(visual="eppo" in splits), []
        (folder / subset).mkdir(parents=True, exist_ok=True)
        for split in splits:
            rows = [_row(split, first + index, index) for index in range(rows_per_split)]
            first += rows_per_split
            planted.update(task for row in rows for task in _tasks(split, row))
            table = datasets.Dataset.from_list(rows, features=features)
            shards = min(2, len(rows)) if split in _IN_TWO_SHARDS else 1
            for shard in range(shards):
                path = folder / subset / f"{split}-{shard:05}-of-{shards:05}.parquet"
                table.shard(shards, shard).to_parquet(path)
            sizes.append({"name": split, "num_bytes": table.data.nbytes, "num_examples": len(rows)})
        card["dataset_info"].append(
            {
                "config_name": subset,
                "features": features._to_yaml_list(),
                "splits": sizes,
                "download_size": sum(path.stat().st_size for path in (folder / subset).iterdir()),
                "dataset_size": sum(size["num_bytes"] for size in sizes),
            }
        )
        files = [{"split": split, "path": f"{subset}/{split}-*"} for split in splits]
        card["configs"].append({"config_name": subset, "data_files": files})
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump(card, sort_keys=False)}---\n")
    return dict(planted)


def _features(visual):
    import datasets

    text = datasets.Value("string")
    texts = datasets.List(text)
    return datasets.Features(
        {
            "id": text,
            "question": text,
            **({"images": datasets.List(datasets.Image())} if visual else {}),
            "options": dict.fromkeys(("default", *_LEVELS), texts),
            "answer": text,
            "accepted_answers": texts,
            "category": text,
            "task_type": text,
            "question_type": texts,
            "metadata": text,
        }
    )


def _row(split, n, index):
    options = dict.fromkeys(("default", *_LEVELS))
    metadata = {"license": "CC BY 4.0", "source": f"https://example.org/{split}/{n}", "author": None}
    accepted, images = [f"right {n}"], 0
    if split in ("agriexam", "cca_ceu"):
        options["default"] = _options(n)
    elif split == "embrapa" and index % 2 == 0:
        metadata |= {"crop": "cassava", "topic": "soil care"}
    elif split == "bppq":
        options["default"], images = _options(n, count=5 - index % 3), 1
    elif split == "eppo":
        # The first row has every level, the next one fewer, and the sixth none.
        options |= {level: _options(n, ending=f" at {level}") for level in _LEVELS[: 5 - index % 6]}
        images = 1
    elif split == "plantnet":
        accepted += [f"also right {n}", f"Planta recta {n}"]
        images = 5 if index % 2 else 1
    elif split in ("wikihow_arrange", "wikihow_missing", "wikihow_next"):
        options[_LEVELS[index % 5]] = _options(n)
    pictures = [{"bytes": _picture(f"{n}-{k}", "JPEG"), "path": f"{n}-{k}.jpg"} for k in range(images)]
    return {
        "id": f"{split}_{index + 1}",
        "question": f"What does {split} ask as number {n}?",
        **({"images": pictures} if pictures else {}),
        "options": options,
        "answer": f"right {n}",
        "accepted_answers": accepted,
        "category": ("Soils", "Pests")[index % 2],
        "task_type": f"{split.removeprefix('wikihow_')}_step" if "wikihow" in split else split,
        "question_type": ["multiple_choice" if any(options.values()) else "open_ended"],
        "metadata": repr(metadata),
    }


def _tasks(split, row):
    if split == "eppo":
        return [*(f"eppo_{level}" for level in _LEVELS if row["options"][level]), "eppo_open"]
    if split == "plantnet":
        return ["plantnet_single" if len(row["images"]) == 1 else "plantnet_multi"]
    return [split, f"{split}_open"] if split in ("wikihow_missing", "wikihow_next") else [split]


def _options(n, count=4, ending=""):
    others = [f"{word} {n}{ending}" for word in ("wrong", "worse", "worst", "bad")[: count - 1]]
    return [*others[: n % count], f"right {n}", *others[n % count :]]


def _picture(seed, kind):
    image = Image.frombytes("RGB", (32, 24), random.Random(seed).randbytes(32 * 24 * 3))
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def write_agmmu(folder, nested):
    """Returns the number of questions by task. Row n has the id 1000 + n, and n + 1 images."""
    folder, rows = Path(folder), []
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / "images.tar.gz", "w:gz") as archive:
        for n in range(10):
            faq = 1000 + n
            if nested:
                names = [f"images/{faq}-{k}.jpg" for k in range(1, n + 2)]
            else:
                start = 2 if n == 2 else 1
                names = [f"copied_images/{faq}/{faq}_{k}.png" for k in range(start, start + n + 1)]
            for name in names:
                data = _picture(name, "JPEG" if nested else "PNG")
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            rows.append(_nested_row(n, faq) if nested else _flat_row(n, faq, names))
    (folder / "agmmu_e_filtered_hf1.json").write_text(json.dumps(rows, indent=1))
    decoy = [{"faq-id": 9999, "question": "DECOY, for fine-tuning", "answer": "DECOY", "images": []}]
    (folder / "agmmu_ft_hf1.json").write_text(json.dumps(decoy))
    return {"agmmu": len(rows)}


def _asked(n):
    return {"question": f"What is seen in case number {n}?", "options": _options(n), "answer": f"right {n}"}


def _flat_row(n, faq, names):
    return {
        "faq-id": faq,
        **_asked(n),
        "qtype": AGMMU_TYPES[n % 5],
        "images": [name.replace("copied_images/", "./images/") for name in names],
        **({"letter": f"{'ABCD'[n % 4]}."} if n % 2 else {}),
    }


def _nested_row(n, faq):
    created = f"2022-07-{n + 10} 13:44:10"
    background = (
        "The following question has this background information:\n"
        f"background info: Bed {n} drains poorly.\nlocation: Stearns County,Minnesota\ntime: {created}\n"
    )
    return {
        "faq-id": faq,
        "qtype": AGMMU_TYPES[n % 5],
        "agmmu_question": {**_asked(n), "question_background": background, "letter": f"{'ABCD'[n % 4]}."},
        "n_attachments": n + 1,
        "state": "Minnesota",
        "county": "Stearns County",
        "created": created,
        "question": "SECRET words of the grower",
        "answer": "SECRET reply of the expert",
        "qa_information": {AGMMU_TYPES[n % 5]: "SECRET finding", "symptom description": ["SECRET sign"]},
    }
