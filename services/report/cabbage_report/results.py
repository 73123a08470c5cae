"""What a report holds. These classes are part of the public API."""

from dataclasses import asdict, dataclass
from typing import Any

from cabbage_contracts.protocols import Protocol
from cabbage_contracts.runs import Status


@dataclass(frozen=True, kw_only=True)
class Result:
    """One model's figure for one task and metric. `planned = scored + unusable + missing`."""

    model: str
    task: str
    metric: str
    judge: str | None
    mean: float | None
    ci95: tuple[float, float] | None
    planned: int
    scored: int
    unusable: int
    missing: int
    rank: int | None
    group: str | None
    questions: int
    chance: float | None
    repeats_mean: float | None
    repeats_margin: float | None
    input_tokens: int | None
    output_tokens: int | None
    letters: dict[str, int]
    methods: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Calls:
    """Token counts leave out the calls whose server gave none, and are None if no server did."""

    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cached_tokens: int | None = 0
    calls_without_usage: int = 0


@dataclass(frozen=True, kw_only=True)
class Spend:
    model: str
    role: str
    paid: Calls
    reused: Calls


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    run: str
    status: Status
    results: tuple[Result, ...]
    parent: str | None
    protocol: Protocol
    rescored: bool
    accept_missing: bool
    repeats: int
    by: str
    spend: tuple[Spend, ...]
    halted: tuple[str, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        fields = asdict(self)
        breakdown = self.by not in ("task", "model")
        results = [
            row | {"ci95": row["ci95"] and list(row["ci95"])} | ({self.by: row["group"]} if breakdown else {})
            for row in fields["results"]
        ]
        return (
            fields
            | {name: list(fields[name]) for name in ("spend", "halted", "notes")}
            | {"results": results}
        )

    def __repr__(self) -> str:
        from cabbage_report.formats import as_text

        return as_text(self)
