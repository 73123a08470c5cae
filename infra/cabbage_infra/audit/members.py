"""The events and blobs of one run, each under a name, and the digest over them."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal, NamedTuple

import msgspec

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import events
from cabbage_contracts.values.runs import Slot

Kind = Literal["blob", "event", "note"]
Fields = dict[str, Any]

PLAN = "plan"
BLANK_SEAL = "0" * 64
BUCKET_OF: dict[str, events.Bucket] = {"image": "images", "index": "indexes"}

_HEADING = b"cabbage seal 1\n"
_MOST_LATE_NOTES = 2000
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)
_LIFE = {events.AttemptStarted: "start", events.CancelRequested: "cancel", events.AttemptEnded: "end"}


def _without_exponent(text: str) -> float:
    if (number := float(text)) and not 1e-4 <= abs(number) < 1e16:
        raise ValueError("msgspec would spell it otherwise than `json` does")
    return number


_QUICK_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=_without_exponent)
_QUICK_CANONICAL = msgspec.json.Encoder(order="sorted")


class Hashed(NamedTuple):
    fields: Fields
    sha256: str


class Member(NamedTuple):
    name: str
    kind: Kind
    sha256: str
    body: bytes | None


class Link(NamedTuple):
    """Says that a result, which was made at that time, rests on another member."""

    result: str
    basis: str
    at: float


def score_name(slot: Slot, judge: str | None = None) -> str:
    return f"verdict {slot.label}:{judge}" if judge else f"score {slot.label}"


def name_of(event: events.Event, run: str) -> str | None:
    """Return an event's name, which copies of one fact share, or None for what no run links."""
    match event:
        case events.AnswerScored():
            return score_name(event.slot)
        case events.AnswerJudged():
            return score_name(event.slot, event.judge)
        case events.AnswerGiven():
            return f"answer {event.key}"
        case events.TeamStep():
            return f"step {event.key}"
        case events.JudgeReplied():
            return f"reply {event.key}"
        case events.RunNote():
            return f"note {event.id}"
        case events.QuestionsIngested():
            return f"page {event.page}"
        case events.AttemptStarted() if event.run != run:
            return f"prices {event.run}:{event.attempt.number}"
        case events.LifeEvent():
            return f"{_LIFE[type(event)]} {event.attempt.number}"
    return PLAN if isinstance(event, events.RunPlanned) else None


def kind_of(name: str) -> Kind:
    word = name.partition(" ")[0]
    return "note" if word == "note" else "blob" if word in (*BUCKET_OF, "lost") else "event"


def hash_of(fields: Fields) -> str:
    """Hash the stored JSON, since a model would gain and lose fields from one release to the next."""
    if fields.get("seal") is not None:
        fields = fields | {"seal": BLANK_SEAL}
    return hashlib.sha256(_CANONICAL.encode(fields).encode()).hexdigest()


def hashed(stored: bytes, **replaced: str) -> Hashed:
    """Return a stored event's fields and their `hash_of`. msgspec is quicker, where it writes the same."""
    with suppress(msgspec.DecodeError):
        fields = _QUICK_DECODER.decode(stored) | replaced
        canonical = _QUICK_CANONICAL.encode(fields)
        if canonical.isascii() and b"\x7f" not in canonical and "seal" not in fields:
            return Hashed(fields, hashlib.sha256(canonical).hexdigest())
    fields = json.loads(stored) | replaced
    return Hashed(fields, hash_of(fields))


def body_of(fields: Fields) -> bytes:
    """Return JSON on one line, with its fields in their stored order, which exports show."""
    return _COMPACT.encode(fields).encode()


class Members:
    """A run's events and blobs, by name. The first of each name counts, as it does in the read models."""

    def __init__(self, spool: sqlite3.Connection, keeps_bodies: bool) -> None:
        self._spool, self._keeps_bodies = spool, keeps_bodies
        # Bodies are apart, so that sorting and searching never wade through them.
        spool.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;"
            "CREATE TABLE members (name TEXT UNIQUE, kind, sha256, sequence, at);"
            "CREATE TABLE bodies (member INTEGER PRIMARY KEY, body);"
            "CREATE TABLE wanted (name TEXT UNIQUE);"
            "CREATE TABLE rests (result, basis, at)"
        )

    def add(
        self, name: str, sha256: str, body: bytes | None = None, sequence: int = 0, at: float = 0
    ) -> bool:
        row = (name, kind_of(name), sha256, sequence, at)
        added = self._spool.execute("INSERT OR IGNORE INTO members VALUES (?, ?, ?, ?, ?)", row)
        if added.rowcount and body is not None:
            self._spool.execute("INSERT OR REPLACE INTO bodies VALUES (?, ?)", (added.lastrowid, body))
        return added.rowcount > 0

    def add_event(self, name: str, event: Hashed, sequence: int = 0, at: float = 0) -> bool:
        body = body_of(event.fields) if self._keeps_bodies else None
        return self.add(name, event.sha256, body, sequence, at)

    def remove(self, name: str) -> None:
        self._spool.execute("DELETE FROM members WHERE name = ?", (name,))

    def get(self, name: str) -> Member | None:
        return next(self._select("name = ?", name), None)

    def starting(self, prefix: str) -> Iterator[Member]:
        return self._select("name >= ? AND name < ?", prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1))

    def __iter__(self) -> Iterator[Member]:
        return self._select("true")

    def entries(self) -> Iterator[tuple[str, Kind, str]]:
        return self._spool.execute("SELECT name, kind, sha256 FROM members ORDER BY name")

    def __len__(self) -> int:
        return int(self._spool.execute("SELECT count(*) FROM members").fetchone()[0])

    def want(self, names: Iterable[str]) -> None:
        """Note what is linked, whether or not it is here."""
        self._spool.executemany("INSERT OR IGNORE INTO wanted VALUES (?)", ((name,) for name in names))

    def rest(self, links: Iterable[Link]) -> None:
        self._spool.executemany("INSERT INTO rests VALUES (?, ?, ?)", links)

    def stale(self) -> set[str]:
        """Return the results that rest on something absent, or on a reply that was given after them."""
        query = (
            "SELECT result FROM rests LEFT JOIN members ON name = basis "
            "WHERE name IS NULL OR members.at > rests.at"
        )
        return {name for (name,) in self._spool.execute(query)}

    def count(self, word: str) -> int:
        query = "SELECT count(*) FROM members WHERE name >= ? AND name < ?"
        return int(self._spool.execute(query, (f"{word} ", f"{word}!")).fetchone()[0])

    def is_wanted(self, name: str) -> bool:
        return bool(self._spool.execute("SELECT 1 FROM wanted WHERE name = ?", (name,)).fetchone())

    def wanted_among(self, names: Collection[str]) -> set[str]:
        query = "SELECT name FROM json_each(?) JOIN wanted ON name = value"
        return {name for (name,) in self._spool.execute(query, (json.dumps(list(names)),))}

    def lacking(self, word: str) -> Iterator[str]:
        """Yield what is wanted and not here when its turn comes, in the order in which it was wanted."""
        query = (
            "SELECT rowid, name FROM wanted WHERE rowid > ? AND +name GLOB ? "
            "AND name NOT IN (SELECT name FROM members) ORDER BY rowid LIMIT 1"
        )
        last = 0
        while found := self._spool.execute(query, (last, f"{word} *")).fetchone():
            last, name = found
            yield name

    def digest(self) -> str:
        return self._hashed(hashlib.sha256(_HEADING), "true").hexdigest()

    def trim_to(self, seal: str) -> int | None:
        """Drop what was stored after the sealing, and count it. None if no cut gives the seal.

        A note's time can't tell: a worker that was paused stores it long after it was made.
        """
        query = "SELECT sequence FROM members WHERE kind = 'note' ORDER BY 1 DESC LIMIT ?"
        cuts = [sequence for (sequence,) in self._spool.execute(query, (_MOST_LATE_NOTES,))]
        self._spool.execute("CREATE INDEX notes ON members (sha256, sequence) WHERE kind = 'note'")
        # Another run's prices come late where that run was imported afterwards.
        for is_late in ("false", "name GLOB 'prices *'"):
            others = self._hashed(hashlib.sha256(_HEADING), f"kind != 'note' AND NOT {is_late}")
            for cut in (*cuts, 0):
                if self._hashed(others.copy(), "kind = 'note' AND sequence <= ?", cut).hexdigest() == seal:
                    dropping = f"DELETE FROM members WHERE kind = 'note' AND sequence > ? OR {is_late}"
                    return self._spool.execute(dropping, (cut,)).rowcount
        return None

    def _hashed(self, running: "hashlib._Hash", condition: str, *values: object) -> "hashlib._Hash":
        query = f"SELECT kind, sha256 FROM members WHERE {condition} ORDER BY kind, sha256"
        for kind, sha256 in self._spool.execute(query, values):
            running.update(f"{kind} {sha256}\n".encode())
        return running

    def _select(self, condition: str, *values: object) -> Iterator[Member]:
        query = (
            "SELECT name, kind, sha256, body FROM members LEFT JOIN bodies ON member = members.rowid "
            f"WHERE {condition} ORDER BY name"
        )
        return map(Member._make, self._spool.execute(query, values))


@contextmanager
def spooled(*, keeps_bodies: bool = False) -> Iterator[Members]:
    # An unnamed database spills to disk, and vanishes even when the process is killed.
    with closing(sqlite3.connect("", check_same_thread=False)) as spool:
        try:
            yield Members(spool, keeps_bodies)
        except sqlite3.OperationalError as error:
            raise ServiceError(
                f"Can't use the temporary folder ({error}). Free some space, or set TMPDIR to another."
            ) from error
