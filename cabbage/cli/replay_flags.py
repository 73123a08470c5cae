"""The flags of `replay` and `audit trace`."""

from argparse import ArgumentParser, _SubParsersAction
from collections.abc import Callable


def add_replay(command: Callable[[str, str, str], ArgumentParser]) -> None:
    replay = command("replay", "replaying", "rebuild the reports from the log, with no model call")
    replay.add_argument("run", nargs="?", metavar="RUN", help="a run whose leaderboard to print")
    replay.add_argument(
        "--until",
        metavar="TIME",
        help="change nothing, and print RUN, or the latest by then, as it stood at this ISO time "
        "(UTC unless it has a zone)",
    )
    replay.add_argument(
        "--database", metavar="URL", help="an empty SQLite or Postgres database to fill, in place of our own"
    )
    replay.add_argument("--json", action="store_true", help="print JSON")


def add_trace(actions: "_SubParsersAction[ArgumentParser]") -> None:
    trace = actions.add_parser(
        "trace",
        help="print how one question came to its scores",
        description="Print how one question came to its scores: source row, images, prompts, replies, "
        "a team's steps and verdicts.",
        allow_abbrev=False,
    )
    trace.set_defaults(handler=("tracing", "trace"))
    trace.add_argument("run", metavar="RUN", help="a run's id, the start of it, or `latest`")
    trace.add_argument(
        "question",
        metavar="QUESTION",
        help="its id, TASK/ID, TASK:ROW (its line or row in the source), or @N (its number in the run)",
    )
    trace.add_argument("--model", metavar="P/M", help="only this model's answers")
    trace.add_argument("--repeat", type=int, metavar="N", help="only this repeat, from 1")
    trace.add_argument("--json", action="store_true", help="print JSON, with every event whole")
