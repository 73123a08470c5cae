"""What is recorded is never paid for again, and what changed never meets a stale score."""

from PIL import Image

import cabbage
from tests.support.lab import figures
from tests.support.model_server import Fails
from tests.support.planted import always_right, choice_rows, choose, long_rows, number, with_judge


def test_only_the_edited_questions_are_asked_again(lab):
    Image.new("RGB", (8, 8), "green").save("leaf.png")
    rows = choice_rows(10)
    rows[5]["images"] = ["leaf.png"]
    lab.write(rows)
    first = lab.run()
    lab.take_calls()
    rows[2]["context"], rows[3]["id"] = "In June.", "renamed"
    Image.new("RGB", (8, 8), "brown").save("leaf.png")
    lab.write(rows[::-1])

    second = lab.run()

    assert sorted(map(number, lab.take_calls())) == [2, 5]
    assert (second.spend[0].paid.calls, second.spend[0].reused.calls) == (2, 8)
    assert cabbage.report(first.run) == first


def test_an_added_model_or_repeat_pays_only_for_what_is_new(lab):
    lab.write(choice_rows(10))
    first = lab.run()
    lab.take_calls()

    second = lab.run(models=["openai/m", "openai/n"], repeats=2)

    assert sorted(call.model for call in lab.take_calls()) == ["m"] * 10 + ["n"] * 20
    assert second.parent == first.run


def test_other_parameters_are_other_answers(lab):
    lab.write(choice_rows(3))
    lab.run()
    lab.take_calls()

    lab.run(config=lab.config('[model."openai/m"]\ntemperature = 0.9\nextra = { top_p = 0.5 }'))

    assert [(call.body["temperature"], call.body["top_p"]) for call in lab.take_calls()] == [(0.9, 0.5)] * 3


def test_an_edited_reference_is_judged_again_but_not_asked_again(lab):
    rows = long_rows(3)
    lab.write(rows)
    lab.server.respond = with_judge({4: 1})
    lab.run(judges="openai/j")
    lab.take_calls()
    rows[1]["answer"] = "Other words."
    lab.write(rows)

    lab.run(judges="openai/j")

    assert [(call.model, number(call)) for call in lab.take_calls()] == [("j", 1)] * 2


def test_samples_nest_and_follow_the_seed(lab):
    lab.write(choice_rows(60))

    lab.run(limit=10)
    small = set(map(number, lab.take_calls()))
    lab.run(limit=25)
    added = set(map(number, lab.take_calls()))
    lab.run(limit=10, seed=1)

    assert (len(small), len(added), small & added) == (10, 15, set())
    assert small != set(range(10))
    assert {row["id"] for row in lab.export()} != {f"q{n}" for n in small}


def test_rows_that_are_alike_count_twice_and_are_paid_for_once(lab):
    lab.write(choice_rows(2) * 3)

    assert figures(lab.run(), "planned", "scored") == [(6, 6)]
    assert len(lab.server.calls) == 2


def test_fresh_asks_again_resumes_itself_and_then_is_what_plain_commands_use(lab):
    lab.write(choice_rows(10))
    lab.write(choice_rows(20)[10:], "other.jsonl")
    old, other = lab.run(), lab.run("other.jsonl")
    lab.server.respond = lambda call: Fails(400, "No.") if number(call) < 2 else choose(call, "wrong")
    unfinished = lab.run(fresh=True)
    lab.take_calls()
    lab.server.respond = lambda call: choose(call, "wrong")

    fresh = lab.run(fresh=True)

    assert (fresh.run, fresh.parent, len(lab.take_calls())) == (unfinished.run, None, 2)
    assert figures(fresh, "mean") == [(0,)]
    assert (lab.run(), lab.run("other.jsonl"), cabbage.report(old.run)) == (fresh, other, old)
    assert lab.take_calls() == []

    lab.server.respond = always_right
    assert lab.run(fresh=True).run not in (old.run, fresh.run)
    assert len(lab.take_calls()) == 10


def test_a_complete_run_needs_no_key(lab, monkeypatch):
    lab.write(choice_rows(2))
    first = lab.run()
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", "not a URL")

    assert lab.run() == first


def test_a_deleted_database_is_rebuilt_from_the_log(lab):
    lab.write([*choice_rows(10), *long_rows(3)])
    lab.server.respond = with_judge({4: 0.7, 2: 0.3})
    first = lab.run(judges="openai/j", repeats=2)
    rows = lab.export()
    lab.take_calls()
    for file in lab.home.path.glob("reports.sqlite*"):
        file.unlink()

    assert (cabbage.report(), lab.export(), lab.take_calls()) == (first, rows, [])
