import random

import pytest

from cabbage_contracts.messages import events
from cabbage_contracts.rules.question_types import chose_rightly, matches_exactly
from cabbage_contracts.rules.shuffle import shown_options
from cabbage_contracts.values.manifests import PlannedQuestion
from cabbage_contracts.values.questions import Question
from cabbage_report.analysis.diagnostics.answers import Answered, GivenAnswer
from cabbage_report.analysis.diagnostics.diagnosis import diagnose
from cabbage_report.analysis.diagnostics.positions import PositionCount
from cabbage_report.render.findings import render_plot
from tests.integration.report.runs import projected, question, task
from tests.integration.report.teams import BACKBONE, TEAM, log_of
from tests.support.planted import answer, choice_rows, choose, number
from tests.support.shared_data import shared

A, B, C = "openai/a", "openai/b", "openai/c"


def choice(row, options=("right", "wrong", "worse", "worst"), answers=("right",)):
    return Question(id=f"q{row}", type="choice", text=f"{row}?", options=options, answers=answers)


def diagnosed(asked, models, url="sqlite://", **run):
    """A model is a function of (row, repeat, options as shown): its answer, or None for an unusable one."""
    log = log_of([task("t", asked)], dict.fromkeys(models, lambda *_: True), **run)
    shown_by_key = {}
    for index, event in enumerate(log):
        if isinstance(event, events.AnswerScored):
            slot, q = event.slot, asked[event.slot.row]
            shown = q.options if run.get("imported") else shown_options(q, 0, slot.repeat)
            shown_by_key[event.answer_key] = shown
            said = models[slot.model](slot.row, slot.repeat, shown)
            right = bool(said) and (chose_rightly(q, [said]) if shown else matches_exactly(q, said, "paper"))
            values = {metric: {"paper": float(right)} for metric in event.values}
            read = {"answer": said, "values": values, "unusable": None if said else "refused"}
            read["letters"] = chr(65 + shown.index(said)) if said in shown else ""
            log[index] = event.model_copy(update=read)
    for index, event in enumerate(log):
        if isinstance(event, events.AnswerGiven):
            log[index] = event.model_copy(update={"options": shown_by_key[event.key]})
    with projected(url, log) as (connection, record):
        return diagnose(connection, record)


def findings(found):
    return [(row["model"], row["order"], row["finding"], row["favoured"]) for row in found.data["positions"]]


def seven_in_ten(row, repeat, shown):
    return "right" if row % 10 < 7 else shown[-1] if "wrong" not in shown else "wrong"


@pytest.mark.parametrize("options", [("right", "wrong"), ("right", "wrong", "worse", "worst")])
def test_a_planted_preference_is_recovered_at_its_size(options):
    models = {A: lambda row, _, shown: shown[1] if row % 5 < 2 else "right", B: seven_in_ten}

    found = diagnosed([choice(row, options) for row in range(50)], models, repeats=4)

    assert findings(found) == [(A, "shuffled", "preference", "B"), (B, "shuffled", "none", None)]
    first, second, *_ = found.data["positions"][0]["letters"]
    assert (second["chosen"], second["expected"]) == pytest.approx(
        (0.4 + 0.6 / len(options), 1 / len(options))
    )
    assert (first["accuracy"], second["accuracy"]) == (0.6, 1)


def test_a_file_whose_key_is_always_a_makes_no_model_biased():
    models = {
        A: lambda *_: "right",
        B: lambda row, _, shown: "right" if row % 4 else shown[1 + row % 3],
        C: seven_in_ten,
    }

    found = diagnosed([choice(row) for row in range(120)], models, imported=True)

    assert [row[2:] for row in findings(found)] == [
        ("untested", None),
        ("none", None),
        ("uneven_errors", "B"),
    ]
    assert "most tempting options" in found.as_text()


def test_options_that_never_move_show_no_preference():
    pinned = [choice(row, ("right", "worse", "None of the above")) for row in range(100)]
    fixed = [choice(row, ("right", "wrong", "A and B")) for row in range(100, 110)]

    found = diagnosed(pinned + fixed, {A: seven_in_ten})

    assert findings(found) == [(A, "shuffled", "none", None), (A, "stored", "none", None)]


@pytest.mark.parametrize("shuffled", [True, False])
@pytest.mark.parametrize(("sizes", "keys"), [((2, 3), 1), ((4,), 1), ((2, 5, 26), 1), ((5,), 2)])
def test_unbiased_models_raise_few_false_alarms(shuffled, sizes, keys):
    rng, trials, alarms = random.Random(0), 150, 0
    planned = [
        PlannedQuestion(
            row=row,
            task="t",
            line=row,
            cluster=row // 2,
            question=choice(row, tuple(map(str, range(rng.choice(sizes)))), ("0", "1")[:keys]),
        )
        for row in range(60)
    ]
    for trial in range(trials):
        count = PositionCount()
        for each in planned:
            q = each.question
            # The worst case: a cluster's questions and repeats all get the same order and the same answer.
            fate = random.Random(f"{trial}:{each.cluster}")
            shown = tuple(fate.sample(q.options, len(q.options))) if shuffled else q.options
            by_model = {}
            for model in (A, B):
                tempting = q.options[-keys:] if shuffled and model == A else fate.sample(q.options, keys)
                said = tuple(sorted(q.answers if fate.random() < 0.4 else tempting))
                by_model[model] = [GivenAnswer(said, "", said == q.answers, shown)] * 2
            count.add(Answered(each, by_model), len(shown) * shuffled)
        alarms += any(row.favoured for row in count.results([A, B]))
    assert alarms / trials <= 0.05


def test_stability_goes_by_the_answer_and_not_by_its_letter_or_spelling():
    said = [
        ("right", "right", "right"),
        ("wrong", "wrong", "wrong"),
        ("wrong", "worse", "wrong"),
        ("right", "wrong", "right"),
        (None, None, None),
        ("The Rust.", "rust", "RUST"),
    ]
    short = Question(id="s", type="short", text="?", answers=("rust",))

    found = diagnosed([*map(choice, range(5)), short], {A: lambda row, r, _: said[row][r - 1]}, repeats=3)

    shares = {"same_answer": 3 / 6, "always_right": 2 / 6, "always_wrong": 3 / 6, "flipping": 1 / 6}
    assert found.data["stability"] == [{"task": "t", "model": A, "questions": 6, **shares}]


def test_the_spread_of_judged_scores_is_within_questions(url):
    models = {A: lambda row, repeat: row > 0 or repeat == 1, B: lambda row, _: row % 2}
    log = log_of([task("t", [question("long")] * 4)], models, repeats=2, judges=[C])

    with projected(url, log) as (connection, record):
        found = diagnose(connection, record)

    assert [(r["model"], r["deviation"], r["range"]) for r in found.data["spread"][:2]] == [
        (A, 1.414214, 1),
        (B, 0, 0),
    ]
    assert render_plot(found.draw, "png").startswith(b"\x89PNG")


def test_only_keys_that_every_model_outvotes_alike_are_suspect(url):
    one = ["wrong", "wrong", "wrong", None, "right", "Leaf blight"]
    other = ["wrong", "worse", "right", None, "right", "the leaf blight."]
    models = {A: lambda row, *_: one[row], B: lambda row, r, _: "right" if (row, r) == (0, 3) else other[row]}
    asked = [*map(choice, range(5)), Question(id="s", type="short", text="?", answers=("rust",))]

    keys = diagnosed(asked, models, url, repeats=3).data["keys"]

    assert [(s["id"], s["key"], s["chosen"], s["votes"], s["answers"]) for s in keys["suspects"]] == [
        ("s", ["rust"], ["Leaf blight"], 6, 6),
        ("q0", ["right"], ["wrong"], 5, 6),
    ]
    assert (keys["all_wrong"], keys["by_chance"]) == (2, pytest.approx(2 / 3))


def test_blind_guessers_agree_about_as_often_as_chance_says():
    rng = random.Random(0)
    guessers = dict.fromkeys((A, B), lambda row, repeat, shown: rng.choice(shown))

    keys = diagnosed([choice(row) for row in range(600)], guessers).data["keys"]

    assert len(keys["suspects"]) == pytest.approx(keys["by_chance"], rel=0.2)


@pytest.mark.parametrize(("models", "suspects"), [([A], 0), ([TEAM, BACKBONE], 0), ([TEAM, BACKBONE, A], 1)])
def test_a_model_and_its_team_are_one_voice(models, suspects):
    found = diagnosed([choice(0)], dict.fromkeys(models, lambda *_: "wrong"))

    assert [each["chance"] for each in found.data["keys"]["suspects"]] == [1 / 3] * suspects
    assert ("can't outvote" in found.as_text()) == (not suspects)
    assert "--repeats 5" in found.as_text()


def test_diagnose_finds_what_was_planted_with_no_call(lab):
    def respond(call):
        if number(call) == 0:
            return choose(call, "worst")
        return answer("C") if call.model == "a" and number(call) % 2 else choose(call, "right")

    lab.server.respond = respond
    lab.run(lab.write(choice_rows(40)), [A, B], repeats=2)
    lab.take_calls()

    found = lab.json("diagnose latest --plot found.svg")

    assert [row["favoured"] for row in found["positions"]] == ["C", None]
    assert [row["same_answer"] for row in found["stability"]] == [0.5, 1]
    assert [(s["line"], s["id"], s["chosen"]) for s in found["keys"]["suspects"]] == [(1, "q0", ["worst 0"])]
    assert "favours C" in (lab.folder / "found.svg").read_text()
    assert not lab.take_calls()


def test_recorded_agmmu_answers_can_be_diagnosed(lab):
    lab.cli(f"import-answers {shared('agmmu/answered_100.json')}")

    (row,) = lab.json("diagnose latest")["positions"]

    assert row["order"] == "stored"
    assert sum(each["accuracy"] * each["keyed"] for each in row["letters"]) == pytest.approx(76)
