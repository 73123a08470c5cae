"""The index's SQLite file. Later releases must open it: a change to it takes the next FORMAT."""

import hashlib
import json
import sqlite3
from pathlib import Path
from typing import Literal

from cabbage_contracts.base import Value, digest
from cabbage_infra.errors import ServiceError

FORMAT = 1
VECTOR_TYPE = "<f2"

_TABLES = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE embedder (spec TEXT NOT NULL);  -- no row where there is only keyword search
CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    path BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL UNIQUE,
    hash BLOB  -- null for one that is to be read again
);
CREATE INDEX files_by_hash ON files (hash);
CREATE TABLE documents (
    id INTEGER PRIMARY KEY,
    file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    key TEXT UNIQUE,
    line INTEGER,
    url TEXT,
    date TEXT
);
CREATE INDEX documents_by_file ON documents (file);
CREATE TABLE passages (
    id INTEGER PRIMARY KEY,
    document INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE,
    number INTEGER NOT NULL,
    page INTEGER,
    vector BLOB,  -- the hash of the embedder and of what it was given
    title TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX passages_by_document ON passages (document);
CREATE TABLE vectors (hash BLOB NOT NULL UNIQUE, numbers BLOB NOT NULL);
CREATE VIRTUAL TABLE keywords USING fts5 (
    title, text, content = '', tokenize = 'porter unicode61 remove_diacritics 2'
);
"""
JOINED = "files JOIN documents ON file = files.id JOIN passages ON document = documents.id"


class EmbedderSpec(Value):
    name: str
    revision: str
    tokens: int
    pooling: Literal["mean", "first"]


class NewerFormatError(ServiceError):
    """The index was made by a later release."""


def create(connection: sqlite3.Connection) -> None:
    connection.executescript(_TABLES)


def open_to_read(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
    if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        connection.close()
        raise NewerFormatError(
            f"The index has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade cabbage, or start anew with `cabbage index --replace PATH...`."
        )
    return connection


def embedder_of(connection: sqlite3.Connection) -> EmbedderSpec | None:
    row = connection.execute("SELECT spec FROM embedder").fetchone()
    return EmbedderSpec.model_validate_json(row[0]) if row else None


def count(connection: sqlite3.Connection, table: str) -> int:
    return int(connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def content_digest(connection: sqlite3.Connection) -> str:
    """Of all that a search can return, whatever order the files were added in, and wherever they lie."""
    passages = _hash_of(
        connection, f"SELECT name, key, url, date, page, title, text FROM {JOINED} ORDER BY name, passages.id"
    )
    return digest(passages, embedder_of(connection))


def paths_digest(connection: sqlite3.Connection) -> str:
    return _hash_of(connection, "SELECT hex(path) FROM files ORDER BY path")


def _hash_of(connection: sqlite3.Connection, query: str) -> str:
    hashed = hashlib.sha256()
    for row in connection.execute(query):
        hashed.update(json.dumps(row).encode())
    return hashed.hexdigest()
