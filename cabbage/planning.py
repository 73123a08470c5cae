"""From settings and files to a run's spec. Whatever can be refused is refused here, before any call."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cabbage.allowing import check_priced
from cabbage.pricing import prices_of
from cabbage.progress import Display
from cabbage.settings import Settings
from cabbage_agents.lineup import backbone_of
from cabbage_contracts.calls import ModelSpec
from cabbage_contracts.protocols import RULES, SCORER_VERSION, Protocol
from cabbage_contracts.questions import JUDGED_TYPES, QuestionType
from cabbage_contracts.runs import JudgeSpec, Manifest, Rubric, RunSpec
from cabbage_infra.blobs import open_blobs
from cabbage_infra.errors import InputError
from cabbage_infra.home import Home
from cabbage_infra.models.providers import check_name, is_in_process
from cabbage_ingest.image_intake import ImageIntake
from cabbage_ingest.prompts import PROMPT_VERSION
from cabbage_ingest.reading import read
from cabbage_ingest.rows import Problem
from cabbage_ingest.sources import resolve
from cabbage_ingest.staging import Staging
from cabbage_judge.rubrics import BUILT_IN, load_rubric

_PROBLEMS_SHOWN = 100
_SKIPS_SHOWN = 10
_CHECKED_ANYWAY = 500
_log = logging.getLogger("cabbage")


def check_given(settings: Settings) -> None:
    settings.check_has_sources()
    if not settings.models:
        raise InputError("Name a model with --model provider/model.")


def check_names(settings: Settings, env: Mapping[str, str], *, remote: bool = False) -> None:
    if team := next(filter(backbone_of, settings.judges), None):
        raise InputError(f"A judge is one model, not a team. Try --judge {backbone_of(team)}.")
    if settings.ablations and not any(map(backbone_of, settings.models)):
        raise InputError("--ablations needs a team: --model agents/provider/model.")
    evaluated = settings.evaluated()
    for name in (called := [*settings.called_for(evaluated), *settings.judges]):
        check_name(name, settings.providers(env), remote=remote)
    if settings.max_cost is not None:
        check_priced(called, prices_of(called, settings, env))
    for name in sorted({*settings.model} - {*evaluated, *called} | {*settings.judge} - {*settings.judges}):
        _log.info("The config has settings for %s, which this command doesn't use.", name)


@contextmanager
def staged(
    settings: Settings, env: Mapping[str, str], blobs_url: str, display: Display
) -> Iterator[tuple[RunSpec, Staging]]:
    options = settings.reading(env)
    with closing(Staging(display.step)) as staging:
        with TemporaryDirectory(prefix="cabbage-") as scratch:
            for task in resolve(settings.sources, options, Path(scratch), judged=bool(settings.judges)):
                staging.add(task, partial(read, task, options), settings.limit, settings.seed)
            if not settings.blocking(staging.problems_to_fix()):
                _check_judge_is_named(settings, staging)
            complete_staging(staging, settings, env, blobs_url, display)
        if not staging.plans():
            raise InputError("The sources hold no question to ask.")
        models = tuple(map(settings.model_spec, settings.evaluated()))
        if settings.precision:
            staging.put_in_sample_order(settings.seed)
        spec = spec_of(settings, staging.manifest(options.without), models)
        yield spec.model_copy(update={"precision": settings.precision}), staging


def complete_staging(
    staging: Staging, settings: Settings, env: Mapping[str, str], blobs_url: str, display: Display
) -> None:
    """Store the images, and refuse to go on while there are problems."""
    for notice in staging.notices:
        _log.info("%s", notice)
    home, size = Home.from_env(env), settings.image_size
    # A few images are checked even so, since all faults are best mended at once. Many would be a long wait.
    if not settings.blocking(staging.problems_to_fix()) or staging.rows_with_images() <= _CHECKED_ANYWAY:
        with closing(ImageIntake(open_blobs(blobs_url), home.prepared_images, home.fetched_images)) as intake:
            staging.take_images(intake, RULES[settings.protocol].image_sides or (size, size))
    display.step("")
    if blocking := settings.blocking(staging.problems_to_fix()):
        advice = ", or to skip with --skip-invalid" * all(problem.line for problem in blocking)
        raise InputError(_listed(blocking, f"to fix{advice}; no model was called.", _PROBLEMS_SHOWN))
    if staging.problems:
        _log.warning("%s", _listed(staging.problems, "in rows that are skipped:", _SKIPS_SHOWN))
    if emptied := staging.emptied_tasks():
        raise InputError(f"Every row of {', '.join(emptied)} is invalid, so nothing is left to ask.")
    staging.name_left_out(settings.reading(env))


def spec_of(settings: Settings, manifest: Manifest, models: tuple[ModelSpec, ...]) -> RunSpec:
    judged = [kind for kind in JUDGED_TYPES if manifest.count((kind,))]
    if settings.judges and not judged:
        _log.info("No question here needs a judge, so none is called.")
    return RunSpec(
        manifest=manifest,
        models=models,
        judges=judges_of(settings, settings.protocol) if judged else (),
        rubrics=rubrics_of(settings, judged, {}),
        repeats=settings.repeats,
        seed=settings.seed,
        protocol=settings.protocol,
        prompt_version=PROMPT_VERSION,
        scorer_version=SCORER_VERSION,
    )


def judges_of(settings: Settings, protocol: Protocol) -> tuple[JudgeSpec, ...]:
    judges = tuple(settings.judge_spec(name, protocol) for name in sorted(set(settings.judges)))
    for judge in judges:
        if judge.style == "full" and is_in_process(judge.model.name):
            _log.info("A small model gives no signal as a full-style judge. Consider --judge-style simple.")
    return judges


def rubrics_of(
    settings: Settings, kinds: Sequence[QuestionType], earlier: Mapping[QuestionType, Rubric]
) -> dict[QuestionType, Rubric]:
    own = {str(kind): path for kind, path in settings.rubrics.items()}
    return {
        kind: load_rubric(own[kind]) if kind in own else earlier.get(kind) or load_rubric(BUILT_IN[kind])
        for kind in kinds
    }


def _listed(problems: Sequence[Problem], heading: str, shown: int) -> str:
    in_order = sorted(dict.fromkeys(problems), key=lambda problem: (problem.source, problem.line or 0))
    lines = [f"  {problem}" for problem in in_order[:shown]]
    if len(in_order) > shown:
        lines.append(f"  ... and {len(in_order) - shown:,} more, which `cabbage check` lists.")
    return "\n".join([f"{len(in_order):,} problem{'s' * (len(in_order) > 1)} {heading}", *lines])


def _check_judge_is_named(settings: Settings, staging: Staging) -> None:
    needy = [task.name for task in staging.plans() if any(kind in task.types for kind in JUDGED_TYPES)]
    if needy and not settings.judges:
        raise InputError(
            f"The long answers in {', '.join(needy)} need a judge. Name one with --judge provider/model, "
            "or score them by exact match with --type short. No model was called."
        )
