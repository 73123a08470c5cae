"""One model's requests, results and parked work. They are kept on disk, so that memory stays flat.

Nothing here needs to outlive the process, because the log and the provider have it all.
"""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from cabbage_contracts.messages.batches import BatchPart
from cabbage_infra.llm.batches.interface import NOT_RUN, Result, error_body, request_id
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import ModelRequest

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -4000;
CREATE TABLE waiting (request UNIQUE, most_cost, pickled);
CREATE TABLE sent (request, key, batch, part, status, is_used, body, UNIQUE (batch, request));
CREATE INDEX by_request ON sent (request);
CREATE TABLE parked (request, work);
"""
_IS_PENDING = """(
    EXISTS (SELECT 1 FROM waiting WHERE waiting.request = {0})
    OR EXISTS (SELECT 1 FROM sent WHERE sent.request = {0} AND status IS NULL)
)"""
_OUTCOMES = "SELECT batch, key, part, status, body, is_used FROM sent WHERE status IS NOT NULL"
_NO_RESULT = error_body({"message": "the batch expired or was cancelled before this request was run"})


class Waiting(NamedTuple):
    """A request that is in no batch yet. It lacks its images."""

    request: ModelRequest
    parameters: Parameters


class Outcome(NamedTuple):
    """What one batch gave for a request."""

    batch: str
    key: str
    # Without its keys.
    part: BatchPart
    status: int
    body: bytes
    # Whether this process has already put it into the log.
    is_used: bool


class Spool:
    """A request is first `waiting`, and then `sent` in a batch, where it has no status until that ends."""

    def __init__(self) -> None:
        # An unnamed database spills to disk, and vanishes even when the process is killed.
        self._db = sqlite3.connect("", isolation_level=None)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add(self, waiting: Waiting, most_cost: float) -> None:
        pickled = pickle.dumps(waiting._replace(request=replace(waiting.request, images={})))
        row = (request_id(waiting.request.key), most_cost, pickled)
        self._db.execute("INSERT OR IGNORE INTO waiting VALUES (?, ?, ?)", row)

    def waiting_in_all(self) -> tuple[int, float]:
        """Return how many requests wait, and the most that they can cost."""
        count, dollars = self._db.execute("SELECT count(*), total(most_cost) FROM waiting").fetchone()
        return count, dollars

    def has_waiting(self, at_least: int = 1) -> bool:
        return self._has("waiting LIMIT 1 OFFSET ?", at_least - 1)

    def waiting(self) -> Iterator[Waiting]:
        """Yield the requests in the order in which they came."""
        query, row = "SELECT rowid, pickled FROM waiting WHERE rowid > ? ORDER BY rowid LIMIT 1", 0
        while found := self._db.execute(query, (row,)).fetchone():
            row, pickled = found
            yield pickle.loads(pickled)

    def drop_waiting(self, key: str) -> None:
        self._db.execute("DELETE FROM waiting WHERE request = ?", (request_id(key),))

    def drop_all_waiting(self) -> None:
        self._db.execute("DELETE FROM waiting")

    def add_batch(self, batch: str, parts: Iterable[BatchPart]) -> int:
        """Note the requests of a batch, and return how many of them were waiting."""
        for part in parts:
            shared = part.model_copy(update={"keys": ()}).model_dump_json()
            rows = ((request_id(key), key, batch, shared) for key in part.keys)
            self._db.executemany("INSERT OR IGNORE INTO sent VALUES (?, ?, ?, ?, NULL, 0, NULL)", rows)
        query = "DELETE FROM waiting WHERE request IN (SELECT request FROM sent WHERE batch = ?)"
        return self._db.execute(query, (batch,)).rowcount

    def pending_in(self, name: str) -> list[str]:
        """Return the batches that have a request, and have not yet given its result."""
        rows = self._db.execute("SELECT batch FROM sent WHERE request = ? AND status IS NULL", (name,))
        return [batch for (batch,) in rows]

    def is_pending(self, name: str) -> bool:
        return bool(self._db.execute(f"SELECT {_IS_PENDING.format('?1')}", (name,)).fetchone()[0])

    def add_results(self, batch: str, results: Iterable[Result]) -> None:
        query = "UPDATE sent SET status = ?, body = ? WHERE batch = ? AND request = ? AND status IS NULL"
        self._db.executemany(query, ((each.status, each.body, batch, each.request) for each in results))

    def end_batch(self, batch: str) -> None:
        """Take the requests that have no result by now as not run."""
        query = "UPDATE sent SET status = ?, body = ? WHERE batch = ? AND status IS NULL"
        self._db.execute(query, (NOT_RUN, _NO_RESULT, batch))

    def forget_failures(self, batch: str) -> None:
        """Make it as if the batch had never held the requests for which it has no reply."""
        self._db.execute("DELETE FROM sent WHERE batch = ? AND status IS NOT 200", (batch,))

    def outcome(self, name: str, number: int) -> Outcome | None:
        """Return one of a request's results, counting from 0, if it has that many."""
        query = f"{_OUTCOMES} AND request = ? ORDER BY rowid LIMIT 1 OFFSET ?"
        row = self._db.execute(query, (name, number)).fetchone()
        return _outcome(*row) if row else None

    def outcomes_in(self, batch: str) -> Iterator[Outcome]:
        """Yield a batch's results. The spool may change meanwhile."""
        query, name = f"{_OUTCOMES} AND batch = ? AND request > ? ORDER BY request LIMIT 1", ""
        while row := self._db.execute(query, (batch, name)).fetchone():
            yield (outcome := _outcome(*row))
            name = request_id(outcome.key)

    def mark_used(self, name: str, batch: str) -> None:
        self._db.execute("UPDATE sent SET is_used = 1 WHERE batch = ? AND request = ?", (batch, name))

    def park(self, name: str, work: bytes) -> None:
        self._db.execute("INSERT INTO parked VALUES (?, ?)", (name, work))

    def has_parked(self) -> bool:
        return self._has("parked LIMIT 1")

    def take_ready(self, at_once: int) -> Iterator[list[bytes]]:
        """Remove and yield the work whose request is no longer pending."""
        query = (
            f"SELECT rowid, work FROM parked WHERE rowid > ? AND NOT {_IS_PENDING.format('parked.request')} "
            "ORDER BY rowid LIMIT ?"
        )
        last = 0
        while rows := self._db.execute(query, (last, at_once)).fetchall():
            last = rows[-1][0]
            self._db.executemany("DELETE FROM parked WHERE rowid = ?", ((row,) for row, _ in rows))
            yield [work for _, work in rows]

    def _has(self, rows: str, *values: object) -> bool:
        return self._db.execute(f"SELECT 1 FROM {rows}", values).fetchone() is not None


def _outcome(batch: str, key: str, part: str, status: int, body: bytes, is_used: int) -> Outcome:
    return Outcome(batch, key, BatchPart.model_validate_json(part), status, body, bool(is_used))
