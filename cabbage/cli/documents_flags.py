"""The flags of `index` and `search`."""

from argparse import ArgumentParser
from collections.abc import Callable


def add_documents(command: Callable[[str, str, str], ArgumentParser]) -> None:
    index = command("index", "documents", "add your own documents to those that the agent team searches")
    index.add_argument(
        "sources",
        nargs="+",
        metavar="PATH",
        help="a PDF, Markdown, HTML, text or JSON Lines file, or a folder of them",
    )
    index.add_argument("--replace", action="store_true", help="start anew, with only these paths")
    index.add_argument(
        "--embedder",
        metavar="NAME",
        help="a Hub model or folder with ONNX weights, or `none` for keywords only "
        "(default: the index's own, at first Xenova/all-MiniLM-L6-v2)",
    )
    index.add_argument(
        "--skip-invalid", action="store_true", help="go on without bad files and lines, and count them"
    )

    search = command("search", "documents", "print the ten passages of those documents that best fit a query")
    search.add_argument("query", nargs="+", metavar="QUERY", help="a question, or some words")

    for printing in (index, search):
        printing.add_argument("--json", action="store_true", help="print JSON")
