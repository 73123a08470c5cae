"""What the commands print, and how they refuse."""

import asyncio
import csv
import io
import json
import os
import pty
import shutil
import socket
from contextlib import suppress

import pytest
from pyarrow import parquet

import cabbage
from cabbage_report.render.report import as_text
from tests.support.in_process import cli
from tests.support.lab import figures
from tests.support.model_server import Fails, Says
from tests.support.planted import always_right, answer, choice_rows, long_rows, number, with_judge


def write_bad_file(lab):
    (lab.folder / "broken.jpg").write_bytes(b"not a photo")
    rows = choice_rows(5)
    rows[1]["answer"], rows[2]["images"], rows[3]["images"] = "no option", ["broken.jpg"], ["absent.jpg"]
    lab.write(rows)
    with (lab.folder / "quiz.jsonl").open("a") as file:
        file.write("{oops\n")


def test_bad_rows_are_reported_together_by_line_before_any_call(lab):
    write_bad_file(lab)

    out, err = lab.cli("run quiz.jsonl --model openai/m", expect=2)

    assert [line.partition("quiz.jsonl:")[2][0] for line in err.splitlines()[1:]] == ["2", "3", "4", "6"]
    assert (out, lab.server.calls, lab.json("runs")) == ("", [], {"runs": []})


@pytest.mark.isolated_commands
def test_check_says_what_it_understood_and_starts_nothing(lab):
    write_bad_file(lab)

    printed = lab.json("check quiz.jsonl", expect=2)

    assert [question["id"] for question in printed["questions"]] == ["q0", "q4"]
    assert [problem["line"] for problem in printed["problems"]] == [2, 3, 4, 6]
    assert "24 procedure, scored by a judge" in lab.cli("check starter")[0]
    assert list(lab.home.path.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("run quiz.jsonl", "--model"),
        ("run --model openai/m", "Name the questions"),
        ("run absent.jsonl --model openai/m", "absent.jsonl"),
        ("run quiz.jsonl --model opnai/m", "Did you mean openai/m"),
        ("run quiz.jsonl --model anthropic/m", "ANTHROPIC_API_KEY"),
        ("run quiz.jsonl --model openai/m --repeats 0", "repeats"),
        ("run quiz.jsonl --model openai/m --limit -1", "limit"),
        ("run quiz.jsonl --model openai/m --config absent.toml", "absent.toml"),
        ("run quiz.jsonl --model openai/m --config config.toml", "repets: there is no such setting"),
        ("report r-nothing", "cabbage runs"),
        ("rejudge latest", "--judge"),
        ("export latest -o answers.xlsx", "no .xlsx export"),
        ("worker runner", "--model"),
    ],
)
def test_bad_usage_is_one_plain_message(lab, line, says):
    lab.write(choice_rows(1))
    lab.config("repets = 2")

    ran = cli(line)

    assert (ran.status, ran.out, len(ran.err.splitlines()), lab.server.calls) == (2, "", 1, [])
    assert says in ran.err


def test_a_nats_server_that_is_not_there_is_named_without_its_password(lab, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        monkeypatch.setenv("CABBAGE_NATS_URL", f"nats://me:hunter2@{address}")

        _, err = lab.cli("runs", expect=3)

    assert address in err
    assert "hunter2" not in err


@pytest.mark.isolated_commands
def test_a_database_of_another_log_is_refused_before_any_call(lab):
    lab.write(choice_rows(2))
    lab.run()
    lab.take_calls()
    shutil.rmtree(lab.home.path / "jetstream")

    with pytest.raises(cabbage.ServiceError, match="another NATS log"):
        lab.run()
    assert lab.take_calls() == []


@pytest.mark.isolated_commands
def test_a_database_that_can_only_be_read_is_refused_before_any_call(lab):
    lab.write(choice_rows(2))
    lab.cli("run quiz.jsonl --model openai/first")
    lab.take_calls()
    # A later version of the format for writing makes it read-only, even for root.
    with (lab.home.path / "reports.sqlite").open("r+b") as file:
        file.seek(18)
        file.write(b"\x03")

    with pytest.raises(cabbage.ServiceError, match="readonly"):
        lab.run()
    assert lab.take_calls() == []


def test_a_config_file_and_dot_env_can_describe_a_whole_run(lab):
    (lab.folder / "study").mkdir()
    lab.write(choice_rows(5), "study/quiz.jsonl")
    (lab.folder / ".env").write_text("FARM_TOKEN=from-dot-env\n")
    (lab.folder / "study/run.toml").write_text(
        'sources = ["quiz.jsonl"]\nmodels = ["farm/leaf"]\nrepeats = 3\nlimit = 4\n'
        f'[endpoints.farm]\nbase_url = "{os.environ["OPENAI_BASE_URL"]}"\napi_key_env = "FARM_TOKEN"\n'
        '[model."farm/leaf".supports]\ntemperature = false\n'
    )

    (result,) = lab.json("run --config study/run.toml --repeats 2")["results"]

    assert (result["model"], result["scored"]) == ("farm/leaf", 8)
    assert all(
        "from-dot-env" in str(call.headers) and "temperature" not in call.body for call in lab.server.calls
    )


def test_an_endpoint_named_local_is_refused_rather_than_ignored(lab):
    lab.write(choice_rows(1))
    config = lab.config(f'[endpoints.local]\nbase_url = "{os.environ["OPENAI_BASE_URL"]}"')

    with pytest.raises(cabbage.InputError, match="another name"):
        lab.run(config=config)


def test_flags_win_over_a_models_own_table(lab):
    lab.write(choice_rows(1))

    lab.run(config=lab.config('[model."openai/m"]\ntemperature = 0.7\nmax_tokens = 99'), temperature=0)

    assert [(call.body["temperature"], call.body["max_completion_tokens"]) for call in lab.server.calls] == [
        (0, 99)
    ]


def test_latest_is_the_run_of_the_last_command(lab):
    lab.write(choice_rows(1))
    first, _ = lab.run(), lab.run(models="openai/n")

    lab.run()

    assert cabbage.report() == first


@pytest.mark.parametrize(
    "models", [["openai/a-model-with-a-very-long-name-indeed"], ["openai/one", "openai/two"]]
)
def test_a_narrow_terminal_gets_every_figure_within_its_width(lab, models):
    lab.write(choice_rows(9))
    report = lab.run(models=models, repeats=2)

    narrow = as_text(report, 80)

    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, as_text(report).splitlines()))
    assert set(narrow.split()) >= set(as_text(report).split()) - {"model", "rank", "1"}


def test_exports_have_a_row_for_each_planned_answer_in_every_format(lab):
    lab.write([row | {"metadata": {"licence": "CC BY"}} for row in long_rows(3)])
    usual = with_judge({4: 1})
    odd = {0: Fails(400, "No."), 1: answer("=1+1")}
    lab.server.respond = lambda call: (call.model == "m" and odd.get(number(call))) or usual(call)
    lab.run(judges="openai/j")

    rows = lab.export()
    table = list(csv.DictReader(io.StringIO(lab.cli("export latest --format csv")[0])))
    lab.cli("export latest -o rows.parquet")

    assert [(row["status"], row["answer"], row["metadata"]["licence"]) for row in rows] == [
        ("missing", None, "CC BY"),
        ("scored", "=1+1", "CC BY"),
        ("scored", "m on 2", "CC BY"),
    ]
    assert rows[2]["prompt"][0]["text"] in [call.text for call in lab.server.calls]
    column = "score:correctness@openai/j"
    assert [(row["answer"], row[column]) for row in table] == [("", ""), ("'=1+1", "4.0"), ("m on 2", "4.0")]
    assert parquet.read_table("rows.parquet")[column].to_pylist() == [None, 4, 4]


def test_reports_keep_text_as_text_in_every_format(lab):
    lab.write(choice_rows(2, category="=a|b & 5% <i>\x1b[2J"))
    lab.run()

    def shown(kind):
        return lab.cli(f"report latest --by category --format {kind}")[0]

    assert "\x1b" not in shown("table")
    assert r"| =a\|b \& 5% \<i\> \[2J | accuracy | 1 | openai/m | 1.000 |" in shown("md")
    assert r"=a\textbar{}b \& 5\% \textless{}i" in shown("latex")
    (row,) = csv.DictReader(io.StringIO(shown("csv")))
    assert (row["category"][:3], row["mean"], row["ci95_high"], row["status"]) == (
        "'=a",
        "1.0",
        "1.0",
        "complete",
    )


def test_a_terminal_gets_redrawn_progress_and_a_pipe_gets_none(lab):
    lab.write(choice_rows(12))
    lab.server.respond = lambda call: Says(always_right(call), delay=0.1)
    screen, terminal = pty.openpty()
    process = lab.start(
        "run quiz.jsonl --model openai/m --concurrency 1 --json",
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    drawn = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
        while chunk := reader.read(4096):
            drawn += chunk

    assert json.loads(lab.finish(process)[0])["status"] == "complete"
    assert all(fact in drawn for fact in (b"\x1b[2K", b"s left", b"100% right", b"12/12"))
    assert "\x1b" not in "".join(lab.cli("run quiz.jsonl --model openai/n"))


def test_the_api_works_inside_a_running_loop_as_in_a_notebook(lab):
    lab.write(choice_rows(3))

    async def cell():
        return cabbage.run(lab.folder / "quiz.jsonl", models="openai/m", quiet=True), cabbage.report()

    ran, reported = asyncio.run(cell())

    assert ran == reported
    assert isinstance(ran, cabbage.Report)
    assert figures(ran, "mean") == [(1,)]
    assert ran.to_dict() == lab.json("report latest")
    assert "95% interval" in repr(ran)
