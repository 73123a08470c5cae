"""Imported answers on disk, until the question that each belongs to comes by."""

import json
import sqlite3
from collections.abc import Iterator

from cabbage_ingest.rows import Given


class AnswerBook:
    def __init__(self) -> None:
        self._spool = sqlite3.connect("")
        self._spool.executescript(
            "CREATE TABLE answers (question, task, model, repeat, source, line, given, owner, "
            "PRIMARY KEY (question, task, model, repeat))"
        )

    def close(self) -> None:
        self._spool.close()

    def add(self, question: str, task: str, given: Given, source: str, line: int) -> bool:
        """False if that model has answered that question in that repeat. `task` is empty where unsaid."""
        row = (question, task, given.model, given.repeat, source, line, json.dumps(given))
        insert = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, NULL)"
        return self._spool.execute(insert, row).rowcount == 1

    def claim(self, question: str, task: str, owner: str) -> tuple[list[Given], str | None]:
        """The answers to a question, and whichever other row has claimed any of them first."""
        which = "question = ? AND task IN ('', ?, ?)"
        keys = (question, task, task.rpartition("/")[2])
        self._spool.execute(f"UPDATE answers SET owner = ? WHERE {which} AND owner IS NULL", (owner, *keys))
        found = self._spool.execute(f"SELECT given, owner FROM answers WHERE {which}", keys).fetchall()
        rival = next((first for _, first in found if first != owner), None)
        return [Given(*json.loads(given)) for given, _ in found], rival

    def unclaimed(self) -> Iterator[tuple[str, int, str, str]]:
        """The source, line, question and task of each answer that no row has claimed."""
        return self._spool.execute(
            "SELECT DISTINCT source, line, question, task FROM answers WHERE owner IS NULL ORDER BY 1, 2"
        )
