"""What a command is told: its settings, from a config file and flags, and its environment variables."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import (
    BaseModel,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from cabbage.setting_sections import (
    AskingSettings,
    BatchSettings,
    Flag,
    HubSettings,
    JudgingSettings,
    PaceSettings,
    PromptSettings,
    ReadingSettings,
    ScoringSettings,
    SpendingSettings,
    TeamSettings,
)
from cabbage.setting_tables import (
    Effort,
    JudgeSettings,
    ModelSettings,
    Name,
    VariantSettings,
    expanded,
)
from cabbage_agents.api import ablations_of, backbone_of, team_config
from cabbage_contracts.errors import InputError, explain, near_match
from cabbage_contracts.rules.names import checked_name
from cabbage_contracts.values.budget import Rate
from cabbage_contracts.values.calls import FIRST_ROOM, ModelSpec
from cabbage_contracts.values.runs import JudgeSpec
from cabbage_infra.llm.providers.registry import (
    EndpointConfig,
    ProviderSettings,
    effort_as_extra,
    is_in_process,
)
from cabbage_infra.secret_routes import check_server_routes, read_dot_env, shell_variables
from cabbage_infra.toml_files import read_toml

if TYPE_CHECKING:
    from cabbage_ingest.api import Problem, ReadOptions
    from cabbage_judge.api import Scoring

_SAMPLING_TEMPERATURE = 1.0
# Where a config file can set the same thing for one model or judge.
_ALSO_FOR_ONE = {
    **{key: ("model", key) for key in ("temperature", "max_tokens", "concurrency")},
    **{key: ("model", key) for key in ("requests_per_minute", "tokens_per_minute")},
    **{f"judge_{key}": ("judge", key) for key in ("style", "samples", "per_criterion")},
}
# In a file, `same_model` would vouch for every later move too.
_NOT_IN_A_FILE = {"same_model", "deployments", "barred"}


class Settings(
    AskingSettings,
    PromptSettings,
    JudgingSettings,
    ScoringSettings,
    ReadingSettings,
    HubSettings,
    TeamSettings,
    SpendingSettings,
    BatchSettings,
    PaceSettings,
):
    """Every config key. Each base class is a section of the help, and its docstring is the heading.

    Attributes:
        sources: The files, folders, suites or Hub data sets that hold the questions.
        timeout: The seconds that each attempt at a call may take.
        batch_poll_seconds: How often `--batch` asks whether a batch has ended.
        model, judge: Tables with the settings of one model, or of one judge.
        variant: Tables that each give a model its own name and settings. Without `models`, all are run.
        endpoints: Tables that each add a provider.
        agents: A table that overrides the agent team's roles, limits, gates and prompts.
    """

    unlisted = frozenset(_NOT_IN_A_FILE)

    sources: tuple[str, ...] = ()
    model: dict[str, ModelSettings] = Field({})
    judge: dict[str, JudgeSettings] = Field({})
    variant: dict[Name, VariantSettings] = Field({})
    endpoints: dict[str, EndpointConfig] = Field({})
    agents: dict[str, Any] = Field({})
    # By model, what `workflows.deployments` has found: its deployment, and why it must not be called.
    deployments: dict[str, str | None] = Field({})
    barred: dict[str, str] = Field({})

    @field_validator("model", "judge", mode="before")
    @classmethod
    def _is_not_a_name(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | list):
            raise ValueError(f'to name them, write {info.field_name}s = ["provider/model"]')
        return value

    @field_validator("variant", mode="before")
    @classmethod
    def _with_lists_expanded(cls, tables: object) -> object:
        if not isinstance(tables, dict) or not all(
            isinstance(t, dict | VariantSettings) for t in tables.values()
        ):
            raise ValueError("each variant is a table with a name, such as [variant.careful]")
        return {name: own for each, table in tables.items() for name, own in expanded(each, table).items()}

    @field_validator("type")
    @classmethod
    def _is_registered(cls, name: str | None) -> str | None:
        from cabbage_contracts.rules.question_types import QUESTION_TYPES

        return name and QUESTION_TYPES[name].name

    @field_validator("name")
    @classmethod
    def _can_name_a_run(cls, name: str | None) -> str | None:
        return None if name is None else checked_name(name)

    @field_validator("precision")
    @classmethod
    def _is_a_share(cls, value: float | None) -> float | None:
        if value is not None and not 0 < value < 1:
            raise ValueError("it must be above 0 and below 1, as a share of the metric's range, such as 0.02")
        return value

    @field_validator("margin")
    @classmethod
    def _is_a_gap(cls, value: float) -> float:
        if not 0 <= value < 1:
            raise ValueError("it must be at least 0 and below 1, as a share of the scale, such as 0.02")
        return value + 0.0

    @field_validator("map", mode="before")
    @classmethod
    def _as_table(cls, value: object) -> object:
        """Accept the list of FIELD=COLUMN that flags give, as well as a table."""
        from cabbage_ingest.api import ANSWER_FIELDS, parse_map

        if isinstance(value, dict):
            value = [f"{field}={column}" for field, column in value.items()]
        return parse_map(map(str, value), ANSWER_FIELDS) if isinstance(value, list) else value

    @field_validator("rubrics", mode="before")
    @classmethod
    def _as_rubric_table(cls, value: object) -> object:
        """Accept one rubric, or the list of [TASK=]FILE that flags give, as well as a table."""
        if isinstance(value, dict):
            return {key: os.fspath(file) if isinstance(file, Path) else file for key, file in value.items()}
        table: dict[str, str] = {}
        for each in map(str, value if isinstance(value, list | tuple) else [value]):
            key, _, file = ("", "", each) if Path(each).is_file() else each.rpartition("=")
            if table.setdefault(key or "*", file) != file:
                raise ValueError("two rubrics are given for the same questions; write each as TASK=FILE")
        return table

    @field_validator("scorers", mode="before")
    @classmethod
    def _as_scorer_list(cls, value: object) -> object:
        given = value if isinstance(value, list | tuple) else [value]
        return [os.fspath(each) if isinstance(each, Path) else each for each in given]

    @field_validator("endpoints")
    @classmethod
    def _has_no_in_process_name(cls, endpoints: dict[str, EndpointConfig]) -> dict[str, EndpointConfig]:
        if taken := next(filter(is_in_process, endpoints), None):
            raise ValueError(f"{taken}/ means a model in this process, so give the endpoint another name")
        if taken := next((name for name in endpoints if backbone_of(f"{name}/model")), None):
            raise ValueError(f"{taken}/ means a team of agents, so give the endpoint another name")
        return endpoints

    def check_has_sources(self) -> None:
        if not self.sources:
            raise InputError("Name the questions: a file, a folder, or a suite that `cabbage suites` lists.")

    def scoring(self) -> "Scoring":
        """Load the rubrics and the scorers."""
        from cabbage_judge.api import Scoring

        return Scoring.load(self.rubrics, self.scorers, self.judge_short, bool(self.judges))

    def reading(self, env: Mapping[str, str]) -> "ReadOptions":
        from cabbage_ingest.api import ANSWER_FIELDS, ReadOptions, RowRules

        columns = {field: column for field, column in self.map.items() if field not in ANSWER_FIELDS}
        return ReadOptions(
            rules=RowRules(
                self.type, columns, self.keys, self.cluster_by, question=self.question, labels=self.labels
            ),
            sheet=self.sheet,
            encoding=self.encoding,
            images="left_off" if self.no_images else "needed",
            image_source=self.images and self.images.expanduser().absolute(),
            fetch_images=self.fetch_images,
            context=not self.no_context,
            local_copy=self.data and self.data.expanduser().absolute(),
            revision=self.revision,
            subset=self.subset,
            split=self.split,
            keyless=self.scoring().keyless_tasks() if self.rubrics or self.scorers else (),
            env=env,
        )

    def blocking(self, problems: Sequence["Problem"]) -> list["Problem"]:
        return [problem for problem in problems if not (self.skip_invalid and problem.line)]

    def model_spec(self, name: str) -> ModelSpec:
        own = self.model.get(name, ModelSettings())
        temperature = self.temperature if own.temperature is None else own.temperature
        extra = own.extra | self.effort_as_extra(name, self.reasoning_effort)
        return self._spec(name, temperature, extra).capped(own.max_tokens or self.max_tokens)

    def effort_as_extra(self, name: str, effort: Effort | None) -> dict[str, JsonValue]:
        """Return a reasoning effort as the model's API takes it. A team's goes to its members instead."""
        if effort is None or backbone_of(name):
            return {}
        return effort_as_extra(name, effort, self.endpoints)

    def _spec(self, name: str, temperature: float | None, extra: dict[str, JsonValue]) -> ModelSpec:
        return ModelSpec(
            name=name,
            temperature=temperature,
            max_tokens=FIRST_ROOM,
            extra=extra,
            deployment=self.deployments.get(name),
        )

    def member_spec(self, team: str, name: str) -> ModelSpec:
        """Return a member's spec. The team's [model] table wins over the member's own."""
        table = self.model.get(team) or self.model.get(f"agents/{backbone_of(team)}", ModelSettings())
        own = table.model_dump(include={"temperature", "extra"})
        model = self.model_spec(name).model_copy(update={k: v for k, v in own.items() if v not in (None, {})})
        return model.capped(table.max_tokens) if table.max_tokens else model

    def contestants(self) -> dict[str, VariantSettings]:
        """Return a run's rows by name, in order. A plain model is a variant with no settings of its own."""
        rows: dict[str, VariantSettings] = {}
        for name in self.models:
            named = {
                each: own for each, own in self.variant.items() if name in (each, each.partition(":")[0])
            }
            if self.variant and not named and "/" not in name:
                raise InputError(
                    f"There is no variant {name!r}.{near_match(name, self.variant)} "
                    f"The config file has {', '.join(self.variant)}. A model is written provider/model."
                )
            rows |= named or {name: VariantSettings.model_construct(model=name)}
        for team in [own.model for own in rows.values() if self.ablations and backbone_of(own.model)]:
            rows |= {name: VariantSettings(model=name) for name in ablations_of(team)}
        for name, own in [*rows.items()] if self.photo_ablation else ():
            if own.images != 0:
                rows[f"{name}:images=0"] = own.model_copy(update={"images": 0})
        return dict(sorted(rows.items()))

    def evaluated(self) -> list[str]:
        """Return the models and teams that a run calls for its answers."""
        return sorted({own.model for own in self.contestants().values()})

    def called_for(self, names: Iterable[str]) -> list[str]:
        """Return the models behind these names, of which some may be teams'."""
        behind = (
            team_config(n, self.agents).members.values() if backbone_of(n) is not None else [n] for n in names
        )
        return sorted({name for members in behind for name in members})

    def judge_spec(self, name: str, by_protocol: float) -> JudgeSpec:
        own = self.judge.get(name, JudgeSettings())
        samples = own.samples or self.judge_samples
        usual = _SAMPLING_TEMPERATURE if samples > 1 else by_protocol
        temperature = usual if own.temperature is None else own.temperature
        extra = own.extra | self.effort_as_extra(name, own.reasoning_effort)
        model = self._spec(name, temperature, extra).capped(own.max_tokens)
        style = own.style or self.judge_style
        apart = self.judge_per_criterion if own.per_criterion is None else own.per_criterion
        # The simple style has one call for each criterion anyway.
        return JudgeSpec(model=model, style=style, samples=samples, per_criterion=apart and style == "full")

    def concurrency_of(self, name: str) -> int:
        # An in-process model makes one call at a time, so more slots would only keep work from other workers.
        if is_in_process(name):
            return 1
        usual = self.concurrency_of(backbone) if (backbone := backbone_of(name)) else self.concurrency
        return self.model.get(name, ModelSettings()).concurrency or usual

    def rate_of(self, name: str) -> Rate:
        own = self.model.get(name, ModelSettings())
        return Rate(
            requests_per_minute=own.requests_per_minute or self.requests_per_minute,
            tokens_per_minute=own.tokens_per_minute or self.tokens_per_minute,
        )

    def providers(self, env: Mapping[str, str]) -> ProviderSettings:
        capabilities = {name: own.supports for name, own in self.model.items() if own.supports}
        extras: dict[str, dict[str, JsonValue]] = {}
        for name, table in (*self.model.items(), *self.judge.items()):
            extras.setdefault(backbone_of(name) or name, {}).update(table.extra)
        for own in self.variant.values():
            for name in self.called_for([own.model]) if own.extra else ():
                extras.setdefault(name, {}).update(own.extra)
        return ProviderSettings(
            env, self.endpoints, capabilities, self.max_retries, self.timeout, extras, barred=self.barred
        )


def flags_of(section: type[BaseModel] = Settings) -> dict[str, Flag]:
    """Return the settings that have a flag, by name."""
    fields = section.model_fields.items()
    return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, Flag)}


def load_settings(config: str | os.PathLike[str] | None, given: Mapping[str, object]) -> Settings:
    """Read the config file. What is `given` wins over it, except where that is None or empty."""
    fields = _read_config(Path(config)) if config else {}
    for name, value in given.items():
        if value is None or value == []:
            continue
        fields[name] = value
        if name in _ALSO_FOR_ONE:
            table, key = _ALSO_FOR_ONE[name]
            fields[table] = {
                model: own.model_copy(update={key: None}) for model, own in fields.get(table, {}).items()
            }
    try:
        settings = Settings.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"Bad setting. {explain(error)}") from None
    return settings if settings.models else settings.model_copy(update={"models": tuple(settings.variant)})


def _read_config(path: Path) -> dict[str, Any]:
    """Return what a config file sets, with its paths taken as relative to that file."""
    settings = read_toml(path, Settings, "config file")
    if own := sorted(settings.model_fields_set & _NOT_IN_A_FILE):
        raise InputError(f"A config file can't set {own[0]}. Remove it from {path}, and see --same-model.")
    if any(".py" in str(scorer) for scorer in settings.scorers):
        raise InputError(
            f"A config file can't run code. Remove scorers from {path}, and use --scorer FILE.py."
        )
    beside = [(source, path.parent / source) for source in settings.sources]
    folders = {"images": settings.images, "data": settings.data, "prompt": settings.prompt}
    if settings.examples and _is_source(path.parent / settings.examples.expanduser()):
        folders["examples"] = settings.examples
    templates = {
        name: path.parent / Path(own.prompt).expanduser()
        for name, own in settings.variant.items()
        if own.prompt
    }
    return {name: getattr(settings, name) for name in settings.model_fields_set} | {
        "sources": [str(near) if _is_source(near) else source for source, near in beside],
        **{name: path.parent / folder.expanduser() for name, folder in folders.items() if folder},
        "variant": settings.variant
        | {
            name: settings.variant[name].model_copy(update={"prompt": str(file)})
            for name, file in templates.items()
        },
        "rubrics": {
            # A bare word that names no file is a built-in rubric.
            key: str(near) if (near := path.parent / file).suffix or near.exists() else file
            for key, file in settings.rubrics.items()
        },
    }


def _is_source(path: Path) -> bool:
    """Return whether the path is a file, a folder, or a task of a suite file."""
    return path.exists() or (path.parent.suffix == ".toml" and path.parent.is_file())


# These choose the server programs that are run, and a program can read every secret.
_SHELL_ONLY = ("PATH", "XDG_CACHE_HOME")


def environment() -> dict[str, str]:
    """Return the process's variables, over those in `.env` in the working folder.

    Nearly every command uses NATS, S3 and the database, so their credentials are checked here.
    """
    shell = shell_variables()
    written = read_dot_env(Path(".env"), shell)
    env = {name: value for name, value in written.items() if name not in _SHELL_ONLY} | shell
    if written:
        check_server_routes(env)
    return env
