"""The flags of `diagnose`."""

from argparse import ArgumentParser

from cabbage.cli.findings_flags import add_output_flags


def add_diagnose(command: ArgumentParser) -> None:
    add_output_flags(command, plots_unasked=False)
