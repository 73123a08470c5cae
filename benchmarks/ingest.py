"""Time and memory of ingesting a made-up data set of CABBAGE's size from a loopback Hub.

Usage: python -m benchmarks.ingest [SHARE]

SHARE (default 1) scales the 74,000 rows and 47,000 photos. The full size needs about 20 GB of disk.
Each step is the whole `cabbage run cabbage --remote` process, stopped once the run is in the log.
"""

import io
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pyarrow as arrow
from PIL import Image
from pyarrow import parquet

from tests.support.benchmark_data import SPLITS
from tests.support.hub_server import HubServer

ROWS = {
    **{"agriexam": 4_500, "cca_ceu": 800, "embrapa": 20_200, "bppq": 400, "eppo": 26_000, "plantnet": 20_000},
    **{"wikihow_arrange": 500, "wikihow_missing": 500, "wikihow_next": 500, "wikihow_all": 600},
}
EPPO_PHOTOS_PER_ROW = 14 / 26
PLANTNET_ROWS_WITH_FIVE = 1 / 6
LEVELS = ("default", "diff_1", "diff_2", "diff_3", "diff_4", "diff_5")
# The Hub's row groups reach about 100 MB, and its shards 500.
GROUP_BYTES, GROUPS_PER_SHARD = 100e6, 5
TEXTS = arrow.list_(arrow.string())
SCHEMA = arrow.schema(
    [
        *((name, arrow.string()) for name in ("id", "question", "answer", "category", "metadata")),
        ("options", arrow.struct([(level, TEXTS) for level in LEVELS])),
        ("accepted_answers", TEXTS),
        ("images", arrow.list_(arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())]))),
    ]
)
COMMAND = "run cabbage --model openai/m --judge openai/j --remote"


class Photos:
    """Distinct JPEGs of 640x480. One in ten is 1600x1200, and so must be scaled."""

    def __init__(self) -> None:
        noise = Image.frombytes("RGB", (140, 105), random.Random(0).randbytes(140 * 105 * 3))
        self._small, self._large = noise.resize((640, 480)), noise.resize((1600, 1200))
        self.made = 0

    def new(self) -> dict[str, object]:
        self.made += 1
        picture = (self._small if self.made % 10 else self._large).copy()
        picture.paste(Image.frombytes("RGB", (32, 32), random.Random(self.made).randbytes(32 * 32 * 3)))
        picture.save(encoded := io.BytesIO(), "JPEG", quality=50)
        return {"bytes": encoded.getvalue(), "path": f"{self.made}.jpg"}


def rows_of(split: str, photos: Photos) -> Iterator[dict[str, object]]:
    images: list[dict[str, object]] = []
    for n in count():
        if split == "plantnet":
            images = [photos.new() for _ in range(5 if begins_a_share(n, PLANTNET_ROWS_WITH_FIVE) else 1)]
        elif split == "bppq" or (split == "eppo" and begins_a_share(n, EPPO_PHOTOS_PER_ROW)):
            images = [photos.new()]
        is_open = split in ("embrapa", "plantnet", "wikihow_all")
        answer = f"Answer {n}." + " Some words of an expert." * 15 * (split == "embrapa")
        levels = () if is_open else LEVELS[1:] if split == "eppo" else LEVELS[:1]
        yield {
            "id": f"{split}_{n}",
            "question": f"What does a grower need to know about case {n} of {split}, and why is that so?",
            "answer": answer,
            "category": f"Topic {n % 14}",
            "metadata": repr({"license": "CC BY 4.0", "source": f"https://example.org/{split}/{n}"}),
            "options": {level: [answer, *(f"Other {k} at {level}" for k in range(3))] for level in levels},
            "accepted_answers": [answer],
            "images": images,
        }


def begins_a_share(n: int, share: float) -> bool:
    return n == 0 or int(n * share) > int((n - 1) * share)


def row_groups(rows: Iterator[dict[str, object]]) -> Iterator[arrow.Table]:
    tables: list[arrow.Table] = []
    while batch := list(islice(rows, 50)):
        tables.append(arrow.Table.from_pylist(batch, SCHEMA))
        if sum(table.nbytes for table in tables) > GROUP_BYTES:
            yield arrow.concat_tables(tables)
            tables = []
    if tables:
        yield arrow.concat_tables(tables)


def write_data_set(folder: Path, share: float) -> str:
    photos, card, total = Photos(), ["---", "configs:"], 0
    for subset, splits in SPLITS.items():
        (folder / subset).mkdir(parents=True)
        card += [f"- config_name: {subset}", "  data_files:"]
        for split in splits:
            card += [f"  - split: {split}", f"    path: {subset}/{split}-*"]
            total += (size := max(2, round(ROWS[split] * share)))
            groups = row_groups(islice(rows_of(split, photos), size))
            for shard, first in enumerate(groups):
                with parquet.ParquetWriter(folder / subset / f"{split}-{shard:05}.parquet", SCHEMA) as writer:
                    writer.write_table(first)
                    for group in islice(groups, GROUPS_PER_SHARD - 1):
                        writer.write_table(group)
    (folder / "README.md").write_text("\n".join([*card, "---", ""]))
    size_on_disk = sum(file.stat().st_size for file in folder.rglob("*.parquet"))
    return f"{total:,} rows, {photos.made:,} photos, {size_on_disk / 1e9:.1f} GB of Parquet"


@dataclass
class Step:
    seconds: float
    cpu_seconds: float
    megabytes: float
    progress_lines: int
    last_line: str

    def __str__(self) -> str:
        figures = f"{self.seconds:.0f} s, {self.cpu_seconds:.0f} s of CPU, peak {self.megabytes:.0f} MB"
        return f"{figures}, {self.progress_lines} lines of progress; {self.last_line}"


def ingest(env: dict[str, str], kill_at_share: float = 2) -> Step:
    start, lines = time.monotonic(), 0
    command = [sys.executable, "-m", "cabbage", *COMMAND.split()]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            lines += line.startswith(("Reading", "Preparing"))
            done = re.match(r"Preparing images: (\d+)/(\d+)", line.replace(",", ""))
            if line.startswith("Run r-") or (done and int(done[1]) >= kill_at_share * int(done[2])):
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                cpu = sum(psutil.Process(process.pid).cpu_times()[:2])
                process.kill()
                return Step(time.monotonic() - start, cpu, int(peak[1]) * 1024 / 1e6, lines, line.strip())
    raise SystemExit(f"The command ended early: {line}")


def main(share: float) -> None:
    with TemporaryDirectory(prefix="cabbage-benchmark-") as scratch, HubServer(Path(scratch, "hub")) as hub:
        print(write_data_set(hub.root / "boilnserve/cabbage", share), flush=True)

        def in_home(name: str) -> dict[str, str]:
            own = {name: value for name, value in os.environ.items() if not name.startswith("CABBAGE_")}
            return own | hub.env | {"HF_HUB_CACHE": f"{scratch}/cache", "CABBAGE_HOME": f"{scratch}/{name}"}

        print(f"whole:   {(whole := ingest(in_home('first')))}", flush=True)
        print(f"killed:  {ingest(in_home('second'), kill_at_share=0.9)}", flush=True)
        print(f"resumed: {(resumed := ingest(in_home('second')))}", flush=True)
    if whole.last_line != resumed.last_line:
        raise SystemExit("The resumed run is not the undisturbed one.")
    print(f"Resuming took {resumed.cpu_seconds / whole.cpu_seconds:.0%} of the CPU time of the whole.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)
