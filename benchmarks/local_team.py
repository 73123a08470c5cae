"""The whole team, and its backbone alone, with a tiny local model on questions of two and three photos.

Usage: python benchmarks/local_team.py DATA [QUESTIONS] [local/MODEL]

DATA holds photos/labels.csv and retrieval/corpus.jsonl. Each question shows photos of one public label, and
offers the same crop's other labels. The run goes into CABBAGE_HOME, whose index is replaced.
"""

import csv
import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

# Left to itself, a tiny Retriever never searches. The low limits only save time.
SETTINGS = """extra = { max_chars = 80, max_items = 2 }
[agents]
must_search = true
limits = { searches = 1, exchanges = 1, drafts = 2 }
"""


def questions(photos: Path, count: int) -> Iterator[dict[str, object]]:
    by_crop: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    with (photos / "labels.csv").open() as labels:
        for row in csv.DictReader(labels):
            by_crop[row["crop"]][row["condition"]].append(str(photos / row["file"]))
    chance = random.Random(0)
    classes = [(crop, condition) for crop, own in by_crop.items() if len(own) >= 4 for condition in own]
    for number, (crop, condition) in enumerate(chance.sample(classes, count)):
        others = [other for other in by_crop[crop] if other != condition]
        yield {
            "question": f"These photos of {crop} all show the same condition. Which is it?",
            "options": sorted([condition, *chance.sample(others, 3)]),
            "answer": condition,
            "images": chance.sample(by_crop[crop][condition], 3 if number % 4 == 3 else 2),
        }


def cabbage(*words: str | Path) -> str:
    command = [sys.executable, "-m", "cabbage", *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def main(data: Path, count: int = 10, model: str = "local/HuggingFaceTB/SmolVLM-256M-Instruct") -> None:
    cabbage("index", data / "retrieval/corpus.jsonl", "--replace")
    with TemporaryDirectory() as scratch:
        quiz, config = Path(scratch, "photos.jsonl"), Path(scratch, "short.toml")
        quiz.write_text("".join(json.dumps(row) + "\n" for row in questions(data / "photos", count)))
        config.write_text(f'[model."{model}"]\n{SETTINGS}')
        models = ("--model", model, "--model", f"agents/{model}")
        print(cabbage("run", quiz, *models, "--offline", "--config", config))
    teams = [row["team"] for row in map(json.loads, cabbage("export", "latest").splitlines()) if row["team"]]
    steps = Counter(step["role"] for team in teams for step in team["steps"])
    for role, total in steps.items():
        present = sum(any(step["role"] == role for step in team["steps"]) for team in teams)
        print(f"{role}: {total} steps, in {present} of {len(teams)} answers")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *map(int, sys.argv[2:3]), *sys.argv[3:4])
