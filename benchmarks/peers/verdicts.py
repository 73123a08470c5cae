"""What a judge's reply costs us, with its hundreds of kilobytes of logprobs."""

import json
import sys
from collections.abc import Iterator

from benchmarks.peers import replies
from benchmarks.peers.bench import Bench, Target
from benchmarks.peers.contestants import HERE, IN_FLIGHT, Trial, cabbage, expect
from benchmarks.peers.workload import write_long_questions

CRITERIA = 3
SDK_VERDICTS = 5


def verdicts(bench: Bench) -> Iterator[Target]:
    count = bench.size(1_000)
    start_up, whole = _rejudge(bench, 1), _rejudge(bench, count)
    ours = (whole.usage.cpu - start_up.usage.cpu) / (count - 1) * 1000
    sdk = _sdk_milliseconds(bench) if "bare" in bench.names else None
    yield Target(
        f"{count:,} verdicts of {replies.VERDICT_TOKENS} tokens x {replies.CANDIDATES} logprobs",
        f"ms of CPU each: cabbage {ours:.1f}" + (f", the SDK's `parse` {sdk:.0f}" if sdk else ""),
        sdk and ours / sdk,
        "at most 15 ms",
        ours <= 15,
    )


def _rejudge(bench: Bench, count: int) -> Trial:
    """A second judge scores answers that are in the log already, so nothing but judging is measured."""
    quiz, flags = write_long_questions(bench.folder, count), f"--concurrency {IN_FLIGHT} --json"
    with bench.desk() as desk:
        desk.run(cabbage(f"run --model openai/m --judge openai/first {flags}", quiz.path))
        out, trial = desk.run(cabbage(f"rejudge latest --judge openai/second {flags}"))
    expect("verdicts with logprobs at the server", trial.server.verdicts, count)
    expect("distinct questions at the server", trial.server.questions, count)
    results = [result for result in json.loads(out)["results"] if result["judge"] == "openai/second"]
    expect("criteria scored", len(results), CRITERIA)
    for result in results:
        expect("answers judged", result["scored"], count)
        expect(result["metric"], result["mean"], replies.VERDICT_MEAN)
    return bench.record(f"cabbage rejudge, {count:,}", trial)


def _sdk_milliseconds(bench: Bench) -> float:
    with bench.desk() as desk:
        out, trial = desk.run([sys.executable, "-P", HERE / "bare_verdicts.py", str(SDK_VERDICTS)])
    result = json.loads(out)
    expect("verdicts with logprobs at the server", trial.server.verdicts, SDK_VERDICTS + 1)
    expect("logprobs parsed", result["logprobs"], SDK_VERDICTS * replies.VERDICT_TOKENS * replies.CANDIDATES)
    bench.record(f"bare `parse`, {SDK_VERDICTS + 1}", trial)
    return result["cpu"] / SDK_VERDICTS * 1000
