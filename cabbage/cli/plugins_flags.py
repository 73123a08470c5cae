"""The flags of `conform`."""

from argparse import ArgumentParser
from collections.abc import Callable


def add_plugins(command: Callable[[str, str, str], ArgumentParser]) -> None:
    conform = command("conform", "conforming", "check a plugged-in model, with a few real calls")
    conform.add_argument("name", metavar="NAME/MODEL", help="the plug-in's name, then the model's")
    conform.add_argument("--config", metavar="FILE", help="a TOML file with the model's settings")
    conform.add_argument("--json", action="store_true", help="print JSON")
