"""The flags of `study calibrate`."""

from argparse import ArgumentParser


def add_calibrate(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
