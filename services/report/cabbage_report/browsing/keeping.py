"""Keeping one run's summary current: from memory, else from the database, else computed and stored."""

import threading
import time
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from cabbage_report.browsing import stamps
from cabbage_report.browsing.searching import index_of, is_indexed, store_index
from cabbage_report.browsing.storing import packed, store, stored
from cabbage_report.browsing.summary import Summary, summary_of
from cabbage_report.database import Database
from cabbage_report.reports import RunRecord

# A run that takes longer than this to sum up is not summed up again for every answer that comes.
SLOW_SECONDS = 2.0


@dataclass(frozen=True)
class Kept:
    """`position` is where the log stood when the stamp was last found to hold."""

    summary: Summary
    stamp: str
    position: str
    sealed: bool
    took: float = 0
    made_at: float = 0
    behind: bool = False


class Keeper:
    def __init__(self, database: Database, record: RunRecord) -> None:
        self.record = record
        self._database = database
        self._kept: Kept | None = None
        self._summing, self._indexing = threading.Lock(), threading.Lock()

    def current(self, connection: Connection, position: str, patience: float) -> Kept:
        """A slow summary of an unfinished run serves, as `behind`, for `patience` times what it took."""
        kept = self._kept
        if kept and kept.position == position:
            return kept
        seal = stamps.seal_of(connection, self.record.run)
        if kept and seal and kept.stamp == stamps.final_stamp(seal):
            return kept
        if (
            kept
            and not seal
            and kept.took > SLOW_SECONDS
            and time.monotonic() < kept.made_at + patience * kept.took
        ):
            return replace(kept, behind=True)
        with self._summing:
            self._kept = kept = self._renewed(connection, position, seal)
        return kept

    def index(self, stamp: str) -> None:
        with self._indexing:
            with self._database.reading() as connection:
                if is_indexed(connection, self.record.run, stamp):
                    return
                index = index_of(connection, self.record)
            with self._database.writing() as connection:
                store_index(connection, self.record.run, stamp, index)

    def _renewed(self, connection: Connection, position: str, seal: str | None) -> Kept:
        run, began = self.record.run, time.monotonic()

        def under(*held: str) -> Kept | None:
            if self._kept and self._kept.stamp in held:
                return replace(self._kept, position=position)
            found = stored(connection, run, held)
            return Kept(found[1], found[0], position, bool(seal)) if found else None

        if kept := under(position, *([stamps.final_stamp(seal)] if seal else [])):
            return kept
        counts = stamps.counts_of(connection, self.record)
        if kept := under(stamps.counted_stamp(connection, run, counts)):
            return kept
        stamp = stamps.most_lasting_stamp(connection, self.record, counts)
        summary = summary_of(connection, self.record)
        body, took = packed(summary), time.monotonic() - began
        # One that is quick to make, of a run that may be under way, is not worth the writers' wait.
        if seal or took > SLOW_SECONDS:
            with self._database.writing() as writer:
                store(writer, run, stamp, body)
        return Kept(summary, stamp, position, bool(seal), took, time.monotonic())
