"""`--until-decided` through the real services: who is asked what, and what is claimed."""

import asyncio
import random
import re
from collections import Counter

import pytest

import cabbage
from cabbage_contracts.rules import race
from tests.e2e.runs.test_precision import in_sample_order
from tests.support.lab import figures
from tests.support.model_server import Fails
from tests.support.planted import (
    answer,
    choice_rows,
    choose,
    is_analysis,
    is_verdict,
    long_rows,
    number,
    verdict,
)

RIGHT_OF_TEN = {"top": 9, "twin": 9, "near": 7, "weak": 0}
MODELS = ["openai/near", "openai/top", "openai/weak"]
COMMAND = "run quiz.jsonl --until-decided " + " ".join(f"--model {model}" for model in MODELS)


def respond(call):
    return choose(call, "right" if number(call) % 10 < RIGHT_OF_TEN[call.model] else "wrong")


def asked(report):
    return {each.model.removeprefix("openai/"): each.questions for each in report.decision.models}


def test_each_model_is_asked_until_it_is_beaten_and_every_command_makes_the_same_claim(lab):
    lab.write(rows := [row | {"category": f"c{n % 40}"} for n, row in enumerate(choice_rows(400))])
    lab.server.respond = respond
    dry = lab.json(f"{COMMAND} --dry-run")

    report = lab.run(models=MODELS, until_decided=True)

    found, run, depth = report.to_dict(), report.run, report.decision.questions
    assert (dry["upper_bound"], dry["calls"]) == (True, 1200)
    assert (report.status, report.decision.verdict, report.decision.model) == ("complete", "best", MODELS[1])
    assert asked(report) == {"top": depth, "near": depth, "weak": 50} and 50 < depth <= 150
    assert (report.overall, report.recommendation.model) == ((), MODELS[1])
    assert figures(report, "planned", "missing", "rank", "ci95") == [
        (count, 0, None, None) for count in (depth, depth, 50)
    ]
    order = in_sample_order(rows)
    assert report.decision.models[0].score == pytest.approx(sum(n % 10 < 9 for n in order[:depth]) / depth)
    for model, kept in asked(report).items():
        own = [number(call) for call in lab.server.calls if call.model == model]
        assert sorted(own) == sorted(order[: len(own)]) and kept <= len(own) <= kept + 75
    assert report.look_ahead.calls == len(lab.take_calls()) - 2 * depth - 50

    assert lab.run(models=MODELS, until_decided=True) == report and lab.server.calls == []
    again = lab.json(f"{COMMAND} --dry-run")
    assert (again["calls"], again["reused"]) == (0, 2 * depth + 50)
    assert Counter(row["status"] for row in lab.export()) == {"scored": 2 * depth + 50}
    by_category = cabbage.report(run, by="category").results
    assert sum(r.planned for r in by_category) == sum(r.scored for r in by_category) == 2 * depth + 50
    for form in ("table", "md", "latex"):
        text = " ".join(lab.cli(f"report {run} --format {form}")[0].split())
        assert "every other was shown to be worse" in text and "95% interval" not in text.replace("\\", "")
    assert lab.json(f"replay {run}")["decision"] == found["decision"]
    assert lab.json(f"rescore {run}")["decision"] == found["decision"]
    assert lab.json(f"diagnose {run}")["missing"] == 0
    lab.cli(f"audit bundle {run} -o run.zip")
    verified = lab.json(f"audit verify run.zip --digest {report.seal}")
    assert (verified["verified"], verified["decision"]) == (True, found["decision"])
    assert "without --until-decided" in lab.cli(f"compare {run}", expect=2)[1]
    gated = lab.json(f"compare {run} --gate 0.1 --model openai/near --model openai/top", expect=1)
    assert [check["outcome"] for check in gated["checks"]] == ["not_comparable"]


def test_a_bundle_does_not_give_the_scored_calls_as_all_that_was_paid(lab):
    lab.write(choice_rows(400))
    lab.config("".join(f'[model."{name}"]\nprice = {{ input = 1000, output = 2000 }}\n' for name in MODELS))
    lab.server.respond = respond
    report = lab.run(models=MODELS, until_decided=True, config="config.toml")

    lab.cli(f"audit bundle {report.run} -o run.zip")
    verified = lab.cli("audit verify run.zip")[0]

    scored = len(lab.server.calls) - report.look_ahead.calls
    assert report.cost == pytest.approx(0.02 * len(lab.server.calls)) and scored < len(lab.server.calls)
    assert f"over ${0.02 * scored:.2f}" in verified


def test_the_last_progress_lines_have_the_figures_of_the_report(lab):
    lab.write(choice_rows(400))
    lab.server.respond = respond

    _, progress = lab.cli(COMMAND)

    report = cabbage.report("latest")
    lines = re.findall(r"(openai/\w+) +\[#+\] +(\d+)/(\d+) +(\d+%) right", progress)
    assert report.look_ahead.calls > 0
    table = {(r.model, str(r.scored), str(r.planned), f"{r.mean:.0%}") for r in report.results}
    assert set(lines[-3:]) == table


def test_the_decision_is_the_same_after_a_pause_and_on_slow_workers(lab):
    lab.write([row | {"cluster": f"plot {n // 2}"} for n, row in enumerate(choice_rows(300))])
    prices = "".join(f'[model."{model}"]\nprice = {{ input = 100, output = 0 }}\n' for model in MODELS)
    settings = {"models": MODELS, "repeats": 2, "until_decided": True, "config": lab.config(prices)}
    lab.server.respond = respond
    paused = lab.run(max_cost=0.1, concurrency=4, **settings)
    resumed = lab.run(**settings)
    assert resumed.spend[0].reused.calls == 0

    async def slowly(call):
        await asyncio.sleep(random.Random(call.text).random() * (0.3 if call.model == "top" else 0.02))
        return respond(call)

    lab.server.respond = slowly
    lab.start_worker("ingest runner judge " + " ".join(f"--model {model}" for model in MODELS))
    again = lab.run(fresh=True, remote=True, **settings)

    assert (paused.paused, paused.decision.verdict, paused.recommendation.model) == (True, "undecided", None)
    assert {(r.rank, r.ci95) for r in paused.results} == {(None, None)}
    assert (resumed.status, resumed.decision.verdict) == ("complete", "best")
    assert again.run != resumed.run and again.decision == resumed.decision


def test_equal_variants_end_within_the_margin_or_undecided_when_the_questions_run_out(lab):
    lab.write(choice_rows(150))
    lab.server.respond = respond
    variants = {"plain": {"model": "openai/top"}, "told": {"model": "openai/top", "system": "Be right."}}

    near = lab.run(models=(), variants=variants, until_decided=True, margin=0.1)
    exact = lab.run(models=(), variants=variants, until_decided=True, margin=0.01)

    assert (near.decision.verdict, near.decision.model, near.stopped_early) == (
        "within_margin",
        "plain",
        True,
    )
    assert (near.recommendation.model, near.recommendation.tied_with) == (None, ("plain", "told"))
    assert (exact.status, exact.decision.verdict, exact.decision.model) == ("complete", "undecided", None)
    assert (exact.decision.questions, exact.stopped_early, len(lab.server.calls)) == (150, False, 300)


def test_a_missing_answer_holds_up_the_decision_only_where_its_model_was_still_needed(lab):
    lab.write(rows := choice_rows(300))
    order = in_sample_order(rows)
    refused = {("near", order[30]), ("weak", order[60])}
    lab.server.respond = lambda c: Fails(400, "No.") if (c.model, number(c)) in refused else respond(c)

    lacking = lab.run(models=MODELS, until_decided=True)
    accepted = lab.run(models=MODELS, until_decided=True, accept_missing=True)
    refused.remove(("near", order[30]))
    mended = lab.run(models=MODELS, until_decided=True)

    assert (lacking.status, lacking.decision.verdict) == ("incomplete", "undecided")
    assert (accepted.status, accepted.decision.verdict) == ("complete", "best")
    depth = accepted.decision.questions
    assert figures(accepted, "questions", "missing") == [(depth - 1, 0), (depth - 1, 1), (49, 0)]
    assert (mended.status, mended.decision.verdict, mended.accept_missing) == ("complete", "best", False)
    lab.cli(f"audit bundle {accepted.run} -o run.zip")
    assert lab.json("audit verify run.zip")["verified"]


def test_a_small_judged_task_weighs_as_much_as_a_large_one(lab):
    sources = [lab.write(choice_rows(200)), lab.write(long_rows(30), "long.jsonl")]

    def judged(call):
        if is_analysis(call) or is_verdict(call):
            return verdict(
                call, {5 if "near says" in call.text else 2 if "top says" in call.text else 1: 1.0}
            )
        return respond(call) if "\nA. " in call.text else answer(f"{call.model} says so.")

    lab.server.respond = judged

    report = lab.run(sources, MODELS, judges=["openai/j", "openai/k"], until_decided=True)
    rejudged = lab.json("rejudge latest --judge openai/l")

    assert (report.status, report.decision.verdict, report.decision.model) == ("complete", "best", MODELS[0])
    leader = report.decision.models[0]
    accuracy = next(r.mean for r in report.results if (r.model, r.metric) == (leader.model, "accuracy"))
    assert leader.score == pytest.approx((accuracy + 1) / 2)
    assert asked(report)["weak"] < asked(report)["top"]
    assert {(row.missing, row.ci95) for row in (*report.results, *report.panel)} == {(0, None)}
    assert (rejudged["status"], rejudged["decision"]) == ("complete", report.to_dict()["decision"])
    lab.cli(f"study arena {report.run} --limit 3")


def test_a_run_that_stopped_sooner_than_the_rule_allows_has_no_decision_and_fails_its_audit(lab, monkeypatch):
    lab.write(choice_rows(300))
    lab.server.respond = respond
    with monkeypatch.context() as hasty:
        hasty.setattr(race, "boundary", lambda questions, models: 1.96)
        run = lab.run(models=MODELS, until_decided=True).run

    lab.cli(f"audit bundle {run} -o run.zip")

    assert cabbage.report(run).decision.verdict == "undecided"
    (fault,) = lab.json("audit verify run.zip", expect=1)["faults"]
    assert "--until-decided" in str(fault)


def test_a_benchmark_gets_no_figure_of_its_own_and_no_interval_anywhere(lab):
    fields = ("id", "Question", "A", "B", "C", "D", "Answer", "level")
    rows = ((n, row["question"], *row["options"], "A", n % 3) for n, row in enumerate(choice_rows(120)))
    (lab.folder / "copy").mkdir()
    lab.write([dict(zip(fields, row, strict=True)) for row in rows], "copy/crop.jsonl")
    lab.server.respond = respond

    def claims(found):
        if isinstance(found, dict):
            own = [key for key, value in found.items() if value and key.endswith(("ci95", "rank"))]
            return own + claims([*found.values()])
        return [key for each in found for key in claims(each)] if isinstance(found, list) else []

    raced = lab.run("crop", MODELS, data="copy", until_decided=True)
    usual = lab.run("crop", MODELS, data="copy", limit=9)

    assert usual.headlines and claims(usual.to_dict())
    assert raced.breakdowns and (raced.headlines, claims(raced.to_dict())) == ((), [])


def test_classes_are_decided_by_accuracy_and_keep_their_other_figures(lab):
    labels = ["rust", "rust", "blight", "healthy"]
    lab.write([{"question": f"Leaf number {n}?", "answer": labels[n % 4]} for n in range(300)])
    said = {"top": lambda n: labels[n % 4], "near": lambda n: "rust", "weak": lambda n: "no idea"}
    lab.server.respond = lambda call: answer(said[call.model](number(call)))

    # Under this protocol an unusable answer counts only where there are labels.
    report = lab.run(models=MODELS, type="class", until_decided=True, protocol="reference")

    assert (report.status, report.decision.verdict, report.decision.model) == ("complete", "best", MODELS[1])
    assert report.stopped_early and asked(report)["weak"] == 50
    assert "Nothing is decided about macro_f1 and weighted_f1." in report.recommendation.reason
    near = {r.metric: r.mean for r in report.results if r.model == MODELS[0]}
    assert near["macro_f1"] == pytest.approx(2 * near["accuracy"] / (1 + near["accuracy"]) / 3)
    assert {(r.missing, r.rank, r.ci95) for r in report.results} == {(0, None, None)}
    assert 'id="mistakes"' in lab.cli("report latest --format html")[0]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--model openai/a --until-decided", "at least two"),
        ("--model openai/a --model openai/b --margin 0.1", "--until-decided"),
        ("--model openai/a --model openai/b --until-decided --margin 4", "below 1"),
        ("--model openai/a --model openai/b --until-decided --precision 0.1", "Choose one"),
        ("--model openai/a --model openai/b --until-decided --type number", "mae"),
    ],
)
def test_what_it_cannot_decide_is_refused_before_any_call(lab, flags, named):
    lab.write([{"question": f"How many, number {n}?", "answer": str(n % 3)} for n in range(9)])

    assert named in lab.cli(f"run quiz.jsonl {flags}", expect=2)[1]
    assert lab.server.calls == []
