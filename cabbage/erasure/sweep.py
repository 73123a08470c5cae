"""Finds what only some runs use, as a garbage collector would.

Events name replies, questions and photos by their hashes. Whatever an event that stays names anywhere is
kept, so a field or an event that this release doesn't know can't lose its data.
"""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress

import msgspec

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.subjects import Stream
from cabbage_contracts.values.calls import Usage
from cabbage_infra.bus.changes import purges
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import Stored
from cabbage_infra.bus.rewriting import messages_of

# Given codes of rated answers, it returns those that a run which stays has too.
StillRated = Callable[[Collection[str]], Awaitable[Collection[str]]]

# What names comes after what it names, so that a purge which is cut short finds the rest again.
REWRITING_ORDER = (
    subjects.RATINGS,
    subjects.QUARANTINE,
    subjects.VERDICTS,
    subjects.STEPS,
    subjects.ANSWERS,
    subjects.QUESTIONS,
    subjects.OUTCOMES,
    subjects.CASES,
    subjects.RUNS,
    subjects.CHANGES,
)
_HASH = re.compile(rb'"([0-9a-f]{64})\\?"')
# Where a question, a case and a prompt name their photos.
_PHOTOS = re.compile(rb'"(?:blob|original|images)": ?\[?(?:"[0-9a-f]{64}",? ?)+')
_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;
CREATE TABLE used (hash, user, PRIMARY KEY (hash, user)) WITHOUT ROWID;
CREATE TABLE released (hash PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE content (hash PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE erased (stream, sequence, PRIMARY KEY (stream, sequence)) WITHOUT ROWID;
"""


class _Model(msgspec.Struct):
    name: str = ""


class _Tokens(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Reply(msgspec.Struct):
    usage: _Tokens = msgspec.field(default_factory=_Tokens)


class _Rating(msgspec.Struct):
    item: str


class _Fields(msgspec.Struct):
    """The little that is read of an event. One that can't be read has none of it."""

    type: str = ""
    run: str = ""
    key: str = ""
    answer_key: str = ""
    model: _Model | str = ""
    reply: _Reply | None = None
    team: msgspec.Raw = msgspec.Raw(b"null")
    imported_from: str | None = None
    questions: list[msgspec.Raw] = []
    batch: str = ""
    ratings: list[_Rating] = []


_READER = msgspec.json.Decoder(_Fields)


class Sweep:
    """The messages and hashes that go with some runs or cases. It is kept on disk."""

    def __init__(self, spool: sqlite3.Connection, runs: Collection[str]) -> None:
        self.runs = frozenset(runs)
        self.counts = Counter[str]()
        self._tokens: dict[str, Counter[str]] = defaultdict(Counter)
        self._spool = spool
        self._staying: set[str] = set()
        self._purged_before: set[str] = set()
        self._payers: set[str] = set()
        # Starts and learnt capabilities, which the seal of a run that reuses a call covers.
        self._payers_notes: list[tuple[str, Stream, int]] = []
        spool.executescript(_TABLES)

    async def scan(self, bus: Bus, still_rated: StillRated) -> None:
        self._purged_before = {run for earlier in await purges(bus) for run in earlier.runs}
        async for stored, fields in _read(bus, subjects.RUNS):
            self._take_run_event(stored, fields)
        async for stored, fields in _read(bus, subjects.OUTCOMES):
            self._take_outcome(stored, fields)
        async for stored, fields in _read(bus, subjects.CASES):
            self._take_case_event(stored, fields)
        async for stored, fields in _read(bus, subjects.INDEXES):
            self.use(stored.data, fields.run)
        # A team's steps may have no answer yet, and then nothing else names them.
        async for stored, fields in _read(bus, subjects.STEPS):
            if self._stays(fields.run):
                self.use(stored.data, fields.run)
        shared = {"answer": subjects.ANSWERS, "team step": subjects.STEPS, "verdict": subjects.VERDICTS}
        for noun, stream in (shared | {"question": subjects.QUESTIONS}).items():
            async for stored, fields in _read(bus, stream):
                if self._take_shared(stream, stored, fields):
                    self.counts[noun] += len(fields.questions) or 1
        for run, stream, sequence in self._payers_notes:
            if run not in self._payers:
                self._erase(stream, sequence)
        await self._take_ratings(bus, still_rated)
        async for stored, _ in _read(bus, subjects.QUARANTINE):
            if any(run.encode() in stored.data for run in self.runs):
                self._erase(subjects.QUARANTINE, stored.sequence)

    async def scan_listing(self, bus: Bus) -> None:
        """Add the events that name and delete the runs."""
        async for stored, fields in _read(bus, subjects.CHANGES):
            if stored.subject == subjects.LISTING and fields.run in self.runs:
                self._erase(subjects.CHANGES, stored.sequence)

    def use(self, data: bytes, user: str, but: str = "") -> None:
        """Keep all that some text names."""
        rows = ((each, user) for each in _hashes_in(data) - {but})
        self._spool.executemany("INSERT OR IGNORE INTO used VALUES (?, ?)", rows)

    def is_used(self, hashed: str) -> bool:
        return self._user_of(hashed) is not None

    def is_released(self, hashed: str) -> bool:
        """Say whether something that is erased names a hash."""
        return self._has("released WHERE hash = ?", hashed)

    def unused(self, hashes: Iterable[str]) -> Iterator[str]:
        """Yield those of the hashes that only erased events name."""
        return (each for each in hashes if self.is_released(each) and not self.is_used(each))

    def touches(self, stream: Stream) -> bool:
        return self._has("erased WHERE stream = ?", stream.name)

    def erases(self, stream: Stream, sequence: int) -> bool:
        return self._has("erased WHERE stream = ? AND sequence = ?", stream.name, sequence)

    def sharers(self) -> list[str]:
        """Return the runs and cases that keep a question, photo or reply which the erased ones used too."""
        query = "SELECT DISTINCT user FROM used JOIN content USING (hash) ORDER BY 1"
        return [user for (user,) in self._spool.execute(query) if user.startswith(("r-", "ask-"))]

    def paid(self) -> dict[str, Usage]:
        """Return, by model, the tokens of the calls that are erased."""
        return {
            model: Usage.model_validate({kind: min(count, 2**31 - 1) for kind, count in tokens.items()})
            for model, tokens in sorted(self._tokens.items())
        }

    def _take_run_event(self, stored: Stored, fields: _Fields) -> None:
        run = stored.subject.rpartition(".")[2]
        if run not in self.runs:
            if stored.subject == subjects.run_spec(run):
                self._staying.add(run)
                self.use(_without_excerpt(stored.data), run)
        elif fields.type.startswith("attempt.started."):
            self._payers_notes.append((run, subjects.RUNS, stored.sequence))
        else:
            self._release(subjects.RUNS, stored, fields)

    def _take_outcome(self, stored: Stored, fields: _Fields) -> None:
        run = stored.subject.rpartition(".")[2]
        if run not in self.runs:
            # A discarded reply has the key of a result, and doesn't rest on it.
            self.use(stored.data, run, but=fields.key if fields.type.startswith("reply.discarded.") else "")
        elif fields.type.startswith("capability.learnt."):
            self._payers_notes.append((run, subjects.OUTCOMES, stored.sequence))
        else:
            self._release(subjects.OUTCOMES, stored, fields)

    def _take_case_event(self, stored: Stored, fields: _Fields) -> None:
        case = stored.subject.rpartition(".")[2]
        if case not in self.runs:
            self.use(stored.data, case)
            return
        self._release(subjects.CASES, stored, fields)
        if fields.type.startswith("turn.marked."):
            self.counts["mark"] += 1

    def _take_shared(self, stream: Stream, stored: Stored, fields: _Fields) -> bool:
        """Decide on a call or a page of questions, which any run may use. Return whether it is erased."""
        key = stored.subject.split(".")[3]
        user = self._user_of(key) or self._user_of(fields.answer_key)
        # An earlier purge left what another run was using, such as the first steps of a team.
        is_theirs = fields.run in self.runs or fields.run in self._purged_before or self.is_released(key)
        if is_theirs and not (user or self._stays(fields.run)):
            self._release(stream, stored, fields)
            return True
        if self.is_released(key):
            self._note_content([key])
        self.use(stored.data, user or fields.run)
        if stream is not subjects.QUESTIONS:
            self._payers.add(fields.run)
        return False

    async def _take_ratings(self, bus: Bus, still_rated: StillRated) -> None:
        """Erase the batches that rate no answer of a run that stays. A batch counts only if it is whole."""
        pages: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
        async for stored, fields in _read(bus, subjects.RATINGS):
            if fields.batch and not self._stays(fields.run):
                pages[fields.batch].append((stored.sequence, [rating.item for rating in fields.ratings]))
        codes = {code for batch in pages.values() for _, items in batch for code in items}
        kept = set(await still_rated(codes)) if codes else set()
        for batch in pages.values():
            if all(kept.isdisjoint(items) for _, items in batch):
                for sequence, items in batch:
                    self._erase(subjects.RATINGS, sequence)
                    self.counts["rating"] += len(items)

    def _stays(self, owner: str) -> bool:
        """Say whether a run or job is in the log, and stays. A job, such as `ask`, has no plan."""
        is_job = bool(owner) and not owner.startswith("r-")
        return owner in self._staying or (is_job and owner not in self.runs)

    def _release(self, stream: Stream, stored: Stored, fields: _Fields) -> None:
        self._erase(stream, stored.sequence)
        rows = ((each,) for each in _hashes_in(stored.data))
        self._spool.executemany("INSERT OR IGNORE INTO released VALUES (?)", rows)
        self._note_content(_hashes_in(b"".join(_PHOTOS.findall(stored.data))))
        # A team's answer only adds up its steps.
        is_a_sum = stream is subjects.ANSWERS and bytes(fields.team) != b"null"
        if fields.reply and isinstance(fields.model, _Model) and not (is_a_sum or fields.imported_from):
            used = msgspec.structs.asdict(fields.reply.usage)
            self._tokens[fields.model.name].update({kind: count or 0 for kind, count in used.items()})

    def _note_content(self, hashes: Iterable[str]) -> None:
        """Mark released hashes as a user's content. Others are of settings, such as a team's index."""
        self._spool.executemany("INSERT OR IGNORE INTO content VALUES (?)", ((each,) for each in hashes))

    def _erase(self, stream: Stream, sequence: int) -> None:
        self._spool.execute("INSERT OR IGNORE INTO erased VALUES (?, ?)", (stream.name, sequence))

    def _user_of(self, hashed: str) -> str | None:
        row = self._spool.execute("SELECT user FROM used WHERE hash = ?", (hashed,)).fetchone()
        return (row[0] or "unknown") if row else None

    def _has(self, rows: str, *values: object) -> bool:
        return self._spool.execute(f"SELECT 1 FROM {rows} LIMIT 1", values).fetchone() is not None


@contextmanager
def sweeping(runs: Collection[str]) -> Iterator[Sweep]:
    # An unnamed database spills to disk, and vanishes even when the process is killed.
    with closing(sqlite3.connect("", check_same_thread=False)) as spool:
        try:
            yield Sweep(spool, runs)
        except sqlite3.OperationalError as error:
            raise ServiceError(
                f"Can't write to the home or the temporary folder ({error}). Free some space, and try again."
            ) from error


async def _read(bus: Bus, stream: Stream) -> AsyncIterator[tuple[Stored, _Fields]]:
    read = 0
    async with aclosing(messages_of(bus, stream)) as messages:
        expected = (await bus.state(stream))["messages"]
        async for stored in messages:
            fields, read = _Fields(), read + 1
            with suppress(msgspec.DecodeError, RecursionError):
                fields = _READER.decode(stored.data)
            yield stored, fields
    # What was not read might name something that would then be erased.
    if read < expected:
        raise ServiceError(f"NATS lists messages in {stream.name} that it doesn't deliver. Restart it.")


def _hashes_in(data: bytes) -> set[str]:
    return {found.decode() for found in _HASH.findall(data)}


def _without_excerpt(plan: bytes) -> bytes:
    """Leave out the larger set of questions that a run's own were taken from, since it never reads those."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        fields = json.loads(plan)
        del fields["spec"]["excerpt"]
        return json.dumps(fields).encode()
    return plan
