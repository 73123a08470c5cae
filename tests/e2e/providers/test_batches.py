"""`--batch` through the real SDKs: the scores of a direct run at half the price, and nothing billed twice."""

import asyncio
import itertools
import json
import os
import signal
import threading
from collections import Counter
from datetime import timedelta

import pytest
from PIL import Image

from cabbage_contracts.errors import InputError
from cabbage_infra.llm.batches import batcher, records
from cabbage_infra.llm.batches.google import as_response_schema
from cabbage_infra.llm.batches.openai import OpenAIBatches
from tests.e2e.runs.test_precision import in_sample_order
from tests.support.batch_server import BatchServer
from tests.support.in_process import cli
from tests.support.lab import eventually, figures
from tests.support.model_server import Fails, Says
from tests.support.planted import (
    always_right,
    cap_of,
    choice_rows,
    choose,
    is_verdict,
    long_rows,
    number,
    right_on_seven_in_ten,
    thinking,
    with_judge,
)

MODELS = ["openai/m", "anthropic/m", "google/m"]
STEPS = [f"{when} {step}" for step in ("upload", "create", "download") for when in ("before", "after")]
# The stand-in's calls use 10 and 5 tokens, so a direct one costs $0.02.
CONFIG = "batch_poll_seconds = 0.05\n" + "".join(
    f'[model."{name}"]\nprice = {{ input = 1000, output = 2000 }}\n' for name in MODELS
)
COMMAND = "run quiz.jsonl --config config.toml --batch"


@pytest.fixture
def lab(lab, monkeypatch):
    with BatchServer() as lab.server:
        for name, value in lab.server.env.items():
            monkeypatch.setenv(name, value)
        lab.server.respond = right_on_seven_in_ten
        lab.config(CONFIG)
        lab.write(choice_rows(20))
        yield lab


def run(lab, models="openai/m", **settings):
    return lab.run(models=models, config="config.toml", batch=True, **settings)


def directly(lab, models="openai/m", **settings):
    return lab.run(models=models, config="config.toml", **settings)


def paid(report):
    return sum(each.paid.calls for each in report.spend), sum(each.paid.known_cost for each in report.spend)


def assert_holds(report):
    """Check that a run's seal covers its spend, and that the log gives the same cost again."""
    assert cli(f"audit bundle {report.run} --output run.bundle").status == 0
    assert cli(f"audit verify run.bundle --digest {report.seal} --json").json["verified"]
    assert cli(f"replay {report.run} --json").json["cost"] == report.cost


def times_asked(lab):
    return Counter(map(number, lab.server.calls))


def states(run="latest"):
    return [batch["state"] for batch in cli(f"status {run} --json").json["batches"]]


def killed_at(lab, step, command):
    def on_step(reached):
        if reached == step:
            os.kill(process.pid, signal.SIGKILL)
        return reached == step

    lab.server.on_step = on_step
    process = lab.start(command)
    lab.finish(process, -signal.SIGKILL)
    lab.server.on_step = lambda _step: None


@pytest.mark.parametrize("model", MODELS)
def test_killed_at_every_step_it_bills_each_request_once(lab, model):
    for step in STEPS[2:] if model.startswith("anthropic") else STEPS:
        killed_at(lab, step, f"{COMMAND} --model {model}")

    report = run(lab, model)

    assert (report.status, figures(report, "mean", "scored")) == ("complete", [(0.7, 20)])
    assert figures(report, "latency_p50") == [(None,)]
    assert times_asked(lab) == Counter(range(20))
    # Up to the one that created the batch, each command tried one request directly.
    direct = 2 if model.startswith("anthropic") else 4
    assert len(lab.server.batched) == 20 - direct
    assert report.cost == pytest.approx(direct * 0.02 + (20 - direct) * 0.01)
    assert states()[0] == "refused" and set(states()[1:]) == {"collected"}
    right = {row["id"] for row in lab.export() if row["scores"]["accuracy"]}
    assert right == {f"q{n}" for n in range(20) if n % 10 < 7}


def test_the_cost_of_a_run_with_an_open_batch_is_only_known_in_part(lab):
    killed_at(lab, "before download", f"{COMMAND} --model openai/m")

    unfinished = cli("report latest --json").json
    shown = cli("report latest").out
    finished = run(lab)

    assert (unfinished["cost"], unfinished["spend"][0]["paid"]["known_cost"]) == (None, pytest.approx(0.02))
    assert "over $0.02" in shown and "still open" in shown
    assert finished.cost == pytest.approx(0.02 + 19 * 0.01)
    assert not any("batch" in note for note in finished.notes)


@pytest.mark.parametrize("model", [*MODELS, "openai/gpt-5-pro"])
def test_answers_and_verdicts_have_the_keys_and_scores_of_a_direct_run(lab, model):
    Image.new("RGB", (8, 8), "green").save("leaf.png")
    lab.write(choice_rows(4, image="leaf.png") + long_rows(4))
    lab.server.respond = with_judge({4: 0.75, 2: 0.25})

    batched = run(lab, model, judges=model)
    calls = lab.take_calls()
    reusing = lab.run(models=model, judges=model, limit=7)
    assert (reusing.status, lab.take_calls()) == ("complete", [])
    direct = lab.run(models=model, judges=model, fresh=True)

    assert figures(batched, "metric", "mean", "scored") == figures(direct, "metric", "mean", "scored")
    assert sorted((c.text, c.images) for c in calls) == sorted((c.text, c.images) for c in lab.server.calls)
    # The first answer, analysis and verdict went directly.
    assert len(calls) == 16 and len(lab.server.batched) >= 13
    assert any(map(is_verdict, lab.server.batched)) and all(call.schema for call in lab.server.batched)


def test_rejudge_sends_batches_too(lab):
    lab.write(long_rows(5))
    lab.server.respond = with_judge({4: 1})
    lab.run(judges="openai/m")

    child = cli("rejudge latest --judge google/m --batch --config config.toml --json").json

    assert (child["status"], len(lab.server.batched)) == ("complete", 8)
    assert child["cost"] == pytest.approx(2 * 0.02 + 8 * 0.01)


@pytest.mark.parametrize("model", MODELS)
def test_only_what_failed_or_expired_is_sent_again(lab, model):
    def respond(call):
        if call in lab.server.batched and number(call) == 17 and times_asked(lab)[17] == 1:
            return Fails(500, "Try again.")
        return Fails(400, "Not this one.") if number(call) == 18 else always_right(call)

    lab.server.respond = respond
    lab.server.runs_only = lambda batch: 5 if batch is next(iter(lab.server.batches.values())) else None

    report = run(lab, model, accept_missing=True)

    assert figures(report, "mean", "scored") == [(1, 19)]
    assert times_asked(lab) == Counter([*range(20), 17])


def test_a_request_that_always_expires_is_missing_after_three_batches(lab):
    lab.write(choice_rows(2))
    lab.server.runs_only = lambda _batch: 0

    report = run(lab)

    assert (report.status, len(lab.server.batches), len(lab.server.calls)) == ("incomplete", 3, 1)


@pytest.mark.parametrize("model", MODELS)
def test_a_full_queue_gets_smaller_batches(lab, model):
    lab.server.queue_size = 10

    report = run(lab, model)

    assert figures(report, "mean", "scored") == [(0.7, 20)]
    assert times_asked(lab) == Counter(range(20)) and len(lab.server.batched) == 19


@pytest.mark.parametrize("model", MODELS)
def test_a_lost_reply_to_any_step_bills_nothing_twice(lab, model):
    lost = {"after upload", "after create", "before list", "after poll", "after download"}
    lab.server.on_step = lambda step: step in lost and not lost.remove(step)

    report = run(lab, model)

    assert figures(report, "mean", "scored") == [(0.7, 20)]
    assert times_asked(lab) == Counter(range(20)) and lost <= {"after upload"}


@pytest.mark.parametrize(("limit", "value", "most"), [("most_requests", 7, 7), ("most_bytes", 5000, 9)])
def test_batches_are_split_by_the_providers_limits(lab, monkeypatch, limit, value, most):
    monkeypatch.setattr(OpenAIBatches, limit, value)

    run(lab)

    sizes = [len(batch.requests) for batch in lab.server.batches.values()]
    assert sum(sizes) == 19 and 1 < max(sizes) <= most


def test_a_cut_off_and_an_unreadable_verdict_are_asked_again_and_counted(lab):
    lab.write(long_rows(5))
    judging = with_judge({4: 1})

    def respond(call):
        if is_verdict(call):
            return Says("No idea.") if number(call) == 4 else judging(call)
        is_long = call.model == "m" and number(call) >= 3 and "expert_analysis" not in call.text
        return thinking(call, 5000, judging(call)) if is_long else judging(call)

    lab.server.respond = respond

    report = run(lab, judges="openai/j")

    answers = [call for call in lab.server.calls if call.model == "m"]
    assert Counter(map(cap_of, answers)) == {4096: 5, 16384: 2}
    assert sum(is_verdict(call) and number(call) == 4 for call in lab.server.calls) == 2
    assert {each.scored for each in report.results} == {4}
    assert sum(each.paid.calls for each in report.spend) == len(lab.server.calls)


@pytest.mark.parametrize("model", MODELS)
def test_status_shows_a_batch_and_cancel_cancels_it(lab, model):
    lab.server.holds = True
    process = lab.start(f"{COMMAND} --model {model}")
    eventually(lambda: lab.server.batches and states() == ["submitted"])
    process.send_signal(signal.SIGINT)
    lab.finish(process, 130)
    (batch,) = lab.server.batches.values()

    assert batch.id in cli("status latest").out
    with pytest.raises(InputError, match="--batch"):
        lab.run(models=model)
    assert "cabbage cancel" in cli("delete latest --purge --yes").err
    assert cli("cancel latest").status == 0
    assert (batch.state, states()) == ("cancelled", ["cancelled"])

    lab.server.holds = False
    assert figures(run(lab, model), "mean", "scored") == [(0.7, 20)]
    assert times_asked(lab) == Counter(range(20))


def test_cancel_stops_a_live_run_and_a_direct_one_takes_what_had_finished(lab):
    lab.server.holds = True
    process = lab.start(f"{COMMAND} --model openai/m")
    eventually(lambda: lab.server.batches and states() == ["submitted"])

    assert cli("cancel latest").status == 0

    process.communicate(timeout=60)
    assert [batch.state for batch in lab.server.batches.values()] == ["cancelled"]
    report = directly(lab)
    assert (report.status, states(), times_asked(lab)) == ("complete", ["collected"], Counter(range(20)))
    assert report.cost == pytest.approx(18 * 0.02 + 2 * 0.01)


def test_a_direct_run_waits_for_a_batch_that_is_still_being_cancelled(lab):
    lab.server.holds, lab.server.done_at_cancel = True, None
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    cli("cancel latest")
    polls = itertools.count()

    def end_at_the_sixth_look(step):
        if step == "before poll":
            lab.server.holds = next(polls) < 5

    lab.server.on_step = end_at_the_sixth_look

    assert paid(directly(lab)) == (20, pytest.approx(0.21)) and times_asked(lab) == Counter(range(20))


def test_another_run_takes_its_answers_from_an_open_batch(lab):
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")

    report = run(lab, ["openai/m", "google/m"])

    assert figures(report, "mean") == [(0.7,), (0.7,)]
    assert times_asked(lab) == Counter([*range(20)] * 2)
    # Each run pays for the batch that it sent.
    sender = run(lab)
    assert [paid(each) for each in (report, sender)] == [(20, pytest.approx(0.21))] * 2
    assert states(sender.run) == ["collected"]


@pytest.mark.parametrize("model", MODELS)
def test_a_direct_run_takes_its_answers_from_a_finished_batch(lab, model):
    killed_at(lab, "before poll", f"{COMMAND} --model {model}")

    other = directly(lab, model, limit=15)
    sender = directly(lab, model)

    assert (other.status, paid(other), times_asked(lab)) == ("complete", (0, 0), Counter(range(20)))
    assert figures(sender, "mean", "scored") == [(0.7, 20)] and states(sender.run) == ["collected"]
    assert paid(sender) == (20, pytest.approx(0.02 + 19 * 0.01))
    assert_holds(other)


def test_a_direct_judge_takes_its_replies_from_a_finished_batch(lab):
    lab.write(long_rows(5))
    lab.server.respond = with_judge({4: 1})
    directly(lab, judges="openai/m")
    lab.take_calls()
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m --judge google/m")

    report = directly(lab, judges="google/m")

    assert (report.status, len(lab.server.calls), len(lab.server.batches)) == ("complete", 10, 1)
    assert lab.server.batched and paid(report)[0] == 10


def test_a_direct_run_stops_at_a_running_batch_of_another_run(lab):
    lab.server.holds = True
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    sender, (batch,) = cli("status latest --json").json["run"], lab.server.batches.values()
    command = "run quiz.jsonl --config config.toml --model openai/m --limit 15"

    for stopped in (cli(command), cli(f"{command} --remote")):
        said = " ".join((stopped.out + stopped.err).split())
        assert stopped.status and len(lab.server.calls) == 1
        assert all(each in said for each in (batch.id, "--batch", f"cabbage cancel {sender}"))

    assert cli(f"cancel {sender}").status == 0
    assert cli(command).status == 0 and set(times_asked(lab).values()) == {1}


def test_a_running_batch_of_other_questions_is_no_hindrance(lab):
    lab.server.holds = True
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    lab.write(choice_rows(30)[20:])

    assert paid(directly(lab)) == (10, pytest.approx(0.2))


def answered_elsewhere(lab, model):
    """Leave a run with a batch that it doesn't need, since another run had to do without it."""
    lab.server.holds = True
    killed_at(lab, "before poll", f"{COMMAND} --model {model}")
    assert cli("cancel latest --config config.toml").status == 0
    lab.server.on_step = lambda step: step == "before poll"
    assert paid(directly(lab, model, repeats=2))[0] == 39


@pytest.mark.parametrize("model", MODELS)
def test_replies_that_a_run_no_longer_needs_are_in_its_spend(lab, model):
    answered_elsewhere(lab, model)
    lab.server.on_step = lambda _step: None

    report = directly(lab, model)

    assert (report.status, states(report.run)) == ("complete", ["collected"])
    assert paid(report) == (3, pytest.approx(0.02 + 2 * 0.01)) and len(lab.server.calls) == 39 + 3
    assert_holds(report)


def test_a_batch_that_cannot_be_read_counts_as_the_most_that_it_can_cost(lab):
    lab.config(CONFIG.replace("input = 1000", "input = 0"))
    answered_elsewhere(lab, "openai/m")

    report = directly(lab)

    assert (report.status, states(report.run)) == ("complete", ["lost"])
    assert paid(report) == (20, pytest.approx(0.01 + 19 * 4096 * 0.001))
    assert report.spend[0].paid.estimated_calls == 19
    assert_holds(report)


def test_a_run_that_has_stopped_early_cancels_and_counts_its_batch(lab):
    lab.write(rows := choice_rows(300))
    last = in_sample_order(rows)[99]
    lab.server.respond = lambda call: Fails(400, "Not now.") if number(call) == last else always_right(call)
    lab.server.holds = True
    directly(lab, limit=99)
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m --precision 0.1")
    lab.server.respond = always_right

    report = run(lab, precision=0.1)

    assert (report.status, [batch.state for batch in lab.server.batches.values()]) == (
        "complete",
        ["cancelled"],
    )
    assert paid(report) == (4, pytest.approx(2 * 0.02 + 2 * 0.01)) and len(lab.server.calls) == 99 + 1 + 4


def test_what_a_batch_cost_counts_against_the_cap_of_a_direct_run(lab):
    lab.server.holds, lab.server.done_at_cancel = True, 10
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    cli("cancel latest")

    report = directly(lab, max_cost=0.15, concurrency=1)

    assert (report.paused, report.cost) == (True, pytest.approx(0.02 + 10 * 0.01 + 2 * 0.02))


def test_two_runs_that_send_the_same_requests_at_once_pay_once(lab):
    uploads, both = [], threading.Event()

    async def upload_together(request):
        uploads.append(request)
        if len(uploads) == 2:
            both.set()
        await asyncio.to_thread(both.wait, 30)

    lab.server.before_upload = upload_together
    processes = [lab.start(f"{COMMAND} --model openai/m --json --repeats {n}") for n in (1, 2)]
    reports = [json.loads(lab.finish(process, 0)[0]) for process in processes]

    assert both.is_set() and times_asked(lab) == Counter([*range(20)] * 2)
    assert sum(report["spend"][0]["paid"]["calls"] for report in reports) == 40


def test_a_batch_waits_for_a_direct_run_that_is_asking_the_same_questions(lab):
    may_answer = threading.Event()

    async def respond(call):
        if number(call) == 10:
            await asyncio.to_thread(may_answer.wait, 60)
        return always_right(call)

    lab.server.respond, lab.server.holds = respond, True
    lab.write(choice_rows(20)[10:], "half.jsonl")
    direct = lab.start("run half.jsonl --model openai/m --concurrency 1")
    eventually(lambda: lab.server.calls)
    batching = lab.start(f"{COMMAND} --model openai/m")
    assert any("batch" in said for said in batching.stderr)
    may_answer.set()
    lab.finish(direct)
    lab.server.holds = False
    lab.finish(batching)

    assert times_asked(lab) == Counter(range(20)) and len(lab.server.batched) == 9


def test_a_batch_that_was_never_created_is_not_mistaken_for_another_models(lab):
    lab.server.holds, creations = True, itertools.count()
    lab.server.on_step = lambda step: step == "before create" and next(creations) == 1

    process = lab.start(f"{COMMAND} --model anthropic/m --model anthropic/n")
    eventually(lambda: len(lab.server.batches) == 2, 20)
    lab.server.holds = False

    lab.finish(process)
    assert times_asked(lab) == Counter([*range(20)] * 2)


def test_a_batch_whose_provider_is_gone_can_be_given_up_once_it_has_expired(lab, monkeypatch):
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    lab.server.on_step = lambda _step: True
    assert cli("cancel latest").status

    monkeypatch.setattr(records, "_LONGEST_LIFE", timedelta())

    assert (cli("cancel latest").status, states()) == (0, ["cancelled"])


def test_a_cancelled_batch_that_is_never_delivered_is_not_waited_for_for_ever(lab, monkeypatch):
    lab.server.holds = True
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    cli("cancel latest")
    monkeypatch.setattr(batcher, "CANCELLING_SECONDS", 0)
    lab.server.holds = False
    lab.server.on_step = lambda step: step == "before download" and len(lab.server.batches) == 1

    report = run(lab)

    assert (report.status, states()) == ("complete", ["collected", "collected"])
    assert paid(report)[0] == len(lab.server.calls) == 22


def test_a_batch_that_the_provider_does_not_know_stops_the_run_until_it_is_given_up(lab):
    killed_at(lab, "before poll", f"{COMMAND} --model openai/m")
    lab.server.batches.clear()

    stopped = cli(f"{COMMAND} --model openai/m")

    assert "cabbage cancel" in stopped.out and "mistyped" not in stopped.out and len(lab.server.calls) == 1
    assert cli("cancel latest").status == 0
    assert (run(lab).status, states()) == ("complete", ["lost", "collected"])


def test_a_study_sends_batches_too(lab):
    lab.write(long_rows(5))
    lab.server.respond = with_judge({4: 1})
    directly(lab, judges="openai/m")
    judging = lab.server.respond
    lab.server.respond = lambda call: Says("In other words.") if call.api == "anthropic" else judging(call)

    study = cli(
        "study length latest --rewriter anthropic/m --judge google/m --batch --config config.toml --json"
    )

    assert study.status == 0, study.err
    assert {call.api for call in lab.server.batched} == {"anthropic", "google"}


def test_imported_answers_are_judged_in_batches_at_the_configs_price_and_under_a_cap(lab):
    lab.write(rows := long_rows(5))
    lab.write([{"id": row["id"], "answer": f"Mine for {row['id']}."} for row in rows], "answers.jsonl")
    lab.server.respond = with_judge({4: 1})
    command = (
        "import-answers answers.jsonl --questions quiz.jsonl --model ours --judge anthropic/m "
        "--batch --config config.toml --max-cost 1000"
    )
    killed_at(lab, "after create", command)

    report = lab.json(command)

    batched = len(lab.server.batched)
    assert (report["status"], len(lab.server.calls)) == ("complete", 10) and batched >= 7
    assert report["cost"] == pytest.approx((10 - batched) * 0.02 + batched * 0.01)


def test_the_estimate_and_the_cap_use_half_the_price(lab):
    dry = "run quiz.jsonl --config config.toml --model openai/m --dry-run"
    assert cli(f"{dry} --batch --json").json["cost"] == pytest.approx(cli(f"{dry} --json").json["cost"] / 2)
    lab.config(CONFIG.replace("input = 1000", "input = 0"))

    # Each reply uses all of its 5 tokens: $0.01 directly, and $0.005 in a batch.
    paused = run(lab, max_tokens=5, max_cost=0.052)
    assert (paused.paused, len(lab.server.batched), paused.cost) == (True, 8, pytest.approx(0.05))

    report = run(lab, max_tokens=5, max_cost=0.111)
    assert (report.status, report.cost) == ("complete", pytest.approx(0.11))
    assert times_asked(lab) == Counter(range(20))


def test_a_cap_that_covers_the_cost_needs_few_batches_and_cuts_no_reply_short(lab):
    lab.config(CONFIG.replace("input = 1000", "input = 0"))
    lab.write(choice_rows(40))
    lab.server.respond = lambda call: thinking(call, 300 * (number(call) == 30), always_right(call))

    # With all their room, the 39 requests could cost $160.
    report = run(lab, max_cost=6)

    assert figures(report, "mean", "scored") == [(1, 40)] and len(lab.server.batches) <= 3
    assert [cap_of(call) for call in lab.server.calls if number(call) == 30] == [256, 4096]
    assert paid(report)[0] == len(lab.server.calls) == 41


def test_a_resumed_run_does_not_pay_for_a_reply_to_be_cut_off_again(lab):
    lab.config(CONFIG.replace("input = 1000", "input = 0"))
    lab.server.respond = lambda call: thinking(call, 300 * (call in lab.server.batched), always_right(call))

    # Each of the 19 is cut off, for $0.256, and could then cost $4.096.
    reports = [run(lab, max_cost=cap) for cap in (6, 11, 100)]

    assert [each.paused for each in reports] == [True, True, False]
    assert Counter(map(cap_of, lab.server.calls)) == {256: 19, 4096: 20}
    assert paid(reports[-1])[0] == 39
    assert_holds(reports[-1])


def test_a_cap_that_allows_only_tiny_batches_pauses_and_names_one_that_will_do(lab):
    lab.config(CONFIG.replace("input = 1000", "input = 0"))
    command = f"{COMMAND} --model openai/m --max-tokens 1000 --max-cost"

    paused = cli(f"{command} 2.5")

    assert lab.server.batches == {} and "--max-tokens" in paused.out and "$19.01" in paused.out
    assert (cli(f"{command} 19.01").status, len(lab.server.batches)) == (0, 1)


def test_a_bad_key_is_found_before_any_batch(lab):
    lab.server.respond = lambda _call: Fails(401, "Incorrect API key provided")

    assert (run(lab).status, len(lab.server.calls), lab.server.batches) == ("incomplete", 1, {})


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--model ollama/gemma3", "ollama/gemma3"),
        ("--model openai/m --judge openrouter/j", "openrouter/j"),
        ("--model agents/openai/m", "agents/openai/m"),
        ("--model openai/m --remote", "--remote"),
    ],
)
def test_what_takes_no_batches_is_refused_by_name(lab, flags, named):
    refused = cli(f"{COMMAND} {flags}")

    assert (refused.status, named in refused.err, lab.server.calls) == (2, True, [])


def test_until_decided_asks_in_a_few_rounds_and_decides_as_a_direct_run(lab):
    lab.write(choice_rows(1500))
    lab.server.respond = lambda call: choose(
        call, "right" if number(call) % 10 < int(call.model) else "wrong"
    )
    models = ["openai/9", "openai/8"]

    batched = run(lab, models, until_decided=True)
    asked = lab.take_calls()
    direct = lab.run(models=models, until_decided=True, fresh=True)

    assert (batched.decision.verdict, batched.decision.model) == ("best", "openai/9")
    assert batched.decision.questions == direct.decision.questions
    assert len({(call.model, number(call)) for call in asked}) == len(asked) < 3000
    assert len(lab.server.batches) <= 8 and set(states(batched.run)) == {"collected"}


def test_once_it_is_decided_the_other_batches_are_cancelled_and_what_they_had_is_kept(lab, monkeypatch):
    monkeypatch.setattr(OpenAIBatches, "most_requests", 150)
    lab.write(choice_rows(250))
    lab.server.respond = lambda call: choose(call, call.model)
    lab.server.holds = lambda batch: len(batch.requests) < 150 or len(lab.server.batches) < 4
    models = ["openai/right", "openai/wrong"]

    report = run(lab, models, until_decided=True)

    assert (report.status, report.decision.model) == ("complete", "openai/right")
    assert sorted(each.state for each in lab.server.batches.values()) == ["cancelled"] * 2 + ["completed"] * 2
    assert paid(report)[0] == len(lab.server.calls) == 2 * (1 + 150 + 2)
    assert_holds(report)
    assert (directly(lab, models).status, times_asked(lab)) == ("complete", Counter([*range(250)] * 2))


def test_the_first_questions_go_first_so_that_a_part_of_a_round_can_decide(lab):
    lab.write(rows := choice_rows(250))

    run(lab, ["openai/m", "google/m"], until_decided=True)

    first = set(in_sample_order(rows)[:50])
    for model in ("openai", "google"):
        asked = [number(call) for call in lab.server.calls if call.api == model]
        assert len(asked) == 250 and first <= set(asked[:125])


def test_a_batch_run_can_be_bundled_replayed_and_purged(lab):
    report = run(lab)

    assert cli("audit bundle latest --output run.bundle").status == 0
    assert cli("audit verify run.bundle --json").json["verified"]
    assert cli("audit trace latest q3").status == 0
    assert cli("replay").status == 0
    assert cli("report latest --json").json["cost"] == report.cost
    assert cli("delete latest --purge --yes").status == 0
    assert cli("audit import run.bundle").status == 0
    assert cli(f"report {report.run} --json").json["cost"] == report.cost
    assert cli("status --json").json["quarantined"] == []


def test_a_schema_is_rewritten_in_geminis_older_form():
    fields = {"score": {"type": "integer", "enum": [1, 2, 3]}, "answer": {"type": "string", "enum": ["A"]}}
    schema = {"type": "object", "properties": fields, "required": ["score"], "additionalProperties": False}

    assert as_response_schema(schema) == {
        "type": "OBJECT",
        "required": ["score"],
        "properties": {
            "score": {"type": "INTEGER", "minimum": 1, "maximum": 3},
            "answer": {"type": "STRING", "enum": ["A"]},
        },
    }
    assert as_response_schema(schema | {"properties": {"answer": {"type": ["string", "null"]}}}) is None
