"""Our default cap decides no score, and a cap or a prompt that changes costs no more than it must."""

import json
import os
import pty
import select

import pytest

from tests.support.lab import REPOSITORY
from tests.support.model_server import Fails, Says
from tests.support.planted import (
    always_right,
    cap_of,
    choice_rows,
    choose,
    is_analysis,
    is_verdict,
    long_rows,
    number,
    thinking,
    with_judge,
)
from tests.support.planted_team import member, role_of

RUN = "run quiz.jsonl --model openai/m"
TEAM = "run quiz.jsonl --model agents-no-retrieval/openai/m --offline"
JUDGED = f"{RUN} --judge openai/j"


def verifies(lab, report):
    lab.cli(f"audit bundle {report['run']} -o {report['run']}.bundle")
    found = lab.json(f"audit verify {report['run']}.bundle")
    return (found["faults"], found["unchecked"], found["results"]) == ([], [], report["results"])


def paid(report, name="calls"):
    return sum(each["paid"][name] for each in report["spend"])


def test_an_always_right_model_that_thinks_long_ranks_above_an_85_percent_one(lab):
    def respond(call):
        if call.model == "plain":
            return choose(call, "right" if number(call) % 20 < 17 else "wrong")
        return thinking(call, 6000 if number(call) % 10 < 3 else 50, always_right(call))

    lab.server.respond = respond
    lab.write(choice_rows(200))
    line = "run quiz.jsonl --model openai/thinker --model openai/plain"

    most = lab.json(f"{line} --dry-run")["most"]
    report = lab.json(line)

    assert [(row["model"], row["mean"], row["rank"]) for row in report["results"]] == [
        ("openai/thinker", 1.0, 1),
        ("openai/plain", 0.85, 2),
    ]
    assert 400 < len(lab.server.calls) == paid(report) <= 400 + 16
    assert most["calls"] == 400 + 2 * 2 * 16
    assert verifies(lab, report)


def test_at_most_bounds_a_model_that_never_ends_and_its_cut_offs_are_no_score_until_the_user_chooses(lab):
    lab.server.respond = lambda call: thinking(call, 10**6 if number(call) < 10 else 50, always_right(call))
    lab.write(choice_rows(20))

    most = lab.json(f"{RUN} --dry-run")["most"]
    first = lab.json(RUN, expect=3)
    calls = lab.take_calls()
    text, _ = lab.cli(RUN, expect=3)
    chosen = lab.json(f"{RUN} --max-tokens 65536")

    assert [(row["mean"], row["missing"], row["unusable"]) for row in first["results"]] == [(1.0, 10, 0)]
    assert len(calls) <= most["calls"] and sum(map(cap_of, calls)) <= most["output_tokens"]
    assert "--max-tokens" in text
    assert [(row["mean"], row["unusable"]) for row in chosen["results"]] == [(0.5, 10)]
    assert lab.server.calls == []
    assert verifies(lab, chosen)


@pytest.mark.parametrize("raised", ["--max-tokens 8000", ""], ids=["to a higher one", "to the default"])
def test_raising_the_cap_asks_again_only_for_what_was_cut_off(lab, raised):
    lab.server.respond = lambda call: thinking(call, 2000 if number(call) < 10 else 50, always_right(call))
    lab.write(choice_rows(200))
    low = lab.json(f"{RUN} --max-tokens 1000")
    lab.take_calls()

    planned = lab.json(f"{RUN} {raised} --dry-run")
    high = lab.json(f"{RUN} {raised}")

    assert [report["results"][0]["mean"] for report in (low, high)] == [0.95, 1.0]
    assert sorted(map(number, lab.take_calls())) == list(range(10))
    assert (planned["calls"], planned["reused"]) == (10, 190)
    assert verifies(lab, high)


def test_a_resumed_run_does_not_pay_to_learn_the_room_again(lab):
    lab.server.respond = lambda call: thinking(call, 20_000, always_right(call))
    lab.write(choice_rows(2))
    lab.config('[model."openai/m"]\nprice = { input = 1, output = 10 }')
    line = f"{RUN} --config config.toml --concurrency 1 --max-cost"

    lab.json(f"{line} 0.15", expect=3)
    lab.json(f"{line} 5")

    assert list(map(cap_of, lab.server.calls)) == [4096, 16_384, 65_536, 65_536]


def test_a_reply_that_never_ends_leaves_later_commands_the_first_room(lab):
    lab.server.respond = lambda call: thinking(call, 50 if number(call) else 10**6, always_right(call))
    lab.json(f"run {lab.write(choice_rows(1))} --model openai/m", expect=3)
    lab.take_calls()

    lab.json(f"run {lab.write(choice_rows(2)[1:])} --model openai/m")

    assert list(map(cap_of, lab.server.calls)) == [4096]


def test_no_failure_puts_the_servers_address_into_a_bundle(lab):
    lab.server.respond = lambda call: (
        Fails(500, f"{lab.server.url}/v1 is down") if number(call) else always_right(call)
    )
    lab.write(choice_rows(2))
    run = lab.json(f"{RUN} --max-retries 0", expect=3)["run"]

    lab.cli(f"audit bundle {run} -o run.bundle")

    bundle = (lab.folder / "run.bundle").read_text()
    assert ("is down" in bundle, "127.0.0.1" in bundle) == (True, False)


def test_lowering_the_cap_reuses_no_reply_that_it_might_have_cut_off(lab):
    lab.server.respond = lambda call: thinking(call, 2000, always_right(call))
    lab.write(choice_rows(4))
    lab.json(RUN)

    assert lab.json(f"{RUN} --max-tokens 1000")["results"][0]["mean"] == 0


def slow_judge(tokens):
    usual = with_judge({4: 1.0})

    def respond(call):
        return (
            thinking(call, tokens(call), usual(call))
            if is_analysis(call) or is_verdict(call)
            else usual(call)
        )

    return respond


def test_a_judges_room_is_learnt_once_and_stays_within_at_most(lab):
    lab.server.respond = slow_judge(lambda _call: 6000)
    lab.write(long_rows(30))

    [_, judge] = lab.json(f"{JUDGED} --dry-run")["models"]
    report = lab.json(JUDGED)
    calls = [call for call in lab.server.calls if call.model == "j"]

    assert {row["mean"] for row in report["results"]} == {4}
    assert 60 < len(calls) <= 60 + 16 <= judge["most"]["calls"]
    assert sum(map(cap_of, calls)) <= judge["most"]["output_tokens"]


def test_raising_a_judges_cap_asks_again_only_for_what_was_cut_off(lab):
    lab.server.respond = slow_judge(lambda call: 2000 if is_verdict(call) and number(call) == 3 else 50)
    lab.write(long_rows(6))
    lab.config('[judge."openai/j"]\nmax_tokens = 1000')
    lab.json(f"{JUDGED} --config config.toml", expect=3)
    assert [cap_of(call) for call in lab.take_calls() if call.model == "j"] == [1000] * 12

    planned = lab.json(f"{JUDGED} --dry-run")
    report = lab.json(JUDGED)

    assert [(is_verdict(call), number(call)) for call in lab.server.calls] == [(True, 3)]
    assert planned["calls"] == 1
    assert verifies(lab, report)


def test_a_team_members_room_is_learnt_once(lab):
    lab.server.respond = lambda call: thinking(call, 6000, member(call))
    lab.write(choice_rows(20))

    report = lab.json(f"{TEAM} --concurrency 2")

    assert (report["results"][0]["unusable"], report["teams"][0]["approved"]) == (0, 1)
    assert 60 < len(lab.server.calls) <= 60 + 2


def test_a_team_whose_member_our_ceiling_cuts_off_has_no_score(lab):
    lab.server.respond = lambda call: thinking(call, 10**6 if number(call) else 50, member(call))
    lab.write(choice_rows(2))

    [row] = lab.json(TEAM, expect=3)["results"]

    assert (row["missing"], row["unusable"]) == (1, 0)


def test_raising_a_teams_cap_takes_over_the_steps_that_were_not_cut_off(lab):
    def respond(call):
        return thinking(call, 2000 if role_of(call) == "improver" and number(call) == 1 else 50, member(call))

    lab.server.respond = respond
    lab.write(choice_rows(3))
    lab.json(f"{TEAM} --max-tokens 1000")
    lab.take_calls()

    report = lab.json(f"{TEAM} --max-tokens 3000")

    assert [(role_of(call), number(call)) for call in lab.server.calls] == [("improver", 1)]
    assert verifies(lab, report)


@pytest.mark.parametrize(
    "outcome", [Fails(400, "Not for this account"), Says(None, refusal="Not for this account")]
)
def test_a_model_that_rejects_or_refuses_everything_stops_with_the_servers_words(lab, outcome):
    lab.server.respond = lambda _call: outcome
    lab.write(choice_rows(300))

    text, _ = lab.cli(RUN, expect=3)

    assert len(lab.server.calls) <= 36
    assert "Not for this account" in text


def test_no_prompt_asks_a_model_to_write_out_its_reasoning(lab):
    judge = with_judge({4: 1.0})
    lab.server.respond = lambda call: (
        judge(call) if call.model == "j" or role_of(call) == "alone" else member(call)
    )
    lab.write([*choice_rows(1), *long_rows(1), *long_rows(1, "procedure"), *long_rows(1, "short")])

    lab.json(f"{JUDGED} --model agents/openai/t")

    assert {role_of(call) for call in lab.server.calls} == {
        "alone",
        "retriever",
        "reflector",
        "answerer",
        "improver",
    }
    for call in lab.server.calls:
        asked = json.dumps([call.text, call.schema]).lower()
        assert not any(word in asked for word in ("reasoning", "think", "step by step"))
    assert all('"explanation"' in call.text for call in lab.server.calls if call.model == "m")


@pytest.fixture
def older_run(lab):
    """A run that the release made, of a team on two questions."""
    bundle = REPOSITORY / "tests/data/teams/v1/run.bundle"
    lab.cli(f"audit import {bundle}")
    lab.write(choice_rows(3))
    lab.server.respond = member
    lab.config('[model."openai/m"]\nprice = { input = 100, output = 1000 }')
    return json.loads(bundle.read_text().partition("\n")[0])["run"]


def test_a_script_is_told_the_cost_of_newer_prompts_and_goes_on(lab, older_run):
    line = f"{TEAM} --config config.toml"

    planned = lab.json(f"{line} --dry-run")
    _, told = lab.cli(line)
    _, told_again = lab.cli(line)

    assert planned["older_prompts"] in told
    assert all(
        part in told for part in (f"cabbage rescore {older_run}", "2 of these", f"${planned['cost']:.3f}")
    )
    assert len(lab.server.calls) == 9
    assert "rescore" not in told_again


@pytest.mark.parametrize(("typed", "status", "calls"), [(b"\n", 3, 0), (b"y\n", 0, 9)])
def test_a_terminal_is_asked_before_newer_prompts_are_paid_for(lab, older_run, typed, status, calls):
    ours, theirs = pty.openpty()
    process = lab.start(TEAM, stdin=theirs, stderr=theirs)
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        shown = b""
        while b"[y/N]" not in shown:
            assert select.select([terminal], [], [], 60)[0], shown
            shown += terminal.read(1000)
        assert (older_run.encode() in shown, lab.server.calls) == (True, [])
        terminal.write(typed)
        lab.finish(process, expect=status)

    assert len(lab.server.calls) == calls


def test_a_judge_has_its_own_reasoning_effort_which_enters_its_keys_only_when_set(lab):
    lab.write(long_rows(1))
    lab.server.respond = with_judge({4: 1.0})

    def efforts(table):
        config = lab.config(f'[judge."openai/j"]\n{table}')
        lab.run(judges=["openai/j"], reasoning_effort="high", config=config)
        return {(call.model, call.body.get("reasoning_effort")) for call in lab.take_calls()}

    assert efforts("") == {("m", "high"), ("j", None)}
    assert efforts('reasoning_effort = "low"') == {("j", "low")}
    assert efforts('extra = { reasoning_effort = "low" }') == efforts("") == set()
