"""How throughput grows with runners, how soon a new one helps, and how closely shared rate limits hold.

Usage: python -m benchmarks.scaling

Run it from the repository's root. Every figure is taken at the model, which is a slow local stand-in.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.faults.site import PATIENCE, Site
from tests.support.lab import eventually
from tests.support.model_server import Call, ModelServer, Says
from tests.support.planted import always_right, choice_rows, number

SLOTS, LATENCY = 4, 0.5
SPAN_SECONDS = 20
REQUESTS_PER_MINUTE, TOKENS_PER_MINUTE = 600, 300_000


class Bench:
    def __init__(self, site: Site, server: ModelServer) -> None:
        self.site, self.runners = site, 0
        self.calls: list[tuple[float, str, int]] = []  # when, whose key, how many tokens
        server.respond = self._respond

    def add_runner(self) -> float:
        """Seconds from starting its process to its first call."""
        self.runners += 1
        key, began = f"runner-key-{self.runners}", time.monotonic()
        self.site.command(f"worker runner --model openai/m --concurrency {SLOTS}", OPENAI_API_KEY=key)
        first = eventually(lambda: next((at for at, who, _ in self.calls if who == key), None), PATIENCE)
        return float(first - began)

    def rates(self) -> tuple[float, float]:
        """Calls and tokens a minute, from now on."""
        began = time.monotonic()
        time.sleep(SPAN_SECONDS)
        tokens = [tokens for at, _, tokens in self.calls if began <= at < began + SPAN_SECONDS]
        return len(tokens) * 60 / SPAN_SECONDS, sum(tokens) * 60 / SPAN_SECONDS

    def _respond(self, call: Call) -> Says:
        # Lengths vary, so that no estimate of a call's tokens is right.
        spent = 200 + number(call) * 37 % 401
        self.calls.append((time.monotonic(), call.headers["Authorization"].split()[-1], spent + 100))
        return Says(always_right(call), delay=LATENCY, input_tokens=spent, output_tokens=100)


@contextmanager
def live_run(flags: str = "") -> Iterator[Bench]:
    with (
        TemporaryDirectory() as folder,
        ModelServer() as server,
        Site(Path(folder), server.env, stores=False) as site,
    ):
        Path(folder, "quiz.jsonl").write_text("".join(json.dumps(row) + "\n" for row in choice_rows(3000)))
        site.add_worker("ingest judge report")
        site.until_ready()
        watcher = site.command(f"run quiz.jsonl --model openai/m --remote {flags}")
        eventually(lambda: watcher.says("Run r-"), PATIENCE)
        yield Bench(site, server)


def main() -> None:
    with live_run() as bench:
        bench.add_runner()
        alone, _ = bench.rates()
        joins = [bench.add_runner() for _ in range(3)]
        together, _ = bench.rates()
    print(
        f"Calls a minute: {alone:.0f} with one runner, {together:.0f} with four, {together / alone:.2f} times"
    )
    print(
        f"Seconds to an added runner's first call: {', '.join(f'{join:.1f}' for join in joins)}", flush=True
    )
    for place, (unit, limit) in enumerate((("requests", REQUESTS_PER_MINUTE), ("tokens", TOKENS_PER_MINUTE))):
        with live_run(f"--{unit}-per-minute {limit}") as bench:
            for _ in range(3):
                bench.add_runner()
            reached = bench.rates()[place]
        print(f"Three runners under {limit:,} {unit} a minute: {reached:,.0f}, {reached / limit - 1:+.1%}")


if __name__ == "__main__":
    main()
