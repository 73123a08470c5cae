"""What a run that studies another run adds to its spec."""

from bisect import bisect_left
from math import ceil, floor
from typing import Literal

from pydantic import Field

from cabbage_contracts.base import Digest, ModelName, Token, Value
from cabbage_contracts.bitmaps import rows_in
from cabbage_contracts.calls import ModelSpec

RewriteKind = Literal["rephrased", "summarised", "expanded"]
# The least and most words, in per cent of the original's.
LENGTHS: dict[RewriteKind, tuple[int, int]] = {
    "rephrased": (90, 110),
    "summarised": (40, 60),
    "expanded": (190, 210),
}


class Study(Value):
    name: str = Field(max_length=40, examples=["arena", "length", "prompt-format"])
    of: Token = Field(description="The run that is studied.")
    beside: Token | None = Field(None, description="The study's other run, with which this one is compared.")


class Excerpt(Value):
    """Which rows of a larger manifest a run's own are, in the same order."""

    manifest: Digest
    rows: str = Field(description="A bitmap, lowest bit first, as base64 of its zlib compression.")

    def row_there(self, row: int) -> int:
        return rows_in(self.rows)[row]

    def row_here(self, there: int) -> int | None:
        rows = rows_in(self.rows)
        row = bisect_left(rows, there)
        return row if row < len(rows) and rows[row] == there else None


class Rewrite(Value):
    """Another model's answers in other words. It stands in a run as a model of its own."""

    of: ModelName
    kind: RewriteKind
    rewriter: ModelSpec

    def words_wanted(self, original: int) -> tuple[int, int]:
        least, most = (original * share / 100 for share in LENGTHS[self.kind])
        return max(ceil(least), 1), max(floor(most), ceil(least), 1)
