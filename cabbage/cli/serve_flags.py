"""The flags of `serve`."""

from argparse import ArgumentParser


def add_serve(command: ArgumentParser) -> None:
    command.add_argument("--port", type=int, metavar="N")
