"""A grower's case: follow-ups, doses, failures, workers, and taking it away again."""

import asyncio
import json
import os
import signal

import pytest

import cabbage
from cabbage.config import load_settings
from cabbage.workflows.adviser import TurnTakenError, new_case_id, open_adviser
from cabbage_infra.bus.cases import mark_turn, read_case
from tests.e2e.deleting.support import holders, photo, ran
from tests.e2e.teams.test_teams_of_earlier_rules import restore_the_asked_question
from tests.support.in_process import cli
from tests.support.lab import eventually
from tests.support.model_server import Fails
from tests.support.planted_team import member, role_of

OFFLINE = "--model openai/m --offline"
PRICED = '[model."openai/m"]\nprice = { input = 1000, output = 0 }\n'  # a cent a call
ONE_ROUND = ["answerer", "answerer", "improver"]


def with_a_guide(lab, text="Contra el tizón, tar spot, aplique Cuprex a 2,5 kg/ha."):
    ran(f"index {lab.write([{'_id': 'guide', 'text': text}], 'notes.jsonl')} --embedder none")


def listed(*words):
    return [case["case"] for case in ran(" ".join(["cases", *words]))["cases"]]


def as_a_server(lab, use, **flags):
    async def serve(context):
        settings = load_settings(lab.config(PRICED), {"models": ["openai/m"], "offline": True, **flags})
        async with open_adviser(context, settings, asyncio.Event(), server=True) as adviser:
            return await use(adviser)

    return lab.inspect(serve)


async def answered(adviser, text):
    return await adviser.answer(await adviser.start(await adviser.inquiry(text), case=new_case_id()))


def test_a_follow_up_has_the_photos_evidence_and_turns_of_its_case_and_is_paid_for_once(lab):
    with_a_guide(lab)
    lab.server.respond = lambda call: member(call, tool="documents")
    first = cabbage.ask(
        "Spots?", model="openai/m", images=photo(lab, "a.png"), location="Lleida", offline=True
    )
    to_retriever = lab.take_calls()[0].text
    lab.server.respond = lambda call: member(call, tool="none", answer="In May [E1].")
    command = f"ask When? --continue {first.case} --image {photo(lab, 'b.png')} --image a.png --offline"

    second, calls = ran(command), lab.take_calls()

    assert "Contra el tizón" in to_retriever  # It can tell the documents' language before it searches.
    assert (second["case"], second["turn"], second["answer"]) == (first.case, 2, "In May [E1].")
    assert second["sources"] == first.sources != []
    assert [image["file"] for image in second["images"]] == ["a.png", "b.png"]
    assert [role_of(call) for call in calls] == ["retriever", *ONE_ROUND]
    for call in calls:
        assert len(call.images) == 2
        assert all(words in call.text for words in ("Spots?", "Spray early.", "Lleida", "Question: When?"))
    assert (ran(command), lab.take_calls()) == (second, [])
    history = ran(f"cases {first.case}")["cases"][0]["history"]
    assert [(turn["question"], turn["answer"]) for turn in history] == [
        ("Spots?", first.answer),
        ("When?", "In May [E1]."),
    ]
    assert (listed("lleida", "MAY"), listed("lleida", "june")) == ([first.case], [])


def test_a_rate_without_a_source_is_nowhere_that_an_asker_looks(lab):
    with_a_guide(lab)
    invented = "Aplique Zinebex a 7,75 L/ha."
    said = dict.fromkeys(("explanation", "image_1", "guidance"), invented) | {
        "answer": f"Aplique Cuprex a 2,5 kg/ha [E1]. {invented}",
        "completeness_rating": 1,
    }
    lab.server.respond = lambda call: member(call, tool="documents", **said)
    command = f"ask ¿Dosis? --image {photo(lab, 'a.png')} {OFFLINE}"

    shown, answer = cli(command), ran(command)

    assert "2,5 kg/ha" in answer["answer"]
    assert answer["objections"][0] == "It scored 0.65, and 0.70 is needed."
    assert [step["summary"] for step in answer["steps"][1:3]] == ["passages found: 1", "accepts 1"]
    assert ["7,75" in rate for rate in answer.pop("withheld")] == [True]
    assert "7,75" not in shown.out + shown.err + json.dumps([answer, ran("cases")])


def test_a_failure_names_its_step_model_words_and_page_and_the_same_command_goes_on(lab):
    refusal = Fails(400, "This deployment takes no reviews")
    lab.server.respond = lambda call: refusal if role_of(call) == "improver" else member(call)

    failed = cli(f"ask Spots? {OFFLINE}")
    [case] = ran("cases")["cases"]
    lab.take_calls()
    lab.server.respond = member
    mended = ran(f"ask Spots? {OFFLINE}")

    assert (failed.status, case["status"]) == (3, "failed")
    assert all(
        each in failed.err for each in ("review.1", "openai/m", refusal.message, f"/cases/{case['case']}")
    )
    assert (mended["case"], [role_of(call) for call in lab.take_calls()]) == (case["case"], ["improver"])
    assert [step["role"] for step in mended["steps"]] == ONE_ROUND


def test_a_killed_ask_counts_as_failed_and_a_worker_finishes_it(lab):
    async def stalls_at_the_review(call):
        await asyncio.sleep(600 if role_of(call) == "improver" else 0)
        return member(call)

    lab.server.respond = stalls_at_the_review
    lab.start_worker("agents --model agents/openai/m --offline")
    asking = lab.start(f"ask Spots? {OFFLINE}")
    eventually(lambda: len(lab.server.calls) == 3)
    [working] = ran("cases")["cases"]
    refused = cli(f"delete {working['case']} --purge --yes")
    os.kill(asking.pid, signal.SIGKILL)
    eventually(lambda: ran("cases")["cases"][0]["status"] == "failed")
    lab.take_calls()
    lab.server.respond = member

    answer = ran(f"ask Spots? {OFFLINE} --remote")

    assert (working["status"], refused.status) == ("working", 2)
    assert (answer["case"], answer["answer"]) == (working["case"], "Spray early.")
    assert [role_of(call) for call in lab.take_calls()] == ["improver"]


def test_a_deleted_case_is_unlisted_and_a_purge_takes_all_of_it_and_nothing_of_another(lab):
    lab.server.respond = member
    gone = ran(f"ask zucchetto --image {photo(lab, 'a.png')} --image {photo(lab, 'farm-7.png')} {OFFLINE}")[
        "case"
    ]
    ran(f"ask salsify --continue {gone} --offline")
    lab.inspect(lambda context: mark_turn(context.bus, gone, 2, "perpetua"))
    kept = ran(f"ask kohlrabi --image a.png {OFFLINE}")

    ran(f"delete {gone[:10]} --yes")
    assert (listed(), listed("--deleted", "perpetua")) == ([kept["case"]], [gone])
    assert cli(f"ask More? --continue {gone}").status == 2
    purged = ran(f"delete {gone} --purge --yes")

    assert purged["shared_with"] == [kept["case"]]
    assert holders(lab, "zucchetto", "salsify", "perpetua", "farm-7") == []
    assert len(list(lab.home.blobs.glob("images/*/*"))) == 1
    lab.take_calls()
    assert (ran(f"ask kohlrabi --image a.png {OFFLINE}"), lab.take_calls()) == (kept, [])
    assert ran("forget a.png --yes")["forgotten"][0]["runs"] == [kept["case"]]
    assert (cli(f"ask More? --continue {kept['case']} --offline").status, lab.take_calls()) == (2, [])


def test_a_purge_names_no_case_that_only_has_the_same_team_and_documents(lab):
    with_a_guide(lab)
    lab.server.respond = member
    gone = ran(f"ask zucchetto --image {photo(lab, 'a.png')} {OFFLINE}")["case"]
    ran(f"ask salsify --image {photo(lab, 'farm-7.png')} {OFFLINE}")
    same_photo = ran(f"ask kohlrabi --image a.png {OFFLINE}")["case"]

    assert ran(f"delete {gone} --purge --yes")["shared_with"] == [same_photo]


def test_what_an_earlier_release_answered_is_a_case(lab):
    restore_the_asked_question(lab)
    lab.server.respond = member

    [case] = ran("cases")["cases"]
    ran(f"ask When? --continue {case['case']} {OFFLINE}")

    assert (case["case"], case["question"], case["answer"]) == ("ask-5d4d2a0d56", "Spots?", "Spray early.")
    assert all("Spray early." in call.text and "2024-06-01" in call.text for call in lab.take_calls())


def test_a_servers_cap_covers_all_its_cases_across_restarts_and_purges(lab):
    lab.server.respond = member

    first = as_a_server(lab, lambda adviser: answered(adviser, "One?"), max_cost=0.025)
    ran(f"delete {first.asked.run} --purge --yes")
    paid = lab.take_calls()
    second = as_a_server(lab, lambda adviser: answered(adviser, "Two?"), max_cost=0.025)

    assert (first.advice.answer, len(paid)) == ("Spray early.", 3)
    assert (second.failure.cause, lab.take_calls()) == ("cost_cap", [])
    assert as_a_server(lab, lambda adviser: adviser.spent()) == pytest.approx(0.03)


def test_fifty_askers_are_all_with_the_model_at_once(lab):
    everyone = asyncio.Barrier(100)

    async def waits_for_all_drafts(call):
        if role_of(call) == "answerer" and "Warm" not in call.text:
            await asyncio.wait_for(everyone.wait(), 60)
        return member(call)

    async def crowd(adviser):
        await answered(adviser, "Warm?")
        return await asyncio.gather(*(answered(adviser, f"Spots {n}?") for n in range(50)))

    lab.server.respond = waits_for_all_drafts

    turns = as_a_server(lab, crowd, concurrency=128)

    assert [turn.advice.answer for turn in turns] == ["Spray early."] * 50
    assert len(lab.server.calls) == 51 * 3


def test_a_question_that_is_sent_twice_is_asked_once_and_a_chat_finds_its_case(lab):
    async def use(adviser):
        one, two, other = [await adviser.inquiry(text) for text in ("One?", "Two?", "Other?")]
        tickets = await asyncio.gather(*(adviser.continue_chat([], one) for _ in range(3)))
        said = (await adviser.answer(tickets[0])).advice.answer
        await adviser.answer(going_on := await adviser.continue_chat([(one, f"{said}\n\nSources")], two))
        await adviser.answer(branch := await adviser.continue_chat([(one, "Use 3 L/ha.")], two))
        with pytest.raises(TurnTakenError):
            await adviser.follow_up(going_on.case, other, turn=2)
        return {*tickets}, going_on, await read_case(adviser.bus, branch.case)

    lab.server.respond = member

    [first], going_on, branch = as_a_server(lab, use)

    assert (first.turn, going_on, len(lab.server.calls)) == (1, (first.case, 2), 9)
    assert (branch.id != first.case, len(branch.turns)) == (True, 2)
    assert "3 L/ha" not in branch.turns[0].advice.answer
