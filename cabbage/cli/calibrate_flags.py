"""The flags of `study calibrate`."""

from argparse import ArgumentParser

from cabbage.cli.findings_flags import add_output_flags

USUAL_LIMIT = 200


def add_calibrate(command: ArgumentParser) -> None:
    command.add_argument(
        "sources", nargs="*", metavar="FILE", help="filled sheets, each named after its rater"
    )
    writing = command.add_argument_group("writing a sheet")
    writing.add_argument("--sheet", metavar="FILE", help="a new .xlsx or .csv (default: ratings-RUN.xlsx)")
    writing.add_argument("--limit", type=int, metavar="N", help=f"at most N answers (default: {USUAL_LIMIT})")
    writing.add_argument("--seed", type=int, metavar="N", help="for the sample and its order (default: 0)")
    reading = command.add_argument_group("reading sheets")
    reading.add_argument(
        "--ratings", nargs="+", action="extend", default=[], metavar="FILE", help="the same as FILE"
    )
    reading.add_argument("--rater", metavar="NAME", help="whose they are, if no `rater` column says")
    reading.add_argument(
        "--encoding", metavar="NAME", help="of CSV files, such as cp1252 (default: detected)"
    )
    reading.add_argument(
        "--forget", action="append", default=[], metavar="RATER", help="withdraw that rater's ratings"
    )
    add_output_flags(command, plots_unasked=True)
