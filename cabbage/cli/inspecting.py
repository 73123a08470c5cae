"""The commands on existing runs: runs, status, cancel and report."""

import asyncio
import time
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from cabbage import api, operations
from cabbage.cli.common import print_json, print_report, tell
from cabbage.installation import Installation
from cabbage.settings import environment
from cabbage_contracts.runs import Status
from cabbage_infra.errors import InputError
from cabbage_ingest.attempts import request_cancel, status_of
from cabbage_report.plain_text import aligned, one_line
from cabbage_report.reports import RunRecord, coverage_of, list_runs, quarantined

_CANCEL_WAIT_SECONDS = 10
_QUARANTINED_SHOWN = 20


def runs(arguments: Namespace) -> int:
    async def summaries(site: Installation) -> list[dict[str, Any]]:
        await site.catch_up()
        return [
            _summary(record, await status_of(site.bus, record.run)) for record in await site.read(list_runs)
        ]

    found = operations.inspect(environment(), summaries)
    if arguments.json:
        print_json({"runs": found})
    elif not found:
        tell("There are no runs yet. Try `cabbage demo`.")
    else:
        header = ["run", "status", "planned (UTC)", "questions", "tasks", "models", "judges", "parent"]
        rows = [
            [
                *(
                    run["run"],
                    run["status"],
                    run["planned_at"][:16].replace("T", " "),
                    f"{run['questions']:,}",
                ),
                *(_few(run[names]) for names in ("tasks", "models", "judges")),
                run["parent"] or "",
            ]
            for run in found
        ]
        print(*aligned([header, *rows], right={3}), sep="\n")
    return 0


def status(arguments: Namespace) -> int:
    async def look(site: Installation) -> dict[str, Any]:
        report = await site.report(arguments.run)
        record = await site.find(report.run)
        coverage = await site.read(lambda connection: coverage_of(connection, record))
        return _summary(record, report.status) | {
            "coverage": [asdict(lane) for lane in coverage],
            "notes": list(report.notes),
            "quarantined": await site.read(quarantined),
        }

    found = operations.inspect(environment(), look)
    if arguments.json:
        print_json(found)
        return 0
    print(f"Run {found['run']}: {found['status']}")
    rows = [[c["role"], c["model"], f"{c['done']:,}/{c['planned']:,}"] for c in found["coverage"]]
    print(*(f"  {line}" for line in aligned(rows, right={2})), sep="\n")
    for note in found["notes"]:
        print(f"  - {one_line(note)}")
    if found["status"] in ("incomplete", "cancelled") and (found["judges"] or not found["imported"]):
        print("It stopped short. Running the same command again resumes it.")
    if held := found["quarantined"]:
        print(f"In quarantine, from all runs: {len(held)}")
        for message in held[:_QUARANTINED_SHOWN]:
            print(one_line(f"  - {message['subject']}: {message['reason']}"))
    return 0


def cancel(arguments: Namespace) -> int:
    async def stop(site: Installation) -> str:
        run = (await site.find(arguments.run)).run
        if not await request_cancel(site.bus, run):
            return f"Run {run} is {await status_of(site.bus, run)}, so there is nothing to cancel."
        deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
        while (now := await status_of(site.bus, run)) == "running" and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        if now == "running":
            return f"Run {run} will stop once its calls in flight finish."
        return f"Run {run} is {now}." + " Running the same command again resumes it." * (now == "cancelled")

    print(operations.inspect(environment(), stop))
    return 0


def report(arguments: Namespace) -> int:
    matrix = arguments.matrix or arguments.published
    if matrix and arguments.by != "task":
        raise InputError(f"The table of --matrix and --published is by task. Leave out --by {arguments.by}.")
    found = api.report(
        arguments.run,
        by=arguments.by,
        protocol=arguments.protocol,
        accept_missing=bool(arguments.accept_missing),
        published=arguments.published,
    )
    return print_report(found, arguments, matrix=matrix)


def _summary(record: RunRecord, state: Status) -> dict[str, Any]:
    spec = record.spec
    return {
        "run": record.run,
        "status": state,
        "planned_at": record.planned_at,
        "parent": record.parent,
        "questions": spec.manifest.size,
        "repeats": spec.repeats,
        "imported": bool(spec.imported),
        "protocol": spec.protocol,
        "tasks": [task.name for task in spec.manifest.tasks],
        "models": [model.name for model in spec.models],
        "judges": [judge.model.name for judge in spec.judges],
    }


def _few(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
