"""How fast `cabbage serve` answers with a million answers stored, on SQLite and on Postgres.

Usage: python -m benchmarks.web [--answers N] [--database sqlite|postgres] [--keep FOLDER]

Run it from the repository's root. The answers are synthetic. Each figure is of a whole HTTP request, on a
new connection to loopback. It fails if the first leaderboard takes a second, or a later page's 95th
percentile is over 300 ms.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from math import ceil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
from sqlalchemy import delete

from benchmarks.web_data import CATEGORIES, MODELS, TASKS, WORDS, fill, spec_of
from cabbage.context import AppContext, inspect
from cabbage_contracts.messages.events import AttemptEnded
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.runs import Attempt, RunSpec
from cabbage_infra.audit import seal
from cabbage_infra.bus.client import now
from cabbage_infra.home import Home
from cabbage_infra.servers.local import down, up
from cabbage_report.results.materialise import keep_up
from cabbage_report.store.database import Database
from cabbage_report.store.runs import list_runs
from cabbage_report.store.tables import leaderboard, materialised, summaries, words
from tests.support.lab import COMMAND

FIRST_SECONDS = 1.0
TARGET_SECONDS = 0.3
REQUESTS = 20


def pages(spec: RunSpec, turn: int, last_page: int = REQUESTS) -> dict[str, str]:
    """Filters differ from turn to turn, so that no page could be remembered."""

    def answers(**query: object) -> str:
        return f"/runs/{spec.run_id}/answers?{urlencode(query)}"

    model, task, category = (each[turn % len(each)] for each in (MODELS, TASKS, CATEGORIES))
    return {
        "leaderboard": "/",
        "leaderboard as JSON": "/api/leaderboard",
        "wrong answers": answers(filter="wrong", page=1 + turn),
        "wrong, by model, task and category": answers(
            filter="wrong", model=model, task=task, category=category
        ),
        "models disagree": answers(filter="disagree", page=1 + turn),
        "rare filter (unusable, 1 in 10,000)": answers(filter="unusable"),
        "search, common words": answers(q=f"{WORDS[turn]} {WORDS[turn + 1]}"),
        "search, rare word": answers(q=WORDS[3000 + turn]),
        "last pages": answers(page=last_page - turn),
    }


def timed(base: str, path: str) -> float:
    began = time.perf_counter()
    with build_opener(ProxyHandler({})).open(base + path, timeout=1800) as response:
        body = response.read().decode()
    took = time.perf_counter() - began
    if not re.search(r"/questions/\d" if "/answers" in path else MODELS[-1], body):
        raise SystemExit(f"{path} came back without results, so its time means nothing.")
    return took


@contextmanager
def served(env: dict[str, str], folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [COMMAND, "serve", "--port", "0"]
    with subprocess.Popen(command, env=env, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (address := server.stdout.readline().strip()):
                raise SystemExit("cabbage serve did not start.")
            yield address.rstrip("/"), psutil.Process(server.pid)
        finally:
            server.terminate()


@contextmanager
def prepared(kind: str, spec: RunSpec, folder: Path) -> Iterator[dict[str, str]]:
    """The environment of a home that has the run's results, and nothing that is computed from them."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("CABBAGE_")}
    env["CABBAGE_HOME"] = str(folder / f"{kind}-{spec.planned_answers}")
    home = Home.from_env(env)
    try:
        url = up(home, env).database_url if kind == "postgres" else home.sqlite_url
        with closing(Database(url)) as database:
            with database.writing() as connection:
                for table in (summaries, words, leaderboard, materialised):
                    connection.execute(delete(table))
                is_filled = bool(list_runs(connection))
            if not is_filled:
                print(f"Filling {kind} with {spec.planned_answers:,} synthetic answers.", file=sys.stderr)
                fill(database, spec)
        yield env
    finally:
        down(home, env)


async def finish(context: AppContext, run: str) -> None:
    """End the run as its scheduler would, and let a reporter do what it does at the end of any run."""
    if await seal.status_of(context.bus, run) != "complete":
        attempt = Attempt(run=run, number=1, pool="shared")
        about = {"id": f"end:{run}", "run": run, "cause": None, "at": now()}
        end = AttemptEnded(**about, attempt=attempt, outcome="complete", seal=digest(run))
        await context.bus.publish(end)
        # Sealing a real run leaves this record of its check. These answers are not in the log.
        claim, marks = await seal._claim_of(context.bus, end), await seal.marks_of(context.bus)
        await seal.remember(context.bus, run, claim, marks, holds=True)
    (ended := asyncio.Event()).set()
    await keep_up(context.bus, context.database, context.log, ended)


def check_ranked(base: str) -> None:
    with build_opener(ProxyHandler({})).open(f"{base}/api/leaderboard") as response:
        if len(json.load(response)["overall"]) != len(MODELS):
            raise SystemExit("The leaderboard does not rank every model, so its time means nothing.")


def last_page_of(base: str, spec: RunSpec) -> int:
    """Count the pages of all answers. A page holds whole questions, as many as the first one links to."""
    with build_opener(ProxyHandler({})).open(f"{base}/runs/{spec.run_id}/answers") as response:
        return ceil(spec.manifest.size / len(set(re.findall(r"/questions/(\d+)", response.read().decode()))))


def cpu_of(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def first(name: str, base: str, path: str, server: psutil.Process) -> float:
    cpu, seconds = cpu_of(server), timed(base, path)
    print(f"  {name:40}{seconds:7.2f} s, with {cpu_of(server) - cpu:.2f} s of the server's CPU", flush=True)
    return seconds


def measure(kind: str, spec: RunSpec, folder: Path) -> bool:
    search = pages(spec, 0)["search, rare word"]
    print(f"\n{kind}, {spec.planned_answers:,} synthetic answers in one run, load {os.getloadavg()[0]:.1f}")
    with prepared(kind, spec, folder) as env:
        began, cpu = time.perf_counter(), time.process_time()
        inspect(env, finish, spec.run_id)
        took, cpu = time.perf_counter() - began, time.process_time() - cpu
        print(f"  {'the reporter, as the run ends':40}{took:7.2f} s, with {cpu:.2f} s of its CPU", flush=True)
        began = time.perf_counter()
        with served(env, folder) as (base, server):
            took, cpu = time.perf_counter() - began, cpu_of(server)
            print(f"  {'serve, until it prints its address':40}{took:7.2f} s, with {cpu:.2f} s of its CPU")
            is_met = first("first leaderboard", base, "/", server) < FIRST_SECONDS
            path = pages(spec, REQUESTS)["wrong answers"]
            is_met &= first("next page, while words are indexed", base, path, server) < TARGET_SECONDS
            first("first search", base, search, server)
            check_ranked(base)
            last_page, cpu = last_page_of(base, spec), cpu_of(server)
            turns = [
                {n: timed(base, path) for n, path in pages(spec, turn, last_page).items()}
                for turn in range(REQUESTS)
            ]
            each = 1000 * (cpu_of(server) - cpu) / (REQUESTS * len(turns[0]))
            print(f"  {'CPU time of a later page':40}{each:7.0f} ms")
            print(f"  {'memory of the server':40}{server.memory_info().rss / 1e6:7.0f} MB")
    print(f"  {f'{REQUESTS} requests each, in ms':40} median    p95    max")
    for name in turns[0]:
        times = sorted(turn[name] for turn in turns)
        p95 = times[round(0.95 * REQUESTS) - 1]
        is_met &= p95 < TARGET_SECONDS
        figures = "".join(f"{1000 * seconds:7.0f}" for seconds in (median(times), p95, times[-1]))
        print(f"  {name:40}{figures}{'  OVER THE TARGET' * (p95 >= TARGET_SECONDS)}", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--answers", type=int, default=1_000_000, help="100,000 or more")
    parser.add_argument("--database", choices=("sqlite", "postgres"), help="default: both")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="fill the databases here, once")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = (arguments.keep or Path(stack.enter_context(TemporaryDirectory()))).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        kinds = [arguments.database] if arguments.database else ["sqlite", "postgres"]
        met = [measure(kind, spec_of(arguments.answers), folder) for kind in kinds]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
