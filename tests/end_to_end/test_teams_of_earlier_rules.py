"""What a team recorded before its Improver had a veto stays whole, and is not paid for again."""

import json

from tests.support.lab import REPOSITORY
from tests.support.log import write_log
from tests.support.planted import choice_rows
from tests.support.planted_team import member, role_of

# Frozen, and never edited. Its Improver, a test double, rated the drafts of row 0 and of `ask` 2, 5 and 5,
# which approved them. It sent the first draft of row 1 back, and gave the second full marks.
FROZEN = REPOSITORY / "tests/data/teams/v1"
RUN = "run quiz.jsonl --model agents-no-retrieval/openai/m --offline"
ASK = "ask Spots? --model openai/m --offline --date 2024-06-01"
ONE_ROUND = ["answerer", "answerer", "improver"]


def restore_the_asked_question(lab):
    lines = map(json.loads, (FROZEN / "ask.jsonl").read_text().splitlines())
    write_log(lab, [(line["subject"], json.dumps(line["message"]).encode()) for line in lines])


def test_a_sealed_run_stays_as_it_was_and_the_same_command_pays_only_for_the_vetoed_drafts_sequel(lab):
    header = json.loads((FROZEN / "run.bundle").read_text().partition("\n")[0])
    lab.server.respond = lambda call: member(call, correctness_rating=1)
    lab.write(choice_rows(2))

    verified = lab.json(f"audit verify {FROZEN / 'run.bundle'} --digest {header['digest']}")
    lab.cli(f"audit import {FROZEN / 'run.bundle'}")
    today = lab.json(RUN)
    calls = lab.take_calls()
    earlier = lab.json(f"report {header['run']}")
    lab.cli(f"audit bundle {today['run']} -o today.bundle")
    verified_today = lab.json("audit verify today.bundle")

    assert (verified["faults"], earlier["seal"], earlier["teams"][0]["approved"]) == ([], header["digest"], 1)
    assert [any("veto" in note for note in report["notes"]) for report in (earlier, today)] == [True, False]
    assert [row["team"]["approved"] for row in lab.export(today["run"])] == [False, True]
    assert [role_of(call) for call in calls] == ONE_ROUND * 2
    assert all("Question number 0?" in call.text for call in calls)
    assert [sum(each[kind]["calls"] for each in today["spend"]) for kind in ("paid", "reused")] == [6, 9]
    assert (verified_today["faults"], verified_today["unchecked"]) == ([], [])
    assert verified_today["results"] == today["results"]


def test_ask_goes_on_from_a_draft_that_was_wrongly_approved(lab):
    restore_the_asked_question(lab)
    lab.server.respond = lambda call: member(call, answer="Prune.")

    mended = lab.json(ASK)
    calls = lab.take_calls()
    again = lab.json(ASK)

    assert [step["passed"] for step in mended["steps"] if step["role"] == "improver"] == [False, True]
    assert (mended["answer"], [role_of(call) for call in calls]) == ("Prune.", ONE_ROUND)
    assert (again, lab.take_calls()) == (mended, [])


def test_fresh_takes_over_no_earlier_step(lab):
    restore_the_asked_question(lab)
    lab.server.respond = member

    assert [step["role"] for step in lab.json(f"{ASK} --fresh")["steps"]] == ONE_ROUND
    assert len(lab.take_calls()) == 3
