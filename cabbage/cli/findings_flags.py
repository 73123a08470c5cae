"""The flags that the commands which print findings share."""

from argparse import ArgumentParser


def add_output_flags(command: ArgumentParser, *, plots_unasked: bool) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
    command.add_argument("--format", default="table", choices=("table", "md", "latex"))
    default = " (default: STUDY-RUN.png)" * plots_unasked
    command.add_argument("--plot", metavar="FILE", help=f"draw it into a .png, .svg or .pdf file{default}")
    if plots_unasked:
        command.add_argument("--no-plot", action="store_true", help="draw nothing")
