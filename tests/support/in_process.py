"""Commands in the test's own process, on servers that stay up: each costs milliseconds, not seconds."""

import io
import json
import os
from contextlib import redirect_stdout
from importlib import import_module

import pytest

from cabbage.cli.parser import build_parser
from cabbage_infra.servers.local import use_servers


@pytest.fixture
def held(lab):
    with use_servers(lab.home, os.environ):
        yield lab


def printed(*words):
    """Standard output. An expected failure is raised."""
    arguments = build_parser().parse_args([str(word) for word in words])
    module, name = arguments.handler
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as output:
        getattr(import_module(f"cabbage.cli.{module}"), name)(arguments)
    return output.buffer.getvalue().decode()


def as_json(*words):
    return json.loads(printed(*words, "--json"))
