"""The Python API."""

import datetime
import inspect
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, get_args

from cabbage.config import Settings, environment, flags_of, load_settings
from cabbage.context import AppContext, blocking
from cabbage.workflows import cases, inspection, operations
from cabbage.workflows.runner_process import runner_process
from cabbage_contracts.errors import InputError, near_match
from cabbage_contracts.values.protocols import Protocol
from cabbage_infra.extras import require_extra
from cabbage_report.api import Report as Figures, RunRecord, answer_rows, as_text, flat

if TYPE_CHECKING:
    from pandas import DataFrame
    from sqlalchemy import Connection

Location = str | os.PathLike[str]


class Report(Figures):
    """A run's results, with what it spent and what a reader must know. It prints as its leaderboard."""

    def __repr__(self) -> str:
        return as_text(self, brief=True)

    def to_pandas(self, table: str = "results") -> "DataFrame":
        """Return the results, or another list of the report such as `overall`, as a data frame.

        The columns are the JSON's keys, as in the CSV: an interval is `ci95_low` and `ci95_high`.
        """
        require_extra("pandas", "A data frame")
        import pandas

        tables = {
            name: rows
            for name, rows in self.to_dict().items()
            if isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
        }
        if table not in tables:
            raise InputError(f"A report has no table {table!r}.{near_match(table, tables)}")
        return pandas.DataFrame(map(flat, tables[table]))


def run(
    sources: Location | Sequence[Location] = (),
    *,
    models: str | Sequence[str] = (),
    judges: str | Sequence[str] = (),
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    config: Location | None = None,
    fresh: bool = False,
    remote: bool = False,
    quiet: bool = False,
    home: Location | None = None,
    **settings: Any,
) -> Report:
    """Do what `cabbage run` does. A setting left at None comes from `config`, or else has its default.

    `variants` has the `[variant.NAME]` tables of a config file, by name. Without `models`, all are run.
    The same call resumes an unfinished run. One that can't finish is returned with the status
    `incomplete`; bad input raises `InputError` before any paid call.
    """
    _check_keywords("run", settings, inspect.signature(run).parameters)
    given = settings | {"sources": _listed(sources), "models": _listed(models), "judges": _listed(judges)}
    given["variant"] = variants and {name: dict(table) for name, table in variants.items()}
    chosen, env = load_settings(config, given), _env(home)
    with runner_process(chosen, env, remote=remote) as runner:
        found = operations.run(chosen, env, fresh=fresh, remote=remote, quiet=quiet, runner=runner)
    return Report(**vars(found))


def report(
    run: str | Report = "latest",
    *,
    by: str = "task",
    protocol: Protocol | None = None,
    accept_missing: bool = False,
    published: bool = False,
    home: Location | None = None,
) -> Report:
    """Do what `cabbage report` does. It calls no model."""
    if protocol not in (None, *get_args(Protocol)):
        raise InputError(f"protocol must be one of {', '.join(get_args(Protocol))}.")
    name = run.run if isinstance(run, Report) else str(run)
    found = inspection.report(
        _env(home), name, by=by, protocol=protocol, accept_missing=accept_missing, published=published
    )
    return Report(**vars(found))


def answers(run: str | Report = "latest", *, home: Location | None = None) -> "DataFrame":
    """Return what `cabbage export` writes as a data frame: one row for each planned answer.

    Each score is a column `score:NAME`, which is NaN where the answer has no such score.
    """
    require_extra("pandas", "A data frame")
    import pandas

    def read(connection: "Connection", record: RunRecord) -> list[dict[str, Any]]:
        rows = list(answer_rows(connection, record))
        for row in rows:
            scores = row.pop("scores").items()
            row.update({f"score:{name}": math.nan if score is None else score for name, score in scores})
        return rows

    async def look(context: AppContext) -> list[dict[str, Any]]:
        record = await context.find(run.run if isinstance(run, Report) else str(run))
        await context.warn_of_loss(record)
        return await context.read(read, record)

    return pandas.DataFrame(blocking(look)(_env(home)))


@dataclass(frozen=True)
class Answer:
    """A team's answer to a grower. Its fields are the keys of `cabbage ask --json`."""

    case: str
    turn: int
    answer: str | None
    approved: bool | None
    withheld: list[str]
    objections: list[str]
    images: list[dict[str, Any]]
    sources: list[dict[str, Any]]
    reasoning: str
    limits: list[str] = field(repr=False)
    steps: list[dict[str, Any]] = field(repr=False)
    usage: dict[str, Any] = field(repr=False)
    model: str = field(repr=False)
    key: str = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def ask(
    question: str,
    *,
    model: str | None = None,
    images: Location | Sequence[Location] = (),
    location: str | None = None,
    date: str | datetime.date | None = None,
    context: str | None = None,
    case: str | Answer | None = None,
    config: Location | None = None,
    fresh: bool = False,
    remote: bool = False,
    quiet: bool = False,
    home: Location | None = None,
    **settings: Any,
) -> Answer:
    """Do what `cabbage ask` does. To follow up, give an earlier answer or its id as `case`.

    Settings such as `offline` and `max_cost` are those of `run`. Look at `approved` before you pass the
    answer on. A step that fails raises `ServiceError`, and the same call goes on from that step.
    """
    _check_keywords("ask", settings, [*inspect.signature(ask).parameters, *flags_of()])
    earlier = case.case if isinstance(case, Answer) else case
    asking = cases.Asking(question, _listed(images), location, str(date) if date else None, context, earlier)
    loaded = load_settings(config, settings | ({"models": [model]} if model else {}))
    found = cases.ask(asking, loaded, _env(home), lambda _: None, fresh=fresh, remote=remote, quiet=quiet)
    return Answer(**cases.answer_as_json(*found))


def _check_keywords(function: str, settings: Mapping[str, Any], known: Iterable[str]) -> None:
    for name in settings.keys() - flags_of().keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}.{near_match(name, known)}")


def _listed(names: Location | Sequence[Location]) -> list[str]:
    try:
        return [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
    except TypeError:
        raise InputError(
            "Sources, images and models are names or paths. Write questions and images to files first."
        ) from None


def _env(home: Location | None) -> dict[str, str]:
    return environment() | ({"CABBAGE_HOME": os.fspath(home)} if home else {})


def _spell_out_settings(function: Any) -> None:
    """Name each setting in the signature and the docstring, for `help()` and a notebook's completion."""
    signature = inspect.signature(function)
    *parameters, _settings = signature.parameters.values()
    lines = [inspect.getdoc(function) or "", "", "Settings:"]
    for name, flag in flags_of().items():
        lines.append(f"    {name}: {flag.help}")
        if name not in signature.parameters:
            kind: Any = Settings.model_fields[name].annotation
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind | None)
            )
    function.__signature__ = signature.replace(parameters=parameters)
    function.__doc__ = "\n".join(lines)


_spell_out_settings(run)
