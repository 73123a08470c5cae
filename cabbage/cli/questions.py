"""The commands that build questions."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cabbage.cli.options import (
    Config,
    Json,
    argument,
    like_setting,
    option,
    output_option,
    switch,
    with_settings,
)
from cabbage.cli.output import tell
from cabbage.config import environment, load_settings
from cabbage_contracts.errors import InputError

if TYPE_CHECKING:
    from cabbage_ingest.api import Outcomes, Procedures

# The builders read these from flags alone, since a config file's are about a run's questions.
Sheet = Annotated[str | None, like_setting("sheet")]
Encoding = Annotated[str | None, like_setting("encoding")]
SkipInvalid = Annotated[bool, like_setting("skip_invalid")]
Overwrite = Annotated[bool, switch("Replace an earlier build.")]
Licence = Annotated[str | None, option("TEXT", "The licence of rows that name none.", alias="--license")]


def build_identify(
    labels: Annotated[
        str, argument("LABELS", "A table of photos, its folder, or a folder of class-named folders.")
    ],
    /,
    *,
    output: Annotated[
        str | None, output_option("OUT", "A folder, or one .jsonl file. Default: NAME-identify.")
    ] = None,
    taxonomy: Annotated[
        str | None, option("FILE", "A table of species and their ranks, for five levels of difficulty.")
    ] = None,
    species_map: Annotated[
        str | None, option("FILE", "Labels and their species, as a table or a TOML or JSON object.")
    ] = None,
    map: Annotated[list[str] | None, like_setting("map")] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    type: Annotated[
        str | None,
        option("TYPE", "With `class`, each question offers all the labels, for a confusion matrix."),
    ] = None,
    options: Annotated[int, option("N", "The number of options in each multiple-choice question.")] = 4,
    seed: Annotated[int, like_setting("seed", "The seed for the wrong options and their order.")] = 0,
    licence: Licence = None,
    skip_invalid: SkipInvalid = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> int:
    """Example: cabbage build identify photos -o field-quiz"""
    from cabbage_ingest.api import IdentifyRequest, build_identify_suite, build_summary, storable

    source = _path(labels)
    try:
        name = source.resolve().name if source.is_dir() else source.stem
        request = IdentifyRequest(
            labels=source,
            output=_path(output or f"{name}-identify"),
            taxonomy=_path(taxonomy) if taxonomy else None,
            species_map=_path(species_map) if species_map else None,
            columns=map or (),
            sheet=sheet,
            encoding=encoding,
            type=type,
            options=options,
            seed=seed,
            licence=licence and storable(licence),
            skip_invalid=skip_invalid,
            overwrite=overwrite,
        )
        built = build_identify_suite(request, tell)
    except OSError as error:
        raise InputError(
            f"{error.filename or source} can't be opened ({error.strerror}). Check its path and permissions."
        ) from error
    print(build_summary(built, request.output, as_json=json))
    return 0


def _path(typed: str) -> Path:
    return Path(os.path.expanduser(typed))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


@with_settings(
    "concurrency",
    "max_retries",
    "same_model",
    seed="The seed for the hidden steps and the orders.",
    max_cost="Stop once this build has cost this.",
)
def build_procedures(
    file: Annotated[str, argument("FILE", "A table with a goal and its steps.")],
    /,
    *,
    output: Annotated[
        str | None, output_option("OUT", "A folder or a .jsonl file. By default, a folder named after FILE.")
    ] = None,
    model: Annotated[
        str | None, option("P/M", "The model that writes the wrong options for `missing` and `next`.")
    ] = None,
    ordered: Annotated[bool, switch("Order matters also where steps have no numbers.")] = False,
    map: Annotated[
        list[str] | None,
        like_setting(
            "map", "Name the column of goal, subject, steps, number, ordered, category, licence or source."
        ),
    ] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    licence: Licence = None,
    skip_invalid: SkipInvalid = False,
    overwrite: Overwrite = False,
    config: Config = None,
    json: Json = False,
    **flags: Any,
) -> int:
    """Example: cabbage build procedures guides.csv --model openai/MODEL"""
    from cabbage_infra.llm.providers.registry import check_name
    from cabbage_infra.llm.providers.targets import check_ready
    from cabbage_ingest.api import (
        ProcedureOptions,
        build_procedure_suite,
        build_summary,
        parse_procedure_map,
        storable,
    )

    settings, target = load_settings(config, flags), Path(output or Path(file).stem)
    if model is not None:
        check_name(model, settings.providers(environment()))
        check_ready(model, settings.providers(environment()))

    def write_distractors(name: str, procedures: "Procedures", outcomes: "Outcomes") -> str:
        from cabbage.workflows import jobs

        return jobs.write_distractors(name, procedures, outcomes, settings, environment())

    reading = ProcedureOptions(
        mapped=parse_procedure_map(map or ()),
        ordered=ordered,
        licence=storable(licence or "").strip(),
        sheet=sheet,
        encoding=encoding,
    )
    built = build_procedure_suite(
        Path(file),
        target,
        reading,
        seed=settings.seed,
        skip_invalid=skip_invalid,
        overwrite=overwrite,
        model=model,
        write_distractors=write_distractors,
    )
    print(build_summary(built, target, as_json=json))
    return 0


def build_corrections(
    *,
    output: Annotated[str, output_option("OUT", "A folder or a .jsonl file.")] = "corrections",
    overwrite: Overwrite = False,
    json: Json = False,
) -> int:
    """Example: cabbage build corrections -o field-tests

    Each answer that was marked right or corrected on a case's page becomes a long question, with its photos.
    A follow-up has the earlier turns as its context. Running the questions needs a --judge.
    """
    from cabbage.context import inspect
    from cabbage.workflows.corrections import export_corrections
    from cabbage_ingest.api import build_summary

    built = inspect(environment(), export_corrections, target := Path(output), overwrite=overwrite)
    print(build_summary(built, target, as_json=json))
    return 0
