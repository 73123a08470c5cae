"""The built-in rubrics, which are files that a user can copy, and loading one."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from cabbage_contracts.questions import QuestionType
from cabbage_contracts.runs import Rubric
from cabbage_infra.errors import InputError, explain

BUILT_IN: dict[QuestionType, Path] = {
    "long": Path(__file__).with_name("knowledge.toml"),
    "procedure": Path(__file__).with_name("procedural.toml"),
}


def load_rubric(path: Path) -> Rubric:
    try:
        return Rubric.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")), extra="forbid")
    except OSError as error:
        raise InputError(f"Can't read the rubric {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise InputError(f"The rubric {path} is not valid: {explain(error)}") from error
    except ValueError as error:
        raise InputError(f"The rubric {path} is not TOML: {error}") from error
