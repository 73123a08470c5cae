"""The three contestants, and the checks that each run must pass before its time counts."""

import json
import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from benchmarks.peers import replies
from benchmarks.peers.processes import InvalidRunError, Usage, measure
from benchmarks.peers.server import Server, Tally
from benchmarks.peers.workload import Quiz

IN_FLIGHT = 256
INSPECT_PINS = ("inspect-ai==0.3.298", "openai[aiohttp]==3.76.1")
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

    def run(self, command: Command) -> tuple[str, Trial]:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "OPENAI_BASE_URL": self.server.url,
            "OPENAI_API_KEY": "stand-in-key",
            "CABBAGE_HOME": str(self.folder / "home"),
            "XDG_DATA_HOME": str(self.folder / "data"),
        }
        self.server.take_tally()
        out, usage = measure(command, self.folder, env, apart=self.server.pid)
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


def inspect_python() -> Path:
    """Inspect has an environment of its own, made on first use, so that it gets the libraries it asks for."""
    folder = platformdirs.user_cache_path("cabbage-bench") / re.sub(r"[^\w.]+", "-", " ".join(INSPECT_PINS))
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        print(f"Installing Inspect AI into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *INSPECT_PINS], check=True)
        (folder / "installed").touch()
    return python


CONTESTANTS = {
    "cabbage": Contestant(
        lambda quiz: cabbage(f"run --model openai/m --concurrency {IN_FLIGHT} --json", quiz.path),
        lambda out: json.loads(out)["results"][0],
    ),
    "inspect": Contestant(
        lambda quiz: [inspect_python(), "-P", HERE / "inspect_task.py", quiz.path, str(IN_FLIGHT)]
    ),
    "bare": Contestant(lambda quiz: [sys.executable, "-P", HERE / "bare_loop.py", quiz.path, str(IN_FLIGHT)]),
}
