"""The flags of `compare`."""

from argparse import ArgumentParser


def add_compare(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
