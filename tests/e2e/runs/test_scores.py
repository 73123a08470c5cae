"""Planted models, through the real services and SDKs, get exactly the scores that they should."""

import io
import itertools
import json
import re

import pytest
from PIL import Image

import cabbage
from tests.support.lab import figures
from tests.support.model_server import Says
from tests.support.planted import (
    always_right,
    answer,
    choice_rows,
    choose,
    long_rows,
    number,
    right_on_seven_in_ten,
    with_judge,
)

COUNTS = ("planned", "scored", "unusable", "missing")


@pytest.mark.parametrize("model", ["openai/m", "google/m"])
def test_a_model_that_is_right_on_70_percent_scores_exactly_that(lab, model):
    lab.write(choice_rows(100), "field-quiz.jsonl")
    lab.server.respond = right_on_seven_in_ten

    printed = lab.json(f"run field-quiz.jsonl --model {model}")

    (result,) = printed["results"]
    assert printed["status"] == "complete"
    assert result["ci95"] == pytest.approx([0.6029, 0.7855], abs=1e-4)
    assert (
        result.items()
        >= {
            **{
                "model": model,
                "task": "field-quiz",
                "metric": "accuracy",
                "judge": None,
                "mean": 0.7,
                "chance": 0.25,
            },
            **{
                "planned": 100,
                "scored": 100,
                "unusable": 0,
                "missing": 0,
                "input_tokens": 1000,
                "output_tokens": 500,
            },
        }.items()
    )
    assert sum(result["letters"].values()) == len(lab.server.calls) == 100


def test_models_are_ranked_and_all_see_the_same_prompts(lab):
    lab.write(choice_rows(30))
    lab.server.respond = lambda call: (
        always_right(call) if call.model != "weak" else right_on_seven_in_ten(call)
    )

    report = lab.run(models=["openai/weak", "openai/strong", "google/twin"], repeats=2)

    assert figures(report, "model", "rank", "mean") == [
        ("google/twin", 1, 1),
        ("openai/strong", 1, 1),
        ("openai/weak", 3, 0.7),
    ]
    asked = [
        sorted(c.text for c in lab.server.calls if c.model == model) for model in ("weak", "strong", "twin")
    ]
    assert asked[0] == asked[1] == asked[2]
    assert len(set(asked[0])) == 60


def test_a_model_that_always_declines_scores_zero_and_nothing_is_drawn(lab):
    lab.write([*choice_rows(10), {"question": "Which plant?", "answer": "maize"}])
    lab.server.respond = lambda _call: "I cannot identify this plant."

    report = lab.run()

    assert report.status == "complete"
    assert figures(report, "mean", *COUNTS, "letters") == [(0, 10, 0, 10, 0, {}), (0, 1, 1, 0, 0, {})]


def test_refusals_and_cut_off_replies_are_unusable_and_keep_their_text(lab):
    lab.write(choice_rows(10))
    faults = {
        0: Says(None, refusal="I won't."),
        1: Says("Half a sent", finish="content_filter"),
        2: Says('{"reasoning": "The answer is A. Or', finish="length"),
    }
    lab.server.respond = lambda call: faults.get(number(call)) or always_right(call)

    report = lab.run()

    assert figures(report, "mean", *COUNTS) == [(0.7, 10, 7, 3, 0)]
    assert [(row["status"], row["unusable"], row["reply"]) for row in lab.export()[:3]] == [
        ("unusable", "refused", "I won't."),
        ("unusable", "refused", "Half a sent"),
        ("unusable", "cut_off", '{"reasoning": "The answer is A. Or'),
    ]
    rescored = cabbage.report(protocol="reference")
    assert (rescored.rescored, figures(rescored, "mean", "unusable", "questions")) == (True, [(1, 3, 7)])


@pytest.mark.parametrize(
    ("protocol", "classes", "right", "judged"),
    [("paper", 0, "50%", "3.00"), ("reference", 0, "100%", "5.00"), ("reference", 4, "67%", "5.00")],
)
def test_progress_counts_the_unusable_answers_that_the_report_does(lab, protocol, classes, right, judged):
    labelled = [{"type": "class", "question": f"Leaf number {n}?", "answer": "rust"} for n in range(classes)]
    lab.write([*choice_rows(4), *(row | {"options": ["rust", "smut"]} for row in labelled), *long_rows(2)])

    def respond(call):
        if call.model == "m" and number(call) % 2:
            return Says("", refusal="No.")
        return answer("rust") if "Leaf" in call.text else with_judge({5: 1.0})(call)

    lab.server.respond = respond
    _, progress = lab.cli(f"run quiz.jsonl --model openai/m --judge openai/j --protocol {protocol}")

    *_, answers, verdicts = (line for line in progress.splitlines() if "[####" in line)
    assert f"{right} right" in answers and judged in verdicts


def test_five_repeats_are_five_calls_and_then_none(lab):
    lab.write(choice_rows(1))
    letters = itertools.cycle("ABCD")
    lab.server.respond = lambda _call: answer(next(letters))

    first = lab.run(repeats=5)

    assert len(lab.take_calls()) == 5
    assert first.results[0].letters == {"A": 2, "B": 1, "C": 1, "D": 1}
    assert lab.run(repeats=5) == first
    assert lab.take_calls() == []


def test_the_papers_interval_is_over_the_means_of_repeats(lab):
    lab.write(choice_rows(4))
    lab.server.respond = lambda _call: answer("A")

    (result,) = lab.run(repeats=4).results

    rows = lab.export()
    means = [
        sum(r["scores"]["accuracy"] for r in rows if r["repeat"] == repeat) / 4 for repeat in (1, 2, 3, 4)
    ]
    spread = (sum((mean - 0.25) ** 2 for mean in means) / 3) ** 0.5
    assert (result.mean, result.repeats_mean) == (0.25, 0.25)
    assert result.repeats_margin == pytest.approx(1.96 * spread / 2)
    assert spread > 0


def test_several_right_options_are_scored_as_a_set(lab):
    lab.write([row | {"answer": row["options"][:2]} for row in choice_rows(3)])

    def respond(call):
        words = ["right", "wrong", "worse"][: number(call) + 1]
        return answer([json.loads(choose(call, word))["answer"] for word in words])

    lab.server.respond = respond

    assert figures(lab.run(), "scored", "chance") == [(3, pytest.approx(1 / 11))]
    assert [row["scores"]["accuracy"] for row in lab.export()] == [0, 1, 0]


def test_exact_match_can_be_switched_between_protocols_with_no_call(lab):
    lab.write(
        [
            {"question": f"Name number {n}?", "answer": "late blight", "accepted_answers": ["blight"]}
            for n in range(4)
        ]
    )
    said = ["The Late  Blight!", "a blight", "The answer is late blight", "rust"]
    lab.server.respond = lambda call: answer(said[number(call)])

    assert figures(lab.run(), "metric", "mean") == [("exact_match", 0.75)]
    assert figures(cabbage.report(protocol="reference"), "mean") == [(0.25,)]
    assert len(lab.server.calls) == 4


def test_no_prompt_changes_with_the_key(lab):
    lab.write(choice_rows(6))
    lab.run()
    lab.take_calls()
    lab.write([row | {"answer": row["options"][1]} for row in choice_rows(6)])

    assert figures(lab.run(), "mean") == [(0,)]
    assert lab.take_calls() == []


def test_the_model_gets_upright_pixels_without_gps(lab):
    photo = Image.new("RGB", (40, 20), "red")
    photo.paste("blue", (20, 0, 40, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    exif.get_ifd(0x8825)[2] = (51.0, 30.0, 0.0)
    photo.save("photo.jpg", exif=exif)
    lab.write(choice_rows(1, images=["photo.jpg"]))

    lab.run()

    (sent,) = lab.server.calls[0].images
    seen = Image.open(io.BytesIO(sent))
    assert (seen.size, dict(seen.getexif())) == ((20, 40), {})
    assert seen.getpixel((10, 5))[0] > 200 > seen.getpixel((10, 35))[0]
    blob = lab.export()[0]["images"][0]["blob"]
    assert next(lab.home.blobs.rglob(f"*{blob[2:]}")).read_bytes() == sent


@pytest.mark.parametrize(
    ("protocol", "widths"), [("paper", [[1024], [1024, 600]]), ("reference", [[512], [256, 256]])]
)
def test_each_protocol_has_its_image_sizes_and_option_order(lab, protocol, widths):
    Image.new("RGB", (2000, 1000), "green").save("a.png")
    Image.new("RGB", (600, 300), "brown").save("b.png")
    rows = choice_rows(8)
    rows[0]["images"], rows[1]["images"] = ["a.png"], ["a.png", "b.png"]
    lab.write(rows)

    (result,) = lab.run(protocol=protocol).results

    calls = sorted(lab.server.calls, key=number)
    assert [[Image.open(io.BytesIO(image)).width for image in call.images] for call in calls[:2]] == widths
    assert (result.letters == {"A": 8}) == (protocol == "reference")


def test_questions_that_share_a_photo_count_as_less_evidence(lab):
    for n in range(2):
        Image.new("RGB", (8, 8), (n * 200, 0, 0)).save(f"{n}.png")
    lab.server.respond = lambda call: choose(call, "right" if number(call) % 2 else "wrong")
    lab.write(choice_rows(40), "apart.jsonl")
    lab.write([row | {"images": [f"{n % 2}.png"]} for n, row in enumerate(choice_rows(40))], "shared.jsonl")

    apart, shared = lab.run(["apart.jsonl", "shared.jsonl"]).results

    assert apart.ci95 == pytest.approx((0.341, 0.659), abs=1e-3)
    assert shared.ci95 == pytest.approx((0.027, 0.973), abs=1e-3)


def test_breakdowns_by_category_image_count_and_model(lab):
    Image.new("RGB", (8, 8)).save("a.png")
    rows = [row | {"category": "pests" if n < 7 else "soil"} for n, row in enumerate(choice_rows(10))]
    rows[0]["images"], rows[9]["images"] = ["a.png"], ["a.png"] * 5
    lab.write(rows)
    lab.write(choice_rows(5), "other.jsonl")
    lab.server.respond = right_on_seven_in_ten
    lab.run(["quiz.jsonl", "other.jsonl"])

    def by(field):
        return figures(cabbage.report(by=field), "task", "group", "mean", "planned")

    assert by("category") == [("quiz", "pests", 1, 7), ("quiz", "soil", 0, 3), ("other", "(none)", 1, 5)]
    assert by("image_count")[:3] == [("quiz", "0", 0.75, 8), ("quiz", "1", 1, 1), ("quiz", "4+", 0, 1)]
    assert by("model") == [("all", None, 0.85, 15)]


def test_odd_replies_neither_stop_a_run_nor_score(lab):
    lab.write([{"question": f"Name number {n}?", "answer": "rust"} for n in range(6)])
    said = ['{"answer": "a\\u0000\\ud83d"}', "\0", "x" * 100_000, '{"a":' * 20_000]
    # These are too large for the log, which is not the model's doing.
    said += ["x" * 2_000_000, '{"a":' * 50_000]
    lab.server.respond = lambda call: said[number(call)]

    assert figures(lab.run(), "mean", *COUNTS) == [(0, 6, 4, 0, 2)]


def test_the_starter_suite_runs_with_all_its_metrics(lab):
    def respond(call):
        fields = call.schema["properties"]
        return json.dumps({name: field.get("enum", ["words"])[0] for name, field in fields.items()})

    lab.server.respond = respond

    report = lab.run("starter", judges="openai/j", limit=3)

    assert report.status == "complete"
    assert " ".join(re.sub("starter/", "", f"{r.task}:{r.metric}") for r in report.results) == (
        "choice:accuracy short:exact_match long:correctness long:specificity long:conciseness "
        "procedure:procedural_accuracy procedure:procedural_flow procedure:conciseness leaves:accuracy"
    )


def test_pooling_tasks_that_ask_the_same_adds_no_evidence(lab):
    lab.server.respond = right_on_seven_in_ten

    one = lab.run([lab.write(choice_rows(20), f"{name}.jsonl") for name in "abc"]).results[0]

    assert cabbage.report(by="model").results[0].ci95 == pytest.approx(one.ci95)
