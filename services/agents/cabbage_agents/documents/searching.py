"""Searching one index file."""

import datetime
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from cabbage_agents.documents.embedder import Embedder
from cabbage_agents.documents.index_file import JOINED, VECTOR_TYPE, EmbedderSpec, embedder_of, open_to_read
from cabbage_agents.documents.keywords import any_of, terms_of
from cabbage_agents.documents.ranking import Matches, Scores, Weights, best_first, fused, is_rare
from cabbage_contracts.base import well_formed
from cabbage_contracts.teams import Passage

HITS = 10
PASSAGES = 20
_MAX_QUERY = 4000
_SCORED = np.dtype([("id", np.int64), ("score", np.float32)])
_DATED = np.dtype([("id", np.int64), ("day", np.int32)])


@dataclass(frozen=True)
class Hit:
    id: str
    score: float
    passage: Passage


class Searcher:
    """Safe to share between threads. Its files are closed when the last user lets go of it."""

    def __init__(self, path: Path, load: Callable[[EmbedderSpec], Embedder]) -> None:
        self._lock = threading.Lock()
        self._database = open_to_read(path)
        weakref.finalize(self, self._database.close)
        days = f"SELECT passages.id, coalesce(replace(date, '-', ''), 0) + 0 FROM {JOINED} ORDER BY 1"
        rows = np.fromiter(self._database.execute(days), _DATED)
        self._ids, self._days = rows["id"].copy(), rows["day"]
        spec = embedder_of(self._database)
        self._embedder = load(spec) if spec and len(rows) else None
        self._vectors = self._mapped_vectors(path.parent) if self._embedder else None

    def hits(self, query: str) -> list[Hit]:
        return self.best_hits(fused(self.matches(query), Weights()))

    def best_hits(self, scores: Scores) -> list[Hit]:
        """A document with an `_id` appears once, with its best passage."""
        best: dict[str, Hit] = {}
        for position in best_first(scores):
            hit = self._hit(position, scores)
            best.setdefault(hit.id, hit)
            if len(best) == HITS:
                break
        return list(best.values())

    def passages(self, query: str, not_after: datetime.date | None) -> list[Passage]:
        """Those after the day are the caller's to block and count, but they get at most half the places."""
        scores = fused(self.matches(query), Weights())
        order = best_first(scores)
        if not_after:
            late = self._days[order] > int(not_after.strftime("%Y%m%d"))
            order = order[~late | (late.cumsum() <= PASSAGES // 2)]
        return [self._hit(position, scores).passage for position in order[:PASSAGES]]

    def matches(self, query: str) -> Matches:
        query = well_formed(query[:_MAX_QUERY])
        terms = terms_of(query)
        meaning = np.zeros(len(self._ids), np.float32)
        rare: list[str] = []
        if self._embedder and self._vectors is not None and terms.words:
            meaning = self._vectors @ self._embedder.embed(query)
            rare = [
                word
                for word in terms.words
                if is_rare(self._count(word), len(self._ids), known=self._embedder.knows(word))
            ]
        return Matches(meaning, self._bm25(terms.words), self._bm25(terms.pairs), self._bm25(rare))

    def _bm25(self, terms: Sequence[str]) -> Scores:
        scores = np.zeros(len(self._ids), np.float32)
        if terms:
            with self._lock:
                query = "SELECT rowid, -bm25(keywords) FROM keywords(?)"
                found = np.fromiter(self._database.execute(query, [any_of(terms)]), _SCORED)
            scores[np.searchsorted(self._ids, found["id"])] = found["score"]
        return scores

    def _count(self, term: str) -> int:
        with self._lock:
            return int(
                self._database.execute("SELECT count(*) FROM keywords(?)", [any_of([term])]).fetchone()[0]
            )

    def _hit(self, position: np.intp, scores: Scores) -> Hit:
        with self._lock:
            name, key, url, date, number, page, title, text = self._database.execute(
                f"SELECT name, key, url, date, number, page, title, text FROM {JOINED} WHERE passages.id = ?",
                [int(self._ids[position])],
            ).fetchone()
        place = f"{name}, page {page}" if page else f"{name}, _id {key}" if key else name
        passage = Passage(text=text, source=url or place, title=title, date=date)
        return Hit(key or f"{name}#{number}", round(float(scores[position]), 4), passage)

    def _mapped_vectors(self, folder: Path) -> Scores:
        """In a file, so that the system can drop them from memory."""
        rows: Iterator[tuple[bytes]] = self._database.execute(
            "SELECT numbers FROM passages CROSS JOIN vectors ON hash = vector ORDER BY passages.id"
        )
        with TemporaryFile(dir=folder) as file:
            while batch := b"".join(numbers for (numbers,) in islice(rows, 1000)):
                file.write(np.frombuffer(batch, VECTOR_TYPE).astype(np.float32).tobytes())
            file.flush()
            return np.memmap(file, np.float32, "r").reshape(len(self._ids), -1)
