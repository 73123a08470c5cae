"""Work that arrives twice, late or broken, on a real server."""

import asyncio
import json
import random

import nats.errors
import pytest

import cabbage
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import decode, encode
from cabbage_contracts.messages.events import RunPlanned
from cabbage_contracts.messages.work import ConductRun, ScoreAnswer
from cabbage_contracts.rules.prompts import answer_work
from cabbage_contracts.values.questions import Question
from cabbage_contracts.values.runs import Attempt, Slot
from cabbage_infra.bus import topology
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import LogReader
from cabbage_infra.bus.inboxes import Requests
from cabbage_infra.bus.runs import planned_run, question_page
from tests.integration.contracts.test_published import SAMPLES
from tests.integration.infra.bus.support import ATTEMPT, serving
from tests.support.lab import eventually, figures
from tests.support.log import read_log, write_log
from tests.support.model_server import Fails, Says
from tests.support.planted import choice_rows, choose, long_rows, with_judge


async def test_each_request_gets_its_own_reply_or_says_why_not(site):
    connection, heard = site.bus.connection, []

    async def echo_backwards(message):
        heard.append(message)
        if len(heard) == 4:
            for each in reversed(heard):
                await each.respond(each.data)

    await connection.subscribe("echo", cb=echo_backwards)
    requests = Requests(connection)

    with pytest.raises(nats.errors.NoRespondersError):
        await requests.ask("nobody", b"", 30, None)
    with pytest.raises(TimeoutError):
        await requests.ask("echo", b"late", 0.01, None)
    replies = await asyncio.gather(*(requests.ask("echo", word, 30, None) for word in (b"a", b"b", b"c")))
    assert replies == [b"a", b"b", b"c"]


async def test_a_lane_is_still_counted_and_withdrawn_once_its_first_block_is_worked_off(site):
    bus, queue, handled = site.bus, subjects.PLANNING, []
    # 24 MB, which is several of the server's blocks.
    for _ in range(60):
        await bus.publish(ConductRun(attempt=ATTEMPT, cause="x" * 400_000))
    go_on = asyncio.Event()

    async def stall_near_the_end(work):
        handled.append(work)
        if len(handled) > 50:
            await go_on.wait()

    async with serving(site, stall_near_the_end, slots=1):
        async with asyncio.timeout(60):
            while await topology.queued(bus, queue, ATTEMPT) > 10:
                await asyncio.sleep(0.02)
        in_lane = await topology.queued(bus, queue, ATTEMPT, subjects.ONLY_LANE)
        await topology.withdraw_work(bus, ATTEMPT, queue)
        left = (await bus.state(queue.stream(ATTEMPT.pool)))["messages"]
        go_on.set()

    assert (in_lane, left) == (10, 0)


async def test_slow_work_is_neither_hoarded_nor_delivered_again(site):
    site.bus.ack_seconds = topology.SHORTEST_ACK_SECONDS
    await site.bus.publish_all(ConductRun(attempt=ATTEMPT, cause=str(n)) for n in range(4))
    handled = []

    async def slowly(work):
        handled.append(work.cause)
        await asyncio.sleep(4)

    async with serving(site, slowly, slots=2), serving(site, slowly, slots=1):
        pass

    assert sorted(handled) == ["0", "1", "2", "3"]


async def test_work_that_cannot_be_read_or_handled_is_quarantined_and_blocks_nothing(site):
    subject = ConductRun(attempt=ATTEMPT, cause="").subject()
    for payload in (b"\xff not JSON", b'{"type":"run.conduct.v9"}', b'{"type":"run.conduct.v1"}'):
        await site.bus.connection.jetstream().publish(subject, payload)
    await site.bus.publish_all(ConductRun(attempt=ATTEMPT, cause=cause) for cause in ("poison", "fine"))
    handled = []

    async def handle(work):
        if work.cause == "poison":
            raise RuntimeError("a bug")
        handled.append(work.cause)

    async with serving(site, handle, slots=1):
        pass

    held = [json.loads(payload) for _, payload in await read_log(site)]
    assert handled == ["fine"]
    assert [message["payload"] for message in held[:2]] == ["\\xff not JSON", '{"type":"run.conduct.v9"}']
    assert [message["reason"] for message in held[2:]] == ["attempt: Field required", "RuntimeError('a bug')"]


async def test_a_reader_goes_on_where_it_was_when_its_consumer_is_lost(site):
    jetstream, seen = site.bus.connection.jetstream(), []
    for number in range(30):
        await jetstream.publish("cabbage.quarantine", b"%d" % number + b" " * 500_000)

    async with LogReader(site.bus, subjects.QUARANTINE) as reader:
        async for batch in reader.batches():
            seen += [int(stored.data) for stored in batch]
            for consumer in await jetstream.consumers_info(subjects.QUARANTINE.name):
                await jetstream.delete_consumer(subjects.QUARANTINE.name, consumer.name)

    assert seen == list(range(30))


def test_work_delivered_twice_gives_one_result_and_one_call(lab):
    lab.write(choice_rows(1))
    lab.server.respond = lambda _call: Fails(400, "Not yet.")
    run = lab.run().run
    lab.take_calls()
    attempt, slot = Attempt(run=run, number=1, pool="shared"), Slot(row=0, model="openai/m", repeat=1)

    async def deliver_twice(site):
        spec = (await planned_run(site.bus, run)).spec
        page = await question_page(site.bus, spec.manifest, 0)
        work = answer_work(spec, attempt, page.id, page.questions[0].question, slot)
        await topology.ensure_lane(site.bus, subjects.ASKING, "shared", subjects.lane_of(slot.model))
        await site.bus.publish_all([work, work])

    lab.server.respond = lambda call: Says(choose(call, "right"), delay=1)
    for _ in range(2):
        lab.start_worker("runner judge --model openai/m --concurrency 1")
    lab.inspect(deliver_twice)
    eventually(lambda: not lab.inspect(lambda site: topology.queued(site.bus, subjects.ASKING, attempt)))

    report = lab.run()

    assert figures(report, "mean", "planned", "scored") == [(1, 1, 1)]
    paid = report.spend[0].paid
    assert (paid.calls, paid.input_tokens, len(lab.server.calls)) == (1, 10, 1)


def test_events_twice_and_in_any_order_give_the_same_report(lab, monkeypatch):
    lab.write([*choice_rows(10), *long_rows(4)])
    lab.server.respond = with_judge({4: 0.7, 2: 0.3})
    report = lab.run(judges="openai/j", repeats=2)
    jumbled = lab.inspect(read_log) * 2
    random.Random(0).shuffle(jumbled)
    monkeypatch.setenv("CABBAGE_HOME", str(lab.folder / "other"))

    write_log(lab, jumbled)

    assert cabbage.report() == report


def test_unreadable_and_misplaced_events_are_shown_and_change_no_score(lab):
    lab.write(choice_rows(2))
    lab.server.respond = lambda call: Fails(400, "No.") if "number 1?" in call.text else choose(call, "right")
    report = lab.run()
    scored = next(payload for _, payload in lab.inspect(read_log) if b"answer.scored" in payload)
    from_a_runner = (subjects.run_log("answer", report.run), scored.replace(b'"row":0', b'"row":1'))
    from_the_future = (subjects.run_log("judge", report.run), scored.replace(b"scored.v", b"scored.v9"))

    write_log(lab, [from_a_runner, from_the_future, (subjects.run_spec("r-broken"), b"{")])
    write_log(lab, [(subjects.run_life(report.run), b'{"type":"attempt.paused.v1"}')])

    assert lab.run().results == report.results
    reasons = " ".join(message["reason"] for message in lab.json("status latest")["quarantined"])
    assert all(words in reasons for words in ("does not belong", "a newer cabbage", "not a JSON object"))
    assert "in quarantine: 3" in str(cabbage.report())


def test_nothing_that_a_runner_can_read_holds_a_reference(lab):
    lab.write(long_rows(2))
    lab.server.respond = with_judge({4: 1})
    lab.run(judges="openai/j")

    with_reference = {
        subject.split(".")[1] for subject, data in lab.inspect(read_log) if b"expert's words" in data
    }

    assert with_reference == {"questions", "verdicts"}
    assert not any("expert's words" in call.text for call in lab.server.calls if call.model == "m")


def test_a_runners_work_is_the_same_whatever_the_reference():
    spec = decode(*next(sample for sample in SAMPLES if ".spec." in sample[0]), RunPlanned).spec
    slot = Slot(row=0, model=spec.models[0].name, repeat=1)
    questions = [
        Question(
            id=key, type="choice", text="?", options=("oats", "rye"), answers=(key,), metadata={"key": key}
        )
        for key in ("oats", "rye")
    ]

    one, other = (encode(answer_work(spec, ATTEMPT, "cause", question, slot)) for question in questions)

    assert one == other


@pytest.mark.parametrize("until_decided", [False, True])
def test_scoring_work_that_is_lost_is_planned_again_at_no_cost(lab, monkeypatch, until_decided):
    lab.write(choice_rows(60))
    lab.server.respond = lambda call: choose(call, call.model)
    publish, lost = Bus.publish_unconfirmed, []

    async def lossy(bus, work):
        if isinstance(work, ScoreAnswer) and work.slot.row % 7 == 0 and work.slot not in lost:
            lost.append(work.slot)
        else:
            await publish(bus, work)

    monkeypatch.setattr(Bus, "publish_unconfirmed", lossy)
    report = lab.run(models=["openai/right", "openai/wrong"], until_decided=until_decided)

    assert lost and (report.status, figures(report, "mean", "missing")) == ("complete", [(1, 0), (0, 0)])
    assert len({(call.model, call.text) for call in lab.server.calls}) == len(lab.server.calls)
