"""The flags of `serve`."""

from argparse import ArgumentParser

USUAL_PORT = 8642


def add_serve(command: ArgumentParser) -> None:
    command.add_argument(
        "--port", type=int, default=USUAL_PORT, metavar="N", help=f"0 takes any free one ({USUAL_PORT})"
    )
    command.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="where it listens (127.0.0.1); beyond loopback, readers need a token (CABBAGE_SERVE_TOKEN)",
    )
