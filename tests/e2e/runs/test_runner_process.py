"""A large run asks its models from a second process, which must stop, fail and die as the command does."""

import json
import os
import signal

import psutil
import pytest

from cabbage.config import Settings
from cabbage.workflows import runner_process
from cabbage.workflows.runner_process import FEWEST_ANSWERS, FEWEST_IN_FLIGHT
from tests.e2e.runs.test_stopping import Valve
from tests.integration.infra.servers.support import eventually_gone, kill
from tests.support.lab import eventually
from tests.support.model_server import Fails
from tests.support.planted import always_right, choice_rows, long_rows, right_on_seven_in_ten, with_judge

pytestmark = pytest.mark.skipif(not runner_process._spare_cores(), reason="it needs a second core")
COMMAND = f"run quiz.jsonl --model openai/m --concurrency {FEWEST_IN_FLIGHT}"


def runners_of(pid):
    children = psutil.Process(pid).children()
    return [child for child in children if "runner_main" in " ".join(child.cmdline())]


def hold_after(lab, allowed):
    """Start the command, and return it with its runner once every slot holds a call."""
    valve = lab.server.respond = Valve(right_on_seven_in_ten, allowed)
    process = lab.start(f"{COMMAND} --json")
    eventually(lambda: valve.held == FEWEST_IN_FLIGHT)
    (runner,) = runners_of(process.pid)
    return process, runner, valve


def test_a_ctrl_c_loses_no_call_and_a_kill_of_either_process_only_those_in_flight(lab):
    lab.write(choice_rows(FEWEST_ANSWERS))

    process, runner, valve = hold_after(lab, 100)
    calling = [each.raddr.port for each in runner.net_connections() if each.raddr]
    assert calling.count(int(lab.server.url.rpartition(":")[2])) == FEWEST_IN_FLIGHT
    os.killpg(process.pid, signal.SIGINT)
    next(line for line in process.stderr if "calls in flight" in line)
    valve.opened.set()
    out, _ = lab.finish(process, expect=130)
    assert json.loads(out)["results"][0]["scored"] == len(lab.server.calls) < FEWEST_ANSWERS
    assert not runner.is_running()

    process, runner, _ = hold_after(lab, 10)
    kill(psutil.Process(process.pid))
    assert eventually_gone(runner)

    process, runner, _ = hold_after(lab, 10)
    runner.kill()
    assert "the same command resumes" in lab.finish(process, expect=3)[1]

    lab.server.respond = right_on_seven_in_ten
    report = lab.json(COMMAND)
    assert (report["status"], report["results"][0]["mean"]) == ("complete", 0.7)
    assert len(lab.server.calls) == FEWEST_ANSWERS + 2 * FEWEST_IN_FLIGHT
    assert report["spend"][0]["paid"]["calls"] == len(lab.server.calls)


def test_its_halt_and_its_warning_reach_the_terminal(lab):
    lab.write(choice_rows(FEWEST_ANSWERS))
    lab.server.respond = lambda _: Fails(404, "The model `m` does not exist.")

    _, err = lab.cli(COMMAND, expect=3)

    assert "openai/m stopped" in err
    assert f"The address of openai/m is {lab.server.url}" in err


def test_the_command_asks_by_itself_if_the_process_cannot_start(lab, monkeypatch):
    monkeypatch.setattr(runner_process, "FEWEST_ANSWERS", 1)
    monkeypatch.setattr(runner_process, "_PROGRAM", "raise SystemExit(1)")
    lab.write(choice_rows(5))
    lab.server.respond = always_right

    assert lab.run(concurrency=FEWEST_IN_FLIGHT).results[0].scored == 5


def test_a_model_that_also_judges_keeps_one_limit_for_both_roles(lab, monkeypatch):
    monkeypatch.setattr(runner_process, "FEWEST_ANSWERS", 1)
    lab.write(long_rows(3))
    respond, runners = with_judge({5: 1}), []

    def watch(call):
        runners.extend(runners_of(os.getpid()))
        return respond(call)

    lab.server.respond = watch

    assert lab.run(judges="openai/m", concurrency=FEWEST_IN_FLIGHT).status == "complete"
    assert runners == []


@pytest.mark.parametrize(
    ("repeats", "quota", "is_started"),
    [(1, "max 100000", False), (10, "max 100000", True), (10, "100000 100000", False)],
    ids=["a small run", "a large run", "a container with one core's time"],
)
def test_the_process_is_started_only_where_it_may_pay(tmp_path, monkeypatch, repeats, quota, is_started):
    (quiz := tmp_path / "quiz.csv").write_text("question,answer\n" + "Which?,This\n" * (FEWEST_ANSWERS // 10))
    (limit := tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(runner_process, "_CPU_QUOTA", limit)
    settings = Settings(
        sources=[str(quiz)], models=["openai/m"], repeats=repeats, concurrency=FEWEST_IN_FLIGHT
    )

    with runner_process.runner_process(settings, {"OPENAI_API_KEY": "none"}, remote=False) as runner:
        assert (runner is not None) == is_started
