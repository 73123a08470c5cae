"""The subsets that a data set's README declares in its front matter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cabbage_infra.errors import InputError

README = "README.md"
_MOST_CHARACTERS = 10_000_000


@dataclass(frozen=True)
class Subset:
    splits: Mapping[str, list[str]] | None = None  # patterns by split; None leaves it to the files' names
    folder: str = ""
    default: bool = False


def declared_subsets(readme: Path, label: str) -> dict[str, Subset]:
    import yaml

    try:
        with readme.open(encoding="utf-8-sig", errors="replace") as file:
            front = re.match(r"\s*---[ \t]*\n(.*?\n)??---", file.read(_MOST_CHARACTERS), re.DOTALL)
        card = yaml.safe_load(front[1] or "") if front else None
        return _subsets(card.get("configs") or []) if isinstance(card, dict) else {}
    except OSError as error:
        raise InputError(f"Can't read {readme} ({error.strerror}). Check its permissions.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        fault = error if isinstance(error, _CardError) else "it is not valid YAML"
        raise InputError(
            f"The front matter of the {README} of {label} can't be used: {fault}. "
            "Mend it in a local copy, or name a data file itself."
        ) from None


class _CardError(ValueError):
    pass


def _subsets(configs: object) -> dict[str, Subset]:
    if not isinstance(configs, list) or not all(isinstance(config, dict) for config in configs):
        raise _CardError("`configs` is not a list of subsets")
    return {
        _text(config.get("config_name"), "config_name"): Subset(
            _splits(config.get("data_files")),
            _text(config.get("data_dir") or "", "data_dir"),
            bool(config.get("default")),
        )
        for config in configs
    }


def _splits(files: object) -> dict[str, list[str]] | None:
    if files is None:
        return None
    if isinstance(files, dict):
        pairs = list(files.items())
    elif isinstance(files, list) and files and all(isinstance(entry, dict) for entry in files):
        pairs = [(entry.get("split"), entry.get("path")) for entry in files]
    else:
        pairs = [("train", files)]
    splits = {
        _text(split, "split"): [
            _text(path, "path") for path in (paths if isinstance(paths, list) else [paths])
        ]
        for split, paths in pairs
    }
    if len(splits) < len(pairs):
        raise _CardError("a subset names one split twice")
    return splits


def _text(value: object, field: str) -> str:
    if not isinstance(value, str | int | float):
        raise _CardError(f"a `{field}` is missing, or is not text")
    return str(value)
