"""What calls cost, by the prices in the log, so that a replay gives the same figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from cabbage_contracts.allowances import Price
from cabbage_report.queries import Queries, View
from cabbage_report.tables import attempts, calls, prices, runs

_counted = calls.c.input_tokens.is_not(None) & calls.c.output_tokens.is_not(None)
_cached = case(
    (calls.c.cached_tokens > calls.c.input_tokens, calls.c.input_tokens), else_=calls.c.cached_tokens
)
# What `bill_of` needs to know of a group of calls.
USAGE: tuple[ColumnElement[Any], ...] = (
    func.count(case((~_counted, 1))),
    *(
        func.coalesce(func.sum(case((_counted, tokens))), 0)
        for tokens in (calls.c.input_tokens, calls.c.output_tokens, _cached)
    ),
)


@dataclass(frozen=True)
class Bill:
    """The parts are summed last, so that the order in which a database gives them changes no digit."""

    parts: tuple[float, ...] = ()
    has_unknown: bool = False

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(self.parts + other.parts, self.has_unknown or other.has_unknown)

    @property
    def known(self) -> float:
        return round(fsum(self.parts), 12)

    @property
    def cost(self) -> float | None:
        return self.known if self.parts and not self.has_unknown else None


def bill_of(price: Price | None, usage: Sequence[int]) -> Bill:
    if price is None:
        return Bill(has_unknown=True)
    uncounted, *tokens = map(int, usage)
    is_free = not (price.input or price.output or price.cached_input)
    return Bill((price.of_tokens(*tokens),), has_unknown=uncounted > 0 and not is_free)


class PriceList:
    """A model's price is the last that the run recorded, or else that of the run which paid."""

    def __init__(self, connection: Connection, run: str) -> None:
        began = func.coalesce(
            select(func.max(attempts.c.started_at)).where(attempts.c.run == run).scalar_subquery(),
            select(runs.c.planned_at).where(runs.c.run == run).scalar_subquery(),
        )
        # Resuming the paying run at another price must not change a finished run's report.
        known_by_then = (prices.c.run == run) | (attempts.c.started_at <= began)
        query = (
            select(prices)
            .join(attempts, (attempts.c.run == prices.c.run) & (attempts.c.attempt == prices.c.attempt))
            .where(known_by_then)
            .order_by(prices.c.attempt)
        )
        self._run = run
        self._prices = {
            (row.run, row.model): Price(input=row.input, output=row.output, cached_input=row.cached_input)
            for row in connection.execute(query)
        }

    def __bool__(self) -> bool:
        return bool(self._prices)

    def bill(self, payer: str, model: str, usage: Sequence[int]) -> Bill:
        return bill_of(self._prices.get((self._run, model)) or self._prices.get((payer, model)), usage)


def answer_bills(connection: Connection, view: View) -> dict[tuple[Any, ...], Bill]:
    """By task, group, type of question and model, whichever run paid."""
    bills: dict[tuple[Any, ...], Bill] = defaultdict(Bill)
    if not view.spec.imported and (price_list := PriceList(connection, view.run)):
        for query in Queries(view).calls_behind_answers():
            for row in connection.execute(query.add_columns(*USAGE)):
                bills[row[:4]] += price_list.bill(row[4], row[5], row[6:])
    return bills
