"""Turns sources into staged questions and a spec.

Bad rows are refused here, before any call.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules.metrics import METRICS
from cabbage_contracts.rules.prompts import PROMPT_VERSION
from cabbage_contracts.rules.question_types import QUESTION_TYPES, type_specs
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import Manifest
from cabbage_contracts.values.protocols import RULES, SCORER_VERSION, Protocol
from cabbage_contracts.values.runs import RunSpec
from cabbage_infra.blobs import open_blobs
from cabbage_infra.home import Home
from cabbage_ingest.images.store import ImageStore
from cabbage_ingest.planning.prompt_plan import PromptOptions, PromptPlan
from cabbage_ingest.planning.staged_copies import StagedCopy
from cabbage_ingest.planning.staging import Staging
from cabbage_ingest.readers.records import Problem
from cabbage_ingest.sources.loader import load_rows
from cabbage_ingest.sources.resolver import resolve_sources
from cabbage_ingest.sources.tasks import ReadOptions, Task

_PROBLEMS_SHOWN = 100
_SKIPS_SHOWN = 10
_CHECKED_ANYWAY = 500
_log = logging.getLogger("cabbage")


@dataclass(frozen=True)
class PlanOptions:
    """The settings that decide which questions a run has, and where their images go."""

    sources: Sequence[str]
    reading: ReadOptions
    skip_invalid: bool
    has_judge: bool
    limit: int | None
    precision: float | None
    margin: float | None  # only with --until-decided
    seed: int
    repeats: int
    protocol: Protocol
    image_size: int
    home: Home
    blobs_url: str
    on_progress: Callable[[str], None]
    prompts: PromptOptions = field(default_factory=PromptOptions)
    keeps_copy: bool = False  # of a large run's staged questions, for resuming it

    def image_sides(self, task: Task) -> tuple[int, int]:
        # The reference protocol's sizes are those of CABBAGE's authors.
        sides = None if task.recipe.own_reference else RULES[self.protocol].image_sides
        return sides or (self.image_size, self.image_size)


@contextmanager
def staged_questions(
    options: PlanOptions, models: tuple[ModelSpec, ...]
) -> Iterator[tuple[RunSpec, Staging]]:
    """Read, sample and check the sources. The spec that comes with them has no judges yet."""
    reading = options.reading
    if options.margin is not None and len(models) < 2:
        raise InputError("--until-decided compares models, so name at least two with --model.")
    with (
        closing(Staging(options.on_progress)) as staging,
        closing(PromptPlan(staging, options.prompts, reading, options.seed)) as prompts,
    ):
        with TemporaryDirectory(prefix="cabbage-") as scratch:
            tasks = resolve_sources(options.sources, reading, Path(scratch), judged=options.has_judge)
            copy = _copy_for(tasks, options, Path(scratch))
            if not (copy and (manifest := copy.load(staging, open_blobs(options.blobs_url)))):
                manifest = _stage(tasks, staging, prompts, options, Path(scratch))
                if copy:
                    copy.save(staging, manifest)
        spec = new_spec(manifest, models, options)
        own = {"precision": options.precision, "margin": options.margin, "variants": prompts.variants}
        yield spec.model_copy(update=own), staging


def _copy_for(tasks: Sequence[Task], options: PlanOptions, scratch: Path) -> StagedCopy | None:
    # Examples and other sizes come from rows and photos that a copy doesn't watch.
    variants = options.prompts.variants.values()
    if not options.keeps_copy or any(each.shots or each.image_size for each in variants):
        return None
    settings = repr(replace(options, blobs_url="", on_progress=print))
    return StagedCopy(options.home.staged_questions, tasks, settings, scratch)


def _stage(
    tasks: Sequence[Task], staging: Staging, prompts: PromptPlan, options: PlanOptions, scratch: Path
) -> Manifest:
    for task in tasks:
        staging.add(task, partial(load_rows, task, options.reading), options.limit, options.seed)
    if not (options.has_judge or _blocking(staging, options)):
        _check_needs_no_judge(staging)
    if options.precision:
        _check_are_means(staging, "--precision", slice(None))
    if options.margin is not None:
        _check_can_be_decided(staging)
    if not _blocking(staging, options):
        prompts.read(tasks, scratch)
    complete_staging(staging, options, prompts)
    if not staging.plans():
        raise InputError("The sources hold no question to ask.")
    if options.precision or options.margin is not None:
        staging.put_in_sample_order()
    return staging.manifest(options.reading.without)


def complete_staging(staging: Staging, options: PlanOptions, prompts: PromptPlan | None = None) -> None:
    """Store the images, and refuse to go on while there are problems."""
    for notice in staging.notices:
        _log.info("%s", notice)
    home = options.home
    # A few images are checked even so, since all faults are best mended at once. Many would be a long wait.
    if not _blocking(staging, options) or staging.rows_with_images() <= _CHECKED_ANYWAY:
        with closing(
            ImageStore(open_blobs(options.blobs_url), home.prepared_images, home.fetched_images)
        ) as store:
            staging.take_images(store, options.image_sides)
            if prompts and not _blocking(staging, options):
                prompts.attach(store, options.image_sides)
    options.on_progress("")
    if blocking := _blocking(staging, options):
        advice = ", or to skip with --skip-invalid" if all(problem.line for problem in blocking) else ""
        raise InputError(_listed(blocking, f"to fix{advice}; no model was called.", _PROBLEMS_SHOWN))
    if staging.problems:
        _log.warning("%s", _listed(staging.problems, "in rows that are skipped:", _SKIPS_SHOWN))
    if emptied := staging.emptied_tasks():
        raise InputError(f"Every row of {', '.join(emptied)} is invalid, so nothing is left to ask.")
    staging.name_left_out(options.reading)


def new_spec(manifest: Manifest, models: tuple[ModelSpec, ...], options: PlanOptions) -> RunSpec:
    """Return a spec for today's prompts, scorer and question types, without judges."""
    return RunSpec(
        manifest=manifest,
        models=models,
        repeats=options.repeats,
        seed=options.seed,
        protocol=options.protocol,
        prompt_version=PROMPT_VERSION,
        scorer_version=SCORER_VERSION,
        type_specs=type_specs(manifest),
    )


def _blocking(staging: Staging, options: PlanOptions) -> list[Problem]:
    return [problem for problem in staging.problems_to_fix() if not (options.skip_invalid and problem.line)]


def _check_needs_no_judge(staging: Staging) -> None:
    needy = [task.name for task in staging.plans() if any(QUESTION_TYPES[kind].rubric for kind in task.types)]
    if needy:
        raise InputError(
            f"The long answers in {', '.join(needy)} need a judge. Name one with --judge provider/model, "
            "or score them by exact match with --type short. No model was called."
        )


def _check_are_means(staging: Staging, flag: str, metrics: slice) -> None:
    """Refuse to stop by some of each type's metrics where the rule, which is for a mean, would not hold."""
    for task in staging.plans():
        for name in (name for kind in task.types for name in QUESTION_TYPES[kind].metrics[metrics]):
            if METRICS[name].aggregation or METRICS[name].spec().unbounded:
                raise InputError(
                    f"{flag} needs means within a range, and {name} in {task.name} is not one. "
                    f"Leave out {flag}, and take a sample with --limit. No model was called."
                )


def _check_can_be_decided(staging: Staging) -> None:
    _check_are_means(staging, "--until-decided", slice(1))
    # Few measurements are hit exactly, so all models would seem alike, however large their errors.
    if task := next(staging.tasks_without_tolerance(), None):
        raise InputError(
            f"--until-decided needs means within a range. Numbers in {task} have no tolerance, so they are "
            "compared by mae, which is not one. Give them a `tolerance`, or leave out --until-decided. "
            "No model was called."
        )


def _listed(problems: Sequence[Problem], heading: str, shown: int) -> str:
    in_order = sorted(dict.fromkeys(problems), key=lambda problem: (problem.source, problem.line or 0))
    lines = [f"  {problem}" for problem in in_order[:shown]]
    if len(in_order) > shown:
        lines.append(f"  ... and {len(in_order) - shown:,} more, which `cabbage check` lists.")
    return "\n".join([f"{len(in_order):,} problem{'s' if len(in_order) > 1 else ''} {heading}", *lines])
