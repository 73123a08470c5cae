"""The flags with which an operator watches a worker."""

from argparse import ArgumentParser

LOG_FORMATS = ("text", "json")


def add_worker_flags(worker: ArgumentParser) -> None:
    watching = worker.add_argument_group("watching the worker")
    watching.add_argument(
        "--port", metavar="N", help="serve /healthz, /readyz and /metrics here (CABBAGE_WORKER_PORT, or off)"
    )
    watching.add_argument("--host", metavar="ADDRESS", help="where that port listens (127.0.0.1)")
    watching.add_argument(
        "--log-format", choices=LOG_FORMATS, help="of standard error (CABBAGE_LOG_FORMAT, or text)"
    )
