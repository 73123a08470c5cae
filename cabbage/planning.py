"""From settings and files to a run's spec. Whatever can be refused is refused here, before any call."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cabbage.progress import Display
from cabbage.settings import Settings
from cabbage_contracts.protocols import Protocol
from cabbage_contracts.questions import JUDGED_TYPES, QuestionType
from cabbage_contracts.runs import JudgeSpec, Rubric, RunSpec
from cabbage_infra.blobs import open_blobs
from cabbage_infra.errors import InputError
from cabbage_infra.home import Home
from cabbage_infra.models.providers import check_name, is_in_process
from cabbage_ingest.image_intake import ImageIntake
from cabbage_ingest.prompts import PROMPT_VERSION
from cabbage_ingest.rows import Problem
from cabbage_ingest.sources import resolve
from cabbage_ingest.staging import Staging
from cabbage_judge.rubrics import BUILT_IN, load_rubric
from cabbage_judge.scoring import SCORER_VERSION

_PROBLEMS_SHOWN = 100
_log = logging.getLogger("cabbage")


def check_names(settings: Settings, env: Mapping[str, str]) -> None:
    for name in (*settings.models, *settings.judges):
        check_name(name, settings.providers(env))
    for name in sorted(
        {*settings.model} - {*settings.models, *settings.judges} | {*settings.judge} - {*settings.judges}
    ):
        _log.info("The config has settings for %s, which this command doesn't use.", name)


@contextmanager
def staged(
    settings: Settings, home: Home, blobs_url: str, display: Display
) -> Iterator[tuple[RunSpec, Staging]]:
    with closing(Staging()) as staging:
        with TemporaryDirectory(prefix="cabbage-") as scratch:
            for task in resolve(settings.sources, Path(scratch)):
                staging.add(task, settings.type, settings.limit, settings.seed)
            for notice in staging.notices:
                _log.info("%s", notice)
            judged = [kind for kind in JUDGED_TYPES if any(kind in task.types for task in staging.tasks)]
            if not staging.problems:
                _check_judge_is_named(settings, staging)
            with closing(ImageIntake(open_blobs(blobs_url), home.prepared_images)) as intake:
                staging.take_images(intake, settings.protocol, settings.image_size, display.images)
        if staging.problems:
            raise InputError(describe(staging.problems))
        if settings.judges and not judged:
            _log.info("No question here needs a judge, so none is called.")
        spec = RunSpec(
            manifest=staging.manifest(),
            models=tuple(map(settings.model_spec, sorted(set(settings.models)))),
            judges=judges_of(settings, settings.protocol) if judged else (),
            rubrics=rubrics_of(settings, judged, {}),
            repeats=settings.repeats,
            seed=settings.seed,
            protocol=settings.protocol,
            prompt_version=PROMPT_VERSION,
            scorer_version=SCORER_VERSION,
        )
        yield spec, staging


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


def describe(problems: Sequence[Problem]) -> str:
    in_order = sorted(problems, key=lambda problem: (problem.source, problem.line or 0))
    lines = [f"  {problem}" for problem in in_order[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  ... and {len(problems) - _PROBLEMS_SHOWN} more, which `cabbage check` lists.")
    return "\n".join(
        [f"{len(problems)} problem{'s' * (len(problems) > 1)} to fix; no model was called.", *lines]
    )


def _check_judge_is_named(settings: Settings, staging: Staging) -> None:
    needy = [task.name for task in staging.tasks if any(kind in task.types for kind in JUDGED_TYPES)]
    if needy and not settings.judges:
        raise InputError(
            f"The long answers in {', '.join(needy)} need a judge. Name one with --judge provider/model, "
            "or score them by exact match with --type short. No model was called."
        )
