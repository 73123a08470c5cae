"""The contestants, and the checks that each run must pass before its time counts."""

import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import replies
from benchmarks.peers.installs import inspect_python, released_cabbage
from benchmarks.peers.processes import InvalidRunError, Usage, measure
from benchmarks.peers.server import Server, Tally
from benchmarks.peers.workload import Quiz

IN_FLIGHT = 256
CABBAGE = Path(sys.executable).with_name("cabbage")
HERE = Path(__file__).parent
# No key, proxy or server of the user's reaches a contestant.
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "XDG_CACHE_HOME", "LD_LIBRARY_PATH")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Trial:
    usage: Usage
    server: Tally


@dataclass(frozen=True)
class Desk:
    """A folder for all that a contestant writes, and the model that it calls."""

    folder: Path
    server: Server

    @property
    def env(self) -> dict[str, str]:
        return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "OPENAI_BASE_URL": self.server.url,
            "OPENAI_API_KEY": "stand-in-key",
            "CABBAGE_HOME": str(self.folder / "home"),
            "XDG_DATA_HOME": str(self.folder / "data"),
        }

    def run(self, command: Command, status: int = 0) -> tuple[str, Trial]:
        self.server.take_tally()
        out, usage = measure(command, self.folder, self.env, self.server.pid, status)
        return out, Trial(usage, self.server.take_tally())


@dataclass(frozen=True)
class Contestant:
    command: Callable[[Quiz], Command]
    result: Callable[[str], dict] = json.loads
    """From its output, how many answers were `scored`, and their `mean`."""

    def answer(self, quiz: Quiz, desk: Desk) -> Trial:
        out, trial = desk.run(self.command(quiz))
        expect("calls at the server", trial.server.calls, quiz.count)
        expect("distinct questions at the server", trial.server.questions, quiz.count)
        expect("photos at the server", trial.server.photos, quiz.photos)
        self.check_score(quiz, out)
        return trial

    def check_score(self, quiz: Quiz, out: str) -> None:
        result = self.result(out)
        expect("answers scored", result["scored"], quiz.count)
        expect("accuracy", result["mean"], replies.accuracy(quiz.count))


def expect(what: str, found: float | None, planted: float) -> None:
    if found is None or not math.isclose(found, planted, rel_tol=0, abs_tol=1e-7):
        raise InvalidRunError(f"{what}: {found}, where {planted} is right")


def cabbage(line: str, *paths: Path) -> Command:
    return [CABBAGE, *line.split(), *paths]


def _cabbage_at(program: Callable[[], Path]) -> Contestant:
    return Contestant(
        lambda quiz: [
            program(),
            *f"run --model openai/m --concurrency {IN_FLIGHT} --json".split(),
            quiz.path,
        ],
        lambda out: json.loads(out)["results"][0],
    )


CONTESTANTS = {
    "cabbage": _cabbage_at(lambda: CABBAGE),
    "release": _cabbage_at(released_cabbage),
    "inspect": Contestant(
        lambda quiz: [inspect_python(), "-P", HERE / "inspect_task.py", quiz.path, str(IN_FLIGHT)]
    ),
    "bare": Contestant(lambda quiz: [sys.executable, "-P", HERE / "bare_loop.py", quiz.path, str(IN_FLIGHT)]),
}
