"""Giving a draft's new passages their vectors.

These are also saved beside the cache until an index holds them, so that a command which was interrupted, or
overtaken by another, embeds nothing twice.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path

from cabbage_agents.documents.draft import Draft
from cabbage_agents.documents.embedder import Embedder
from cabbage_agents.documents.index_file import VECTOR_TYPE, count, open_to_read

_BATCH = 64
_WAIT_SECONDS = 120


def embed_new(draft: Draft, embedder: Embedder, cache: Path, progress: Callable[[str], None]) -> int:
    """How many texts had to be embedded."""
    total, done, embedded = count(draft.database, "unembedded"), 0, 0
    waiting = draft.database.execute("SELECT hash, text FROM unembedded")
    with closing(_saved(cache)) as saved:
        while texts := dict(islice(waiting, _BATCH)):
            progress(f"Embedding: {done:,} of {total:,} passages")
            marks = ",".join("?" * len(texts))
            known = dict(saved.execute(f"SELECT hash, numbers FROM saved WHERE hash IN ({marks})", [*texts]))
            lacking = [key for key in texts if key not in known]
            vectors = embedder.embed_all([texts[key] for key in lacking])
            new = {
                key: found.astype(VECTOR_TYPE).tobytes() for key, found in zip(lacking, vectors, strict=True)
            }
            with saved:
                saved.executemany("INSERT OR IGNORE INTO saved VALUES (?, ?)", new.items())
            draft.database.executemany("INSERT INTO vectors VALUES (?, ?)", (known | new).items())
            done, embedded = done + len(texts), embedded + len(new)
    return embedded


def forget_saved(cache: Path, index: Path) -> None:
    with closing(_saved(cache)) as saved, closing(open_to_read(index)) as held, saved:
        saved.executemany("DELETE FROM saved WHERE hash = ?", held.execute("SELECT hash FROM vectors"))


def _saved(cache: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(cache / "embedded.sqlite", timeout=_WAIT_SECONDS)
    connection.executescript(
        "PRAGMA auto_vacuum = FULL; CREATE TABLE IF NOT EXISTS saved (hash BLOB UNIQUE, numbers BLOB);"
    )
    return connection
