"""The flags of `diagnose`."""

from argparse import ArgumentParser


def add_diagnose(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
