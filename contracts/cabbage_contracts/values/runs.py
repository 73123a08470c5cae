"""What a run is: its models and judges, what it takes from an earlier run, and its attempts."""

from collections.abc import Iterator
from math import ceil, floor
from typing import Literal

from pydantic import Field

from cabbage_contracts.values.base import Digest, ModelName, Token, Value, digest, holds, is_unset
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import Excerpt, Manifest, TaskPlan
from cabbage_contracts.values.metrics import FIRST_TYPES, IN_UNITS, ScorerSpec, TypeSpec
from cabbage_contracts.values.protocols import RULES, Protocol
from cabbage_contracts.values.questions import TypeName
from cabbage_contracts.values.rubrics import Criterion as Criterion, Rubric as Rubric, optional
from cabbage_contracts.values.teams import TeamSpec
from cabbage_contracts.values.variants import Variant

RewriteKind = Literal["rephrased", "summarised", "expanded"]
# The least and most words, in per cent of the original's.
LENGTHS: dict[RewriteKind, tuple[int, int]] = {
    "rephrased": (90, 110),
    "summarised": (40, 60),
    "expanded": (190, 210),
}


class Study(Value):
    name: str = Field(max_length=40, examples=["arena", "length", "prompt-format"])
    of: Token = Field(description="The run that is studied.")
    beside: Token | None = Field(None, description="The study's other run, with which this one is compared.")


class Rewrite(Value):
    """Another model's answers in other words. It stands in a run as a model of its own."""

    of: ModelName
    kind: RewriteKind
    rewriter: ModelSpec

    def words_wanted(self, original: int) -> tuple[int, int]:
        least, most = (original * share / 100 for share in LENGTHS[self.kind])
        return max(ceil(least), 1), max(floor(most), ceil(least), 1)


class EarlyStop(Value):
    of: Token = Field(description="The run that asked the questions, and a few beyond.")
    cutoffs: dict[str, int] = Field(description="For each task that stopped, how many questions it keeps.")
    dropped: dict[ModelName, dict[str, dict[TypeName, int]]] = optional(
        {}, "For each model that stopped sooner, how many of each task's first questions it has, by type."
    )


JudgeStyle = Literal["full", "simple"]
Outcome = Literal["complete", "incomplete", "interrupted", "cancelled"]
Status = Literal["running", "complete", "incomplete", "cancelled"]
Verdict = Literal["best", "within_margin", "undecided"]
SHARED_POOL = "shared"
# How the name of a model or a judge begins whose words came from a file.
IMPORTED = "imported/"


class JudgeSpec(Value):
    model: ModelSpec
    style: JudgeStyle = "full"
    samples: int = Field(1, ge=1, description="Above 1, the distribution is the frequency over that many.")
    per_criterion: bool = Field(False, description="In the full style, one call for each criterion.")
    trials: int = Field(
        1, ge=1, le=100, description="Above 1, a verdict is the mean of that many, each paid for."
    )

    @property
    def is_imported(self) -> bool:
        """Whether its verdicts came with imported answers. It is never called."""
        return self.model.name.startswith(IMPORTED)


class Generation(Value):
    """Part of the keys of a model's answers, and of the verdicts on them. `--fresh` raises it from 0."""

    model: ModelName
    number: int = Field(gt=0)
    rows: str | None = Field(
        None, description="Null for all; else a bitmap, lowest bit first, as base64 of its zlib compression."
    )

    def covers(self, row: int) -> bool:
        return self.rows is None or holds(self.rows, row)


class RunSpec(Value):
    """Everything that decides a run's results. Its hash is the run's id."""

    manifest: Manifest
    models: tuple[ModelSpec, ...] = Field(min_length=1)
    judges: tuple[JudgeSpec, ...] = ()
    rubrics: dict[TypeName, Rubric] = Field(default_factory=dict)
    repeats: int = Field(ge=1)
    seed: int
    protocol: Protocol
    prompt_version: int = Field(description="Of the answering prompts and the shuffle.")
    scorer_version: int = Field(description="Of how replies are read and judges are asked.")
    generations: tuple[Generation, ...] = ()
    answers_from: Token | None = Field(None, description="Take that run's answers, and ask for none.")
    accepted_missing: int = Field(0, description="How many answers and verdicts the run is complete without.")
    teams: dict[ModelName, TeamSpec] = Field(default_factory=dict, description="The models that are teams.")
    imported: Digest | None = Field(None, description="Of answers made elsewhere; no model is asked for any.")
    skipped_answers: int = Field(0, description="Bad rows of imported tables that were left out on request.")
    excerpt: Excerpt | None = Field(None, description="Where it has only some of an earlier run's questions.")
    study: Study | None = None
    rewrites: dict[ModelName, Rewrite] = Field(
        default_factory=dict, description="The models that are rewrites."
    )
    precision: float | None = Field(
        None, gt=0, lt=1, description="Rows are in the sample's order; a task stops at intervals this narrow."
    )
    margin: float | None = optional(None, "Rows are in the sample's order; it stops once the best is known.")
    stopped: EarlyStop | None = Field(None, description="Where its questions are those up to the cut-offs.")
    type_specs: dict[TypeName, TypeSpec] = Field(
        default_factory=dict, description="Of types other than choice, short, long and procedure."
    )
    variants: dict[ModelName, Variant] = Field(
        default_factory=dict,
        exclude_if=is_unset,
        description="The models that have a name or a prompt of their own.",
    )
    task_rubrics: dict[str, Rubric] = optional({}, "By task, for its questions that have no short answer.")
    scorers: tuple[ScorerSpec, ...] = optional((), "They score every answer, beside its type's own metrics.")

    @property
    def run_id(self) -> str:
        return f"r-{digest(self)[:10]}"

    @property
    def stands_for(self) -> str | None:
        """The run that stopped early, if this is what it kept. To users the two are one."""
        is_kept = self.stopped and self.stopped.of == self.answers_from and not self.accepted_missing
        return self.answers_from if is_kept else None

    @property
    def planned_answers(self) -> int:
        return sum(self.questions_for(model.name) for model in self.models) * self.repeats

    @property
    def planned_verdicts(self) -> int:
        judged = self.judged_types
        return sum(self.questions_for(m.name, judged) for m in self.models) * self.repeats * len(self.judges)

    @property
    def dropped(self) -> list[str]:
        """The models that have only the first questions of each task."""
        return [*self.stopped.dropped] if self.stopped else []

    @property
    def types(self) -> tuple[TypeName, ...]:
        """The types that its questions have, in the order in which reports show them."""
        known = (*FIRST_TYPES, *sorted(self.type_specs))
        return tuple(kind for kind in known if self.manifest.count((kind,)))

    @property
    def judged_types(self) -> tuple[TypeName, ...]:
        return tuple(filter(self.is_judged, self.types))

    @property
    def called_judges(self) -> list[JudgeSpec]:
        return [judge for judge in self.judges if not judge.is_imported]

    @property
    def judge_temperature(self) -> float:
        """The protocol's, unless all of the run's rubrics have one other for the `reference` protocol."""
        own = {rubric.reference_temperature for rubric in self.used_rubrics()}
        if self.protocol == "reference" and len(own) == 1 and (temperature := own.pop()) is not None:
            return temperature
        return RULES[self.protocol].judge_temperature

    @property
    def team_names(self) -> set[str]:
        """The names under which its teams are called. `teams` is by row, which may be a variant."""
        return {self.called(name).name for name in self.teams}

    def tasks_for(self, model: str) -> tuple[TaskPlan, ...]:
        """Return the tasks as far as that model was to be asked them."""
        if not (own := self.stopped and self.stopped.dropped.get(model)):
            return self.manifest.tasks
        return tuple(task.model_copy(update={"types": own[task.name]}) for task in self.manifest.tasks)

    def questions_for(self, model: str, types: tuple[TypeName, ...] | None = None) -> int:
        counts = (each for task in self.tasks_for(model) for each in task.types.items())
        return sum(count for kind, count in counts if types is None or kind in types)

    def is_asked(self, model: str, row: int) -> bool:
        if not (own := self.stopped and self.stopped.dropped.get(model)):
            return row < self.manifest.size
        return any(0 <= row - task.first_row < sum(own[task.name].values()) for task in self.manifest.tasks)

    def model(self, name: str) -> ModelSpec:
        return next(model for model in self.models if model.name == name)

    def called(self, name: str) -> ModelSpec:
        """Return a row's model or team as it is called, which for a variant is under another name."""
        model, variant = self.model(name), self.variants.get(name)
        return model.model_copy(update={"name": variant.model}) if variant else model

    def judge(self, name: str) -> JudgeSpec:
        return next(judge for judge in self.judges if judge.model.name == name)

    def type_spec(self, kind: TypeName) -> TypeSpec:
        """Return what scores a type without a judge. The user's scorers lead on open answers."""
        own = FIRST_TYPES.get(kind) or self.type_specs[kind]
        if not self.scorers:
            return own
        added = tuple(scorer.metric for scorer in self.scorers)
        metrics = added + own.metrics if kind == "short" else own.metrics + added
        return own.model_copy(update={"metrics": metrics})

    def is_judged(self, kind: TypeName) -> bool:
        return kind in self.rubrics or not self.type_spec(kind).metrics

    def rubric(self, kind: TypeName, task: str) -> Rubric:
        """Return the rubric by which a task's questions of a judged type are scored."""
        return self.rubrics[kind] if kind == "short" else self.task_rubrics.get(task, self.rubrics[kind])

    def used_rubrics(self) -> Iterator[Rubric]:
        """Yield the rubric of each task and judged type."""
        tasks = self.manifest.tasks
        return (self.rubric(kind, task.name) for task in tasks for kind in task.types if kind in self.rubrics)

    def criteria(self, kind: TypeName, task: str | None = None) -> list[Criterion]:
        """Return what a judge scores on a type of question, in one task or else in any."""
        if kind not in self.rubrics:
            return []
        if not self.task_rubrics:
            return list(self.rubrics[kind].scored)
        tasks = [task] if task else [each.name for each in self.manifest.tasks if each.types.get(kind)]
        return list({c.name: c for name in tasks for c in self.rubric(kind, name).scored}.values())

    def metrics(self, kind: TypeName, task: str | None = None) -> list[tuple[str, str]]:
        """Return the (metric, judge) pairs that a type of question gets, in one task or else in any.

        The judge is empty where there is none.
        """
        judged = [(c.name, judge.model.name) for judge in self.judges for c in self.criteria(kind, task)]
        own = [(metric.name, "") for metric in self.type_spec(kind).metrics]
        if kind == "number" and any(t.name == task and len(t.units) > 1 for t in self.manifest.tasks):
            own = [metric for metric in own if metric != IN_UNITS]
        tasks = (t for t in self.manifest.tasks if t.marks and t.types.get(kind) and task in (None, t.name))
        return list(dict.fromkeys([*judged, *own, *((mark.name, "") for t in tasks for mark in t.marks)]))

    def main_metrics(self, task: TaskPlan) -> tuple[str, ...]:
        """Return the metrics that stand for a task in the overall score: the first of each of its types."""
        kinds = (kind for kind in self.types if task.types.get(kind))
        return tuple(dict.fromkeys(name for kind in kinds for name, _ in self.metrics(kind, task.name)[:1]))

    def all_metrics(self) -> list[tuple[str, str]]:
        """Return the run's (metric, judge) pairs, in the order in which reports show them."""
        # A criterion that two rubrics share goes where the later one has it.
        backwards = [metric for kind in self.types for metric in self.metrics(kind)][::-1]
        return list(dict.fromkeys(backwards))[::-1]

    def caller_of(self, model: str) -> str | None:
        """The model or team that this run asks for that model's answers. None if it only links them."""
        if model in self.rewrites:
            return self.rewrites[model].rewriter.name
        return None if self.answers_from or self.imported else self.called(model).name

    def asked(self) -> list[str]:
        return sorted({caller for model in self.models if (caller := self.caller_of(model.name))})

    def row_from(self, relative: "RunSpec", row: int) -> int | None:
        """Where this run has the question that a parent or child of it has in that row."""
        whole = relative.excerpt.row_there(row) if relative.excerpt else row
        return self.excerpt.row_here(whole) if self.excerpt else whole

    def generation(self, model: str, row: int) -> int:
        # A rewrite is judged with the same analyses as its original.
        author = self.rewrites[model].of if model in self.rewrites else model
        return next((g.number for g in self.generations if g.model == author and g.covers(row)), 0)


class Slot(Value):
    """One planned answer of a run."""

    row: int = Field(ge=0, lt=2**31)
    model: ModelName
    repeat: int = Field(ge=1, lt=2**31)

    @property
    def label(self) -> str:
        return f"{self.row}:{self.model}:{self.repeat}"

    def is_in(self, spec: RunSpec) -> bool:
        known_model = any(model.name == self.model for model in spec.models)
        return known_model and spec.is_asked(self.model, self.row) and self.repeat <= spec.repeats


class Attempt(Value):
    """One try at finishing a run. Resuming makes the next."""

    run: Token
    number: int = Field(ge=1, lt=2**31)
    pool: Token = Field(description=f"Whose queues carry the work: `{SHARED_POOL}`, or one command's own.")

    @property
    def label(self) -> str:
        return f"{self.run}:{self.number}"

    @property
    def started_id(self) -> str:
        return f"started:{self.label}"
