"""The rows in which cabbage is set beside a peer."""

from collections.abc import Iterator, Mapping
from statistics import median

from benchmarks.peers.bench import Bench, Target
from benchmarks.peers.contestants import CONTESTANTS, IN_FLIGHT, cabbage, expect
from benchmarks.peers.workload import Quiz, write_choices

ROUNDS = 5


def text(bench: Bench) -> Iterator[Target]:
    quiz = write_choices(bench.folder, bench.size(10_000))
    yield _against_inspect(bench, quiz, f"text questions, instant replies, {IN_FLIGHT} in flight", times=6)


def photos(bench: Bench) -> Iterator[Target]:
    quiz = write_choices(bench.folder, bench.size(3_000), photo_every=1)
    yield _against_inspect(bench, quiz, "questions with a photo each", times=5)


def slow(bench: Bench) -> Iterator[Target]:
    quiz = write_choices(bench.folder, bench.size(10_000))
    bench.warm_up("cabbage", "bare")
    rates = {
        name: (trial.server.calls - 1) / (trial.server.last_call - trial.server.first_call)
        for name, trial in bench.race(quiz, "cabbage", "bare", delay=0.5).items()
    }
    ratio = _ratio(rates, "bare")
    yield Target(
        f"{quiz.count:,} questions, 500 ms replies, {IN_FLIGHT} in flight",
        f"calls a second, first to last: {_listed(rates, ',.0f')}",
        ratio,
        "at least 0.9 of the bare loop",
        ratio and ratio >= 0.9,
    )


def one(bench: Bench) -> Iterator[Target]:
    quiz = write_choices(bench.folder, 1)
    bench.warm_up(*CONTESTANTS)
    rounds = [bench.race(quiz, *CONTESTANTS) for _ in range(ROUNDS)]
    seconds = {name: median(trials[name].usage.seconds for trials in rounds) for name in rounds[0]}
    ratio = _ratio(seconds, "inspect")
    yield Target(
        f"One question, warm, median of {ROUNDS}",
        f"seconds: {_listed(seconds, '.2f')}",
        ratio,
        "less time than Inspect",
        ratio and ratio < 1,
    )
    with bench.desk() as desk:
        helps = [desk.run(cabbage("--help")) for _ in range(ROUNDS)]
    expect("helps printed", sum(out.startswith("usage: cabbage") for out, _ in helps), ROUNDS)
    taken = median(trial.usage.seconds for _, trial in helps)
    yield Target(f"`cabbage --help`, median of {ROUNDS}", f"{taken:.2f} s", None, "under 0.3 s", taken < 0.3)


def _against_inspect(bench: Bench, quiz: Quiz, workload: str, times: int) -> Target:
    bench.warm_up(*CONTESTANTS)
    rates = {name: quiz.count / trial.usage.seconds for name, trial in bench.race(quiz, *CONTESTANTS).items()}
    ratio = _ratio(rates, "inspect")
    return Target(
        f"{quiz.count:,} {workload}",
        f"answers a second: {_listed(rates, ',.0f')}",
        ratio,
        f"at least {times} times Inspect",
        ratio and ratio >= times,
    )


def _ratio(figures: Mapping[str, float], peer: str) -> float | None:
    return figures["cabbage"] / figures[peer] if {"cabbage", peer} <= figures.keys() else None


def _listed(figures: Mapping[str, float], style: str) -> str:
    return ", ".join(f"{name} {figure:{style}}" for name, figure in figures.items())
