"""The rows about large runs, in which cabbage is alone."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.peers.bench import Bench, Target
from benchmarks.peers.contestants import CONTESTANTS, IN_FLIGHT, Desk, Trial, cabbage, expect
from benchmarks.peers.processes import SERVERS, InvalidRunError, descendants
from benchmarks.peers.workload import Quiz, write_choices
from cabbage.cli.exits import INCOMPLETE

PAPER_ANSWERS = 2_200_000
PHOTO_EVERY = 50
_STOP_SECONDS = 300
_OURS = CONTESTANTS["cabbage"]


def growth(bench: Bench) -> Iterator[Target]:
    bench.warm_up("cabbage")
    few, many = bench.size(20_000), bench.size(200_000)
    start_up, small, large = (
        bench.race(write_choices(bench.folder, count), "cabbage")["cabbage"].usage for count in (1, few, many)
    )
    workload = f"{few:,} answers, then {many:,}"
    before, after = small.seconds / few * 1000, large.seconds / many * 1000
    # Start-up weighs more on the small run, which flatters the ratio.
    net = [(run.seconds - start_up.seconds) / count * 1000 for run, count in ((small, few), (large, many))]
    measured = (
        f"ms an answer: {before:.2f}, then {after:.2f} (less start-up: {net[0]:.2f}, then {net[1]:.2f})"
    )
    yield Target(workload, measured, after / before, "at most 1.2 times", after / before <= 1.2)
    ratio = large.total_mb / small.total_mb
    parts = (f"{run.python_mb:.0f} + {run.servers_mb['nats-server']:.0f}" for run in (small, large))
    measured = f"peak MB of Python + nats-server: {', then '.join(parts)}"
    yield Target(workload, measured, ratio, "at most 1.3 times", ratio <= 1.3)


def resume(bench: Bench) -> Iterator[Target]:
    bench.warm_up("cabbage")
    quiz = write_choices(bench.folder, bench.size(100_000))
    done = quiz.count * 99 // 100
    with bench.desk(quota=done) as desk:
        stopped = bench.record(f"cabbage, {done:,}", desk.run(_OURS.command(quiz), INCOMPLETE)[1])
        out, resumed = desk.run(_OURS.command(quiz))
    bench.record("cabbage, resuming", resumed)
    expect("calls before the quota was used up", stopped.server.calls, done)
    expect("calls on resuming", resumed.server.calls, quiz.count - done)
    _OURS.check_score(quiz, out)
    yield _resumed(f"Resuming {quiz.count:,} answers that are 99% done", resumed, stopped.usage.seconds)


def killed(bench: Bench) -> Iterator[Target]:
    bench.warm_up("cabbage")
    quiz = write_choices(bench.folder, bench.size(100_000))
    with bench.desk() as desk:
        calls, whole = _kill_near_the_end(quiz, desk)
        out, resumed = desk.run(_OURS.command(quiz))
    bench.record("cabbage, resuming", resumed)
    if not 0 <= calls + resumed.server.calls - quiz.count <= IN_FLIGHT:
        raise InvalidRunError(f"{calls:,} calls before the kill and {resumed.server.calls:,} after it")
    _OURS.check_score(quiz, out)
    yield _resumed(f"Resuming {quiz.count:,} answers after a kill at 99%", resumed, whole)


def _kill_near_the_end(quiz: Quiz, desk: Desk) -> tuple[int, float]:
    """Return the calls that the run made, and its seconds."""
    began, calls = time.monotonic(), 0
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(_OURS.command(quiz), cwd=desk.folder, env=desk.env, **quiet) as process:
        while calls < quiz.count * 99 // 100 and process.poll() is None:
            time.sleep(0.02)
            calls += desk.server.take_tally().calls
        process.kill()
    seconds = time.monotonic() - began
    psutil.wait_procs(descendants(desk.server.pid), timeout=_STOP_SECONDS)
    return calls + desk.server.take_tally().calls, seconds


def _resumed(workload: str, resumed: Trial, whole: float) -> Target:
    wait = resumed.server.first_call - resumed.usage.began
    if not resumed.server.calls:
        return Target(workload, "no call was left to make")
    measured = f"{wait:.1f} s to the first new call; the 99% took {whole:.0f} s"
    return Target(workload, measured, wait / whole, "at most 0.05", wait / whole <= 0.05)


def full(bench: Bench) -> Iterator[Target]:
    quiz = write_choices(bench.folder, bench.size(500_000), PHOTO_EVERY)
    with bench.desk() as desk:
        try:
            desk.run(cabbage("up"))
            yield from _on_postgres_and_minio(bench, quiz, desk)
        finally:
            desk.run(cabbage("down"))


def _on_postgres_and_minio(bench: Bench, quiz: Quiz, desk: Desk) -> Iterator[Target]:
    empty = _disk(desk)
    run = bench.record(f"cabbage, {quiz.count:,}", _OURS.answer(quiz, desk)).usage
    servers = ", ".join(f"{name} {mb:,.0f}" for name, mb in run.servers_mb.items())
    yield Target(
        f"{quiz.count:,} answers on Postgres and MinIO, {quiz.photos:,} with a photo",
        f"{run.seconds:,.0f} s, {run.cpu:,.0f} s of CPU; MB: Python {run.python_mb:,.0f}, {servers}",
        None,
        "completes",
        True,
    )
    disk = {name: size - empty[name] for name, size in _disk(desk).items()}
    if disk["MinIO"] < quiz.photos * 10_000:
        raise InvalidRunError(f"MinIO holds only {disk['MinIO']:,} bytes of {quiz.photos:,} photos")
    each = ", ".join(f"{name} {size / quiz.count:,.0f}" for name, size in disk.items())
    yield Target("Its disk", f"bytes an answer: {each}")

    _stop_servers()
    up = bench.record("cabbage up, again", desk.run(cabbage("up"))[1]).usage
    report = bench.record("cabbage report", _read(quiz, desk, "report")[1]).usage
    yield Target("Its restart", f"{up.seconds:.1f} s for the servers, {report.seconds:.1f} s for a report")

    out, replay = _read(quiz, desk, "replay")
    bench.record("cabbage replay", replay)
    events = json.loads(out)["replayed"]["events"]
    yield Target("Its replay", f"{replay.usage.seconds:,.0f} s for {events:,} events")

    times = PAPER_ANSWERS / quiz.count
    yield Target(
        f"{PAPER_ANSWERS:,} answers: **extrapolated** in proportion, not measured",
        f"{run.seconds * times / 60:,.0f} min, {sum(disk.values()) * times / 1e9:.1f} GB of disk, "
        f"{replay.usage.seconds * times / 60:,.0f} min to replay",
    )


def _read(quiz: Quiz, desk: Desk, command: str) -> tuple[str, Trial]:
    out, trial = desk.run(cabbage(f"{command} latest --json"))
    expect(f"calls during {command}", trial.server.calls, 0)
    _OURS.check_score(quiz, out)
    return out, trial


def _servers() -> dict[str, psutil.Process]:
    """Those that `cabbage up` left running, which we have adopted."""
    alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    servers = {child.name(): child for child in alive if child.name() in SERVERS}
    expect("servers running", len(servers), len(SERVERS))
    return servers


def _stop_servers() -> None:
    """As a reboot would. `cabbage down` does more: it moves the photos, and may drop the database."""
    servers = _servers().values()
    for server in servers:
        server.terminate()
    expect("servers that did not stop", len(psutil.wait_procs(servers, _STOP_SECONDS)[1]), 0)


def _disk(desk: Desk) -> dict[str, int]:
    """Without Postgres's write-ahead log, which is recycled and so does not grow with the answers."""
    home = desk.folder / "home"
    # Postgres works in its data folder, which is outside the home for root.
    tables = Path(_servers()["postgres"].cwd(), "base")
    folders = {"log": home / "jetstream", "Postgres": tables, "MinIO": home / "minio"}
    return {name: _bytes_used(folder) for name, folder in folders.items()}


def _bytes_used(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # The servers are running.
            total += path.lstat().st_blocks * 512
    return total
