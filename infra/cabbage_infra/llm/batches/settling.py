"""Closes the batches of a run that needs nothing more, so that its seal and its spend cover them."""

import asyncio
import logging
import time
from contextlib import closing, suppress

from cabbage_contracts.errors import InputError
from cabbage_infra.bus.client import Bus
from cabbage_infra.llm.batches.apis import BatchApis, answer_of, find_batch, progress_of
from cabbage_infra.llm.batches.interface import CANCELLING_SECONDS, Progress, UndecidedError
from cabbage_infra.llm.batches.records import BatchLog, BatchRecord, batches_of
from cabbage_infra.llm.batches.results import Results
from cabbage_infra.llm.batches.spool import Spool
from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.errors import RETRYABLE, classify

_TRIES = 4
_LONGEST_PAUSE_SECONDS = 5
_log = logging.getLogger("cabbage")


async def settle_batches(bus: Bus, apis: BatchApis, run: str, poll_seconds: float) -> None:
    """Cancel what still runs, and put into the spend whatever was or may have been billed."""
    log, pause = await batches_of(bus, run), min(poll_seconds, _LONGEST_PAUSE_SECONDS)
    await asyncio.gather(*(_settle(bus, apis, log, each, pause) for each in log if not each.is_closed))


async def _settle(bus: Bus, apis: BatchApis, log: BatchLog, record: BatchRecord, pause: float) -> None:
    with closing(Spool()) as spool:
        spool.add_batch(record.name, await log.parts_of(record))
        results = Results(bus, apis, spool, record)
        try:
            has_run = await _fetch(results, pause)
        except (AttemptError, InputError, UndecidedError):
            _log.warning(
                "%s can't be read, so its requests count as the most that they can have cost.", record.title
            )
            spool.end_batch(record.name)
            await results.write_off()
            await log.change(record, "lost")
            return
        await results.discard_surplus(keeps_unasked=False)
        await log.change(record, "collected" if has_run else "refused")


async def _fetch(results: Results, pause: float) -> bool:
    """End a batch and download its results. Return False if the provider never took it."""
    deadline, failures, is_cancelled = time.monotonic() + CANCELLING_SECONDS, 0, False
    api, record = results.api, results.record
    while time.monotonic() < deadline:
        try:
            progress = await _progress(results)
            if progress and progress.state == "ended":
                await results.download(progress.files)
                return not progress.refusal
            if not progress:
                # A provider may list a new batch late.
                if (failures := failures + 1) == _TRIES:
                    return False
            elif record.provider_id and not is_cancelled:
                _log.info("%s is no longer needed. Waiting for its cancellation.", record.title)
                # It may have ended just now, or be cancelled already.
                with suppress(AttemptError):
                    await answer_of(api, api.cancel(record.provider_id))
                is_cancelled = True
        except AttemptError as error:
            if (failures := failures + 1) == _TRIES or classify(error) not in RETRYABLE:
                raise
        await asyncio.sleep(pause)
    raise UndecidedError


async def _progress(results: Results) -> Progress | None:
    record = results.record
    record.provider_id = record.provider_id or await find_batch(results.api, record)
    return await progress_of(results.api, record.provider_id) if record.provider_id else None
