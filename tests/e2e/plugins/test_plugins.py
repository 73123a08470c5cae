import asyncio
import logging
import os
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy
import pytest

from cabbage.models import BadRequestError, Message, Reply, Request, RetryError, StopError
from cabbage_contracts.errors import InputError
from cabbage_contracts.values import calls
from cabbage_infra.llm.endpoint import Endpoint
from cabbage_infra.llm.providers import registry
from cabbage_infra.llm.providers.registry import ProviderSettings, check_name
from cabbage_infra.llm.providers.targets import check_ready, resolve
from tests.e2e.plugins.support import EXAMPLE, install, picture
from tests.integration.infra.llm.calling import SCHEMA, Caller, until
from tests.support.lab import figures
from tests.support.planted import choice_rows, long_rows

NOTHING = ProviderSettings(env={})


@pytest.fixture(params=["Scripted", "AsyncScripted"])
async def farm(request, tmp_path, monkeypatch):
    install(monkeypatch, tmp_path, farm=request.param)
    from tests.e2e.plugins.samples import script

    built, endpoints = [], []
    script.build, script.complete = built.append, lambda _request: "ok"

    def caller(concurrency=4, **settings):
        stopping = asyncio.Event()
        endpoints.append(Endpoint("farm/leaf/7b", ProviderSettings({}, **settings), concurrency, stopping))
        return Caller(endpoints[-1], stopping)

    yield SimpleNamespace(script=script, built=built, caller=caller)
    for endpoint in endpoints:
        await endpoint.aclose()


def doing(*outcomes):
    left = list(outcomes)

    def act(_argument):
        outcome = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return act


async def test_a_plugin_is_built_once_and_gets_the_whole_request(farm):
    got, caller, images = [], farm.caller(), (picture("red"), picture("green"))

    def complete(request):
        got.append(repr(request) + repr(request.messages[1].images))
        request.extra.clear()
        return Reply("Rust \ud83c", finish="length", input_tokens=numpy.int64(7), output_tokens=-1)

    farm.script.complete = complete
    system = calls.Message(role="system", text="Be brief.")
    done = await caller.ask(before=[system], images=images, schema=SCHEMA, logprobs=True, extra={"top_p": 1})
    farm.script.complete = doing("ok")
    await caller.ask_many(8)

    messages = (Message(role="system", text="Be brief."), Message(role="user", text="Which pest?"))
    sent = Request(messages=messages, schema=SCHEMA, temperature=0.0, max_tokens=100, extra={"top_p": 1})
    assert (farm.built, got) == (["leaf/7b"], [repr(sent) + repr(images)])
    assert (done.reply.text, done.reply.finish, done.logprobs) == ("Rust \ufffd", "length", None)
    assert done.reply.usage == calls.Usage(input_tokens=7, output_tokens=100, estimated=True)
    assert (done.reply.sent["top_logprobs"], done.reply.sent["extra"]) == (0, {"top_p": 1})


async def test_the_three_exceptions_retry_fail_and_halt(farm):
    caller = farm.caller(max_retries=2)
    farm.script.complete = doing(RetryError("busy", after=0), RetryError(), "ok")
    assert (await caller.ask()).reply.text == "ok"
    assert caller.retries == ["rate_limit", "outage"]

    for error, cause, halts in [
        (RetryError("so busy", after=0), "rate_limit", False),
        (RetryError("not today", after=86_400), "rate_limit", True),
        (BadRequestError("bad temperature"), "bad_request", False),
        (StopError("no licence"), "setup", True),
    ]:
        farm.script.complete = doing(error)
        failure = await caller.failure()
        assert (failure.cause, failure.halts, str(error) in str(failure)) == (cause, halts, True)


async def test_whatever_else_it_does_is_a_failure_and_twenty_in_a_row_halt_it(farm):
    caller = farm.caller()
    raised = [KeyError("k"), SystemExit(1), StopIteration(), asyncio.CancelledError(), TimeoutError()]
    returned = [None, b"A", {"answer": "A"}, Reply(None), Reply("A", finish="eos")]
    farm.script.complete = doing(*(raised + returned) * 2)

    failures = [await caller.failure() for _ in range(20)]

    assert [failure.halts for failure in failures] == [False] * 19 + [True]
    assert "raised KeyError: 'k'" in str(failures[0]) and "returned a dict" in str(failures[7])


async def test_a_failed_constructor_halts_and_is_tried_again_by_the_next_attempt(farm):
    caller = farm.caller()
    farm.script.build = doing(OSError("no weights"), RetryError(after=0), None)

    failure = await caller.failure()

    assert failure.halts and "can't start (OSError: no weights)" in str(failure)
    assert (await caller.ask()).reply.text == "ok"


@pytest.mark.parametrize("step", ["build", "complete"])
async def test_code_that_blocks_leaves_the_event_loop_free(farm, step):
    entered, go_on = threading.Event(), threading.Event()
    setattr(farm.script, step, lambda _: entered.set() or (go_on.wait(30) and "ok"))

    call = asyncio.create_task(farm.caller().ask())
    await until(entered.is_set)

    assert not call.done()
    go_on.set()
    assert (await call).reply.text == "ok"


async def test_a_call_that_timed_out_still_counts_against_the_concurrency(farm):
    entered, go_on = [], threading.Event()
    farm.script.complete = lambda request: entered.append(request) or go_on.wait(30)
    caller = farm.caller(concurrency=1, timeout=0.1, max_retries=0)

    while not entered:
        await caller.failure()
    failure = await caller.failure()

    assert len(entered) == 1 and "The plug-in gave no reply within 0.1 s" in str(failure)
    go_on.set()


def test_a_broken_plugin_is_named_and_breaks_no_other_provider(tmp_path, monkeypatch):
    targets = {"lost": "no_such_module:Model", "odd": "script", "twin": "Sound", "farm": "Sound"}
    install(monkeypatch, tmp_path, **targets)
    install(monkeypatch, tmp_path, "other-models", twin="Sound")

    for name, said in [
        ("lost/m", "can't be imported.*No module named 'no_such_module'.*farm-models"),
        ("odd/m", "not a class with a `complete` method"),
        ("twin/m", "farm-models and other-models"),
        ("farn/m", "Did you mean farm/m"),
    ]:
        with pytest.raises(InputError, match=said):
            check_ready(name, NOTHING)
    check_ready("farm/m", NOTHING)


def test_built_in_providers_never_look_for_plugins(monkeypatch):
    monkeypatch.delattr(registry, "installed_plugins")

    assert resolve("ollama/m", NOTHING).api == "ollama"


def test_a_remote_submitter_need_not_have_the_plugin(caplog):
    with caplog.at_level(logging.INFO, "cabbage"):
        check_name("opnai/m", NOTHING, remote=True)

    assert "needs a worker that serves it. Did you mean openai/m?" in caplog.text
    with pytest.raises(InputError, match="provider/model"):
        check_name("farm", NOTHING, remote=True)


def test_a_plugin_answers_judges_and_sits_in_a_team(lab, monkeypatch):
    install(monkeypatch, lab.folder, farm="Seated")
    lab.write([*choice_rows(2), *long_rows(1)])

    report = lab.run(models=["farm/m", "agents/farm/m"], judges="farm/j")

    assert report.status == "complete"
    assert {row for row in figures(report, "model", "metric", "mean") if row[1] != "specificity"} == {
        (model, metric, mean)
        for model, accuracy in (("farm/m", 0), ("agents/farm/m", 1))
        for metric, mean in (("accuracy", accuracy), ("correctness", 4), ("conciseness", 4))
    }


def test_the_example_is_installed_conforms_and_is_served_by_a_worker_that_alone_has_it(lab):
    source = shutil.copytree(EXAMPLE, lab.folder / "source")
    pip = "-m pip install --no-index --no-deps --no-build-isolation --no-cache-dir --target site"
    subprocess.run([sys.executable, *pip.split(), source], check=True, capture_output=True)
    with_toy = os.environ | {"PYTHONPATH": str(lab.folder / "site")}
    colours = ["green", "yellow", "red", "blue"]
    for colour in colours:
        (lab.folder / f"{colour}.png").write_bytes(picture(colour))
    row = {"question": "What colour is the leaf?", "options": colours}
    lab.write([row | {"answer": colour, "images": [f"{colour}.png"]} for colour in colours])

    checked, _ = lab.finish(lab.start("conform toy/colours", env=with_toy))
    worker = lab.start("worker runner ingest judge --model toy/colours", env=with_toy)
    report = lab.run(models="toy/colours", remote=True)

    assert [line[:4] for line in checked.splitlines()] == ["pass"] * 8
    assert figures(report, "mean", "scored") == [(1, 4)]
    worker.terminate()
    lab.finish(worker)
