"""The flags of `compare`."""

from argparse import ArgumentParser

from cabbage.cli.findings_flags import add_output_flags


def add_compare(command: ArgumentParser) -> None:
    command.add_argument("other", nargs="?", metavar="RUN", help="a second run, to compare with the first")
    for flag, metavar, meaning in (
        ("model", "P/M", "show one model against the others, or several among themselves"),
        ("task", "TASK", "show only this task"),
        ("metric", "METRIC", "show only this metric"),
    ):
        command.add_argument(
            f"--{flag}", action="append", default=[], metavar=metavar, help=f"{meaning}; may be repeated"
        )
    command.add_argument(
        "--disagreements",
        metavar="N|all",
        help="how many questions to list on which a pair disagrees (default: 5, or 100 in JSON)",
    )
    command.add_argument(
        "--by",
        default="task",
        choices=("task", "model", "category", "image_count", "type"),
        help="as in report",
    )
    command.add_argument(
        "--protocol", choices=("paper", "reference"), help="score by this protocol (default: the first run's)"
    )
    command.add_argument(
        "--accept-missing", action="store_true", help="compare on the questions that all models have"
    )
    add_output_flags(command, plots_unasked=False)
