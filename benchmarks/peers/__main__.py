"""Measure cabbage beside its last release, Inspect AI and a bare SDK loop.

Run it from the repository's root, on Linux.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers import size, speed, table, verdicts
from benchmarks.peers.bench import Bench
from benchmarks.peers.contestants import CONTESTANTS
from benchmarks.peers.processes import InvalidRunError, adopt_orphans

ROWS = {
    "text": speed.text,
    "photos": speed.photos,
    "shared": speed.shared,
    "slow": speed.slow,
    "verdicts": verdicts.verdicts,
    "one": speed.one,
    "growth": size.growth,
    "resume": size.resume,
    "killed": size.killed,
    "full": size.full,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all but full)")
    parser.add_argument("--scale", type=float, default=1, help="a share of each size, for a smoke run")
    parser.add_argument(
        "--only", action="append", choices=CONTESTANTS, help="leave out the peers not named; can be repeated"
    )
    parser.add_argument("--rounds", type=int, default=3, help="each race gives its median (default: 3)")
    parser.add_argument(
        "--once", action="append", choices=CONTESTANTS, default=[], help="run a slow peer in one round only"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, after each row")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"no row is called {unknown[0]}; choose from {', '.join(ROWS)}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"there is no folder {arguments.json.parent} for --json")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    adopt_orphans()
    is_smoke = arguments.scale != 1
    names = ["cabbage", *(arguments.only or CONTESTANTS)]
    rounds = "".join([str(arguments.rounds), *(f", and 1 for {name}" for name in arguments.once)])
    saved = {"scale": arguments.scale, "setting": table.setting() | {"Rounds of a race": rounds}, "rows": {}}
    if is_smoke:
        print(f"**A smoke run at {arguments.scale:g} of each size. This is not the real workload.**\n")
    print(*(f"- {name}: {value}" for name, value in saved["setting"].items()), sep="\n")
    print(f"\n{table.heading(table.TARGET_COLUMNS)}")
    details = [table.heading(table.TRIAL_COLUMNS)]
    for row in arguments.rows or [row for row in ROWS if row != "full"]:
        result = saved["rows"][row] = {"targets": [], "invalid": None}
        with TemporaryDirectory(prefix="cabbage-bench-") as folder:
            bench = Bench(Path(folder), arguments.scale, names, arguments.rounds, arguments.once)
            try:
                for target in ROWS[row](bench):
                    print(table.target_line(target, is_smoke))
                    result["targets"].append(asdict(target))
            except InvalidRunError as error:
                print(f"| {row} | | | | **invalid** |")
                print(f"{row} is invalid. {error}", file=sys.stderr)
                result["invalid"] = str(error)
        result["runs"] = [{"run": label, **asdict(trial)} for label, trial in bench.trials]
        details += [table.trial_line(row, label, trial) for label, trial in bench.trials]
        if arguments.json:
            arguments.json.write_text(json.dumps(saved, indent=2) + "\n")
    print("", *details, sep="\n")
    return any(result["invalid"] for result in saved["rows"].values())


if __name__ == "__main__":
    sys.exit(main())
