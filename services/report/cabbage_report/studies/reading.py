"""A study's findings, from the run that it made."""

from sqlalchemy import Connection

from cabbage_contracts.runs import Status
from cabbage_infra.errors import InputError
from cabbage_report.findings import Findings
from cabbage_report.reports import RunRecord, find_run
from cabbage_report.studies.arena import arena_findings
from cabbage_report.studies.common import framed
from cabbage_report.studies.length import length_findings, words_of
from cabbage_report.studies.prompt_format import FORMATS, format_findings, tokens_of
from cabbage_report.studies.scores import scores_of


def findings_of(connection: Connection, record: RunRecord, status: Status) -> Findings:
    spec, study, records = record.spec, record.spec.study, [record]
    if study is None:
        raise InputError(f"Run {record.run} is no study.")
    if study.name == "arena":
        own = arena_findings(spec, scores_of(connection, record))
    elif study.name == "length":
        own = length_findings(spec, scores_of(connection, record), words_of(connection, record))
    elif study.name == "prompt-format" and study.beside:
        records = [find_run(connection, study.beside), record]
        tokens = [
            t for each, name in zip(records, FORMATS, strict=True) for t in tokens_of(connection, each, name)
        ]
        together, separate = (scores_of(connection, each) for each in records)
        own = format_findings(spec, together, separate, tokens)
    else:
        raise InputError(
            f"Run {record.run} is only a part of a study. Try `cabbage study {study.name} {study.of}`."
        )
    return framed(connection, records, status, own)
