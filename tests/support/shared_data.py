"""Public data that can't be redistributed, and so is not in the repository."""

import os
from pathlib import Path

import pytest

from tests.support.lab import REPOSITORY

_FOLDER = Path(os.environ.get("CABBAGE_TEST_DATA", REPOSITORY.parent / "shared/data")).absolute()


def shared(name):
    if not (path := _FOLDER / name).exists():
        pytest.skip(f"{name} is not in {_FOLDER}; set CABBAGE_TEST_DATA")
    return path
