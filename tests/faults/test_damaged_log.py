"""A run of 200 questions with accuracy 0.5, whose log loses the end of a stream."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import urllib.request
from contextlib import contextmanager
from unittest.mock import patch
from urllib.error import HTTPError

import pytest

import cabbage
from cabbage_contracts.messages import subjects
from cabbage_contracts.values.runs import SHARED_POOL
from cabbage_infra.audit.links import Links
from cabbage_infra.audit.seal import keep_notes
from cabbage_infra.bus.topology import ensure_lane, ensure_pool
from cabbage_infra.servers import programs
from cabbage_ingest.scheduler import checkpoints
from tests.e2e.audit.support import bundled, home
from tests.support.damage import cut, forget_database
from tests.support.in_process import command
from tests.support.lab import eventually, figures
from tests.support.model_server import Fails
from tests.support.planted import always_right, choice_rows, choose, number

RUN = "run quiz.jsonl --model openai/m --json"


def right_on_the_first_half(call):
    return choose(call, "right" if number(call) < 100 else "wrong")


@pytest.fixture
def first(lab):
    lab.write(choice_rows(200))
    lab.server.respond = right_on_the_first_half
    report = lab.run()
    assert (report.status, figures(report, "mean"), len(lab.take_calls())) == ("complete", [(0.5,)], 200)
    return report


def answers_in(lab):
    return len(lab.inspect(lambda site: site.bus.counts(subjects.ANSWERS, subjects.answer("*"))))


def check_bundle(report):
    verified = command("audit", "verify", bundled(report.run), "--digest", report.seal, "--json").json
    assert (verified["verified"], verified["status"], verified["faults"]) == (True, "complete", [])
    assert [row["mean"] for row in verified["results"]] == [row.mean for row in report.results]


def page(address, path):
    try:
        return 200, urllib.request.urlopen(address + path).read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


@pytest.mark.parametrize("keeps_database", [True, False], ids=["database ahead", "database rebuilt"])
def test_lost_questions_make_every_reading_incomplete_until_the_run_stores_them(lab, first, keeps_database):
    cut(lab.home, "QUESTIONS", 0.6)
    if not keeps_database:
        forget_database(lab.home)

    with home(lab):
        for by in ("task", "model", "type", "category"):
            report = cabbage.report(first.run, by=by)
            assert (report.status, report.seal, report.overall) == ("incomplete", None, ())
            assert [sum(each) for each in zip(*figures(report, "planned", "missing"), strict=True)] == [
                200,
                100,
            ]
            assert "100 of its questions" in report.notes[0]
        assert command("runs", "--json").json["runs"][0]["status"] == "incomplete"
        assert command("status", first.run, "--json").json["status"] == "incomplete"
        assert command("export", first.run).status == 3
        mailed = command("report", first.run, "--format", "html")
        assert (mailed.status, first.seal in mailed.out) == (3, False)
        assert command("audit", "bundle", first.run, "-o", "damaged.bundle").status == 1
        assert command("audit", "verify", "damaged.bundle", "--json").json["status"] == "incomplete"
        with pytest.raises(cabbage.CabbageError, match="100 of the questions"):
            command("compare", first.run)

        again = lab.run()

        assert (again.status, again.seal, again.results) == ("complete", first.seal, first.results)
        assert lab.server.calls == []


def test_answers_lost_after_a_kill_are_asked_again_and_no_score_of_theirs_survives(lab):
    async def stalls_near_the_end(call):
        if number(call) >= 160:
            await asyncio.sleep(600)
        return right_on_the_first_half(call)

    lab.write(choice_rows(200))
    lab.server.respond = stalls_near_the_end
    killed = lab.start(RUN)
    eventually(lambda: any(number(call) >= 160 for call in lab.server.calls))
    eventually(lambda: cabbage.report("latest").results[0].scored >= 150)
    os.killpg(killed.pid, signal.SIGKILL)
    cut(lab.home, "ANSWERS", 0.5)
    lab.take_calls()
    lab.server.respond = always_right

    with home(lab):
        left, damaged = answers_in(lab), cabbage.report("latest")
        mended = lab.run()

        assert re.search(r"lost .* of its answers", damaged.notes[0])
        assert 70 <= left <= 80
        assert len(lab.server.calls) == 200 - left
        # All that was wrong had been lost, so a surviving score would show.
        assert (mended.run, mended.status, figures(mended, "mean")) == (damaged.run, "complete", [(1.0,)])
        check_bundle(mended)


@pytest.mark.parametrize(("stream", "mean"), [("ANSWERS", 1.0), ("OUTCOMES", 0.505)])
def test_a_checkpoint_does_not_outlive_what_it_rests_on(lab, stream, mean):
    lab.write(choice_rows(200))
    lab.server.respond = lambda c: Fails(400, "No.") if number(c) == 199 else right_on_the_first_half(c)
    assert lab.run().status == "incomplete"
    cut(lab.home, stream, 0.3)
    lab.server.respond = always_right

    with home(lab):
        mended = lab.run()

    assert (mended.status, figures(mended, "mean")) == ("complete", [(mean,)])


@pytest.fixture
def checked_after(monkeypatch):
    """The sequence after which each look for stale results began."""
    starts, add_results = [], Links.add_results

    async def noted(self, after):
        starts.append(after)
        await add_results(self, after)

    monkeypatch.setattr(Links, "add_results", noted)
    return starts


@pytest.mark.parametrize("is_cut", [False, True], ids=["nothing lost", "later answers lost"])
def test_only_the_results_after_a_checkpoint_are_checked_unless_one_is_stale(lab, checked_after, is_cut):
    def run_up_to(limit):
        lab.server.respond = lambda c: Fails(400, "No.") if number(c) >= limit else right_on_the_first_half(c)
        assert lab.run().status == "incomplete"

    lab.write(choice_rows(200))
    run_up_to(100)
    with patch.object(checkpoints.Checkpoints, "save"):  # As if it were killed.
        run_up_to(199)
    if is_cut:
        cut(lab.home, "ANSWERS", 0.75)
    lab.take_calls()
    lab.server.respond = always_right

    with home(lab):
        mended = lab.run()

    asked = len(lab.server.calls)
    assert [bool(after) for after in checked_after] == ([True, False] if is_cut else [True])
    assert 40 < asked < 60 if is_cut else asked == 1
    assert (mended.status, figures(mended, "mean")) == ("complete", [((100 + asked) / 200,)])


def test_a_run_saves_checkpoints_as_it_goes(lab, checked_after, monkeypatch):
    async def stalls_until_saved(call):
        while number(call) == 199 and not saved:
            await asyncio.sleep(0.02)
        return Fails(400, "No.") if number(call) == 199 else right_on_the_first_half(call)

    async def only_the_first(*arguments):
        if not saved:
            await keep_notes(*arguments)
            saved.append(True)

    saved = []
    monkeypatch.setattr(checkpoints, "EVERY", 50)
    monkeypatch.setattr(checkpoints, "keep_notes", only_the_first)
    lab.write(choice_rows(200))
    lab.server.respond = stalls_until_saved
    assert lab.run().status == "incomplete"
    lab.take_calls()
    lab.server.respond = always_right

    resumed = lab.run()

    assert 0 not in checked_after
    assert (resumed.status, figures(resumed, "mean"), len(lab.server.calls)) == ("complete", [(0.505,)], 1)


def test_lost_scores_are_made_again_with_no_call(lab, first):
    cut(lab.home, "OUTCOMES", 0.6)

    damaged = lab.json(f"report {first.run}", expect=3)
    mended = json.loads(lab.cli(RUN)[0])

    assert (damaged["status"], damaged["seal"]) == ("incomplete", None)
    assert f"{damaged['results'][0]['missing']} of its scores" in damaged["notes"][0]
    assert (mended["run"], mended["status"], mended["results"][0]["mean"]) == (first.run, "complete", 0.5)
    assert lab.server.calls == []
    with home(lab):
        check_bundle(cabbage.report(first.run))


@pytest.mark.parametrize("share", [0.7, 0.99999])
def test_a_zeroed_end_costs_only_the_answers_that_were_there(lab, first, share):
    cut(lab.home, "ANSWERS", share, zeroed=True)

    damaged = lab.json(f"report {first.run}", expect=3)
    mended = json.loads(lab.cli(RUN)[0])

    assert damaged["status"] == "incomplete"
    assert (mended["status"], mended["results"][0]["mean"]) == ("complete", 0.5)
    assert 1 <= len(lab.server.calls) <= 200 * (1 - share) + 2
    with home(lab):
        check_bundle(cabbage.report(first.run))


def test_answers_that_another_run_asked_again_do_not_make_the_first_whole(lab, first):
    cut(lab.home, "ANSWERS", 0.4)
    lab.server.respond = always_right

    with home(lab):
        other = lab.run(lab.write(choice_rows(200), "renamed.jsonl"))
        lab.take_calls()
        damaged, mended = cabbage.report(first.run), lab.run()

        assert (damaged.status, damaged.seal) == ("incomplete", None)
        assert "lost" in damaged.notes[0]
        assert figures(mended, "mean") == figures(other, "mean") == [(1.0,)]
        assert lab.server.calls == []
        exported = map(json.loads, command("export", first.run).out.splitlines())
        assert {row["scores"]["accuracy"] for row in exported} == {1}
        bundle = bundled(first.run)
    with home(lab, "elsewhere"):
        assert command("audit", "import", bundle).status == 0
        imported = cabbage.report(first.run)
        assert (imported.status, imported.seal, imported.results) == ("complete", mended.seal, mended.results)


def test_a_backup_restores_what_was_lost_under_the_first_seal(lab, first):
    with home(lab):
        backup = bundled(first.run)
    cut(lab.home, "ANSWERS", 0.5)
    cut(lab.home, "OUTCOMES", 0.8)

    with home(lab):
        assert cabbage.report(first.run).status == "incomplete"
        assert command("audit", "import", backup).status == 0
        assert cabbage.report(first.run).seal == first.seal


def test_the_pages_name_the_loss_and_then_show_the_mended_run(lab, first):
    cut(lab.home, "QUESTIONS", 0.6)
    cut(lab.home, "ANSWERS", 0.4)
    lab.server.respond = always_right
    address = lab.start("serve --port 0").stdout.readline().strip().rstrip("/")

    before = {path: page(address, path) for path in ("/", "/runs", f"/runs/{first.run}")}
    lab.run()
    after = page(address, f"/runs/{first.run}")[1]

    assert {status for status, _ in before.values()} == {200}
    assert 'data-status="incomplete"' in before[f"/runs/{first.run}"][1]
    assert "100 of its questions" in before[f"/runs/{first.run}"][1]
    assert 'data-status="complete"' in after
    assert "<b>100.0%</b>" in after


@pytest.mark.parametrize("asked_again", [False, True], ids=["lost", "asked again by another run"])
def test_a_run_that_lost_only_replies_is_ranked_nowhere_until_it_is_mended(lab, asked_again):
    def claims():
        # A run's own route waits for the database to catch up.
        report = json.loads(page(address, f"/api/runs/{run}/report")[1])
        board = json.loads(page(address, f"/api/leaderboard{query}")[1])
        own = [cell for row in board["rows"] for cell in row["cells"].values() if cell["run"] == run]
        assert [cell["result"]["rank"] for cell in own] == [result["rank"] for result in report["results"]]
        assert board["recommendation"] == report["recommendation"]
        mailed = command("report", run, "--format", "html").out
        marked = {"damaged run" in text for text in (page(address, f"/{query}")[1], mailed)}
        return board["recommendation"]["model"], board["damaged"], {cell["complete"] for cell in own}, marked

    models = ["openai/good", "openai/poor"]
    lab.write(choice_rows(30))
    lab.server.respond = lambda call: choose(call, "right" if call.model == "good" else "wrong")
    run = lab.run(models=models).run
    cut(lab.home, "ANSWERS", 0.5)

    with home(lab):
        if asked_again:
            lab.run(lab.write(choice_rows(31)), models=models)
            lab.write(choice_rows(30))
        address = lab.start("serve --port 0").stdout.readline().strip().rstrip("/")
        editions = json.loads(page(address, "/api/leaderboard")[1])["editions"]
        query = "?edition=" + next(edition["key"] for edition in editions if run in edition["runs"])
        damaged = claims()
        lab.run(models=models)

        assert damaged == (None, [run], {False}, {True})
        assert claims() == ("openai/good", [], {True}, {False})


def test_a_shared_lane_delivers_new_work_after_its_queue_lost_its_end(lab):
    queue, stream = subjects.PLANNING, subjects.PLANNING.stream(SHARED_POOL)

    async def deliver(site, count):
        await ensure_pool(site.bus, SHARED_POOL)
        await ensure_lane(site.bus, queue, SHARED_POOL, "all")
        for _ in range(count):
            await site.bus.append_raw(queue.subject(SHARED_POOL, "all", "r-1"), b"%d" % count, after=None)
        lane = await site.bus.connection.jetstream().pull_subscribe_bind("all", stream.name)
        return [message.data for message in await lane.fetch(20, timeout=1)]

    assert len(lab.inspect(lambda site: deliver(site, 20))) == 20
    cut(lab.home, "WORK_PLAN_shared", 0.3)

    assert b"1" in lab.inspect(lambda site: deliver(site, 1))


def test_another_s_server_that_cannot_read_a_torn_stream_is_refused_until_it_is_restarted(lab, first):
    @contextmanager
    def started():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        line = [
            programs.nats_server(os.environ),
            "-js",
            "-sd",
            lab.home.path,
            "-a",
            "127.0.0.1",
            f"-p={port}",
        ]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
            assert any("Server is ready" in said for said in server.stderr)
            with patch.dict(os.environ, CABBAGE_NATS_URL=f"nats://127.0.0.1:{port}"):
                try:
                    yield
                finally:
                    server.terminate()

    cut(lab.home, "ANSWERS", 0.9, zeroed=True)

    if programs.nats_version(programs.nats_server(os.environ)) < (2, 10):
        with started():
            assert "Restart it" in lab.cli(RUN, expect=3)[1]
        assert lab.server.calls == []
    with started():
        assert figures(lab.run(same_model=True), "mean") == [(0.5,)]
    assert len(lab.server.calls) <= 21
