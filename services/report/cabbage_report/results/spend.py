"""What a run paid for, and what it took from earlier runs.

Costs are by the prices in the log, so that a replay gives the same figures.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import fsum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, case, func, null, select, union_all

from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.budget import BATCH_SHARE, Price
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.results.types import Calls, Spend
from cabbage_report.store.projection import open_batches_of
from cabbage_report.store.queries import CAME_IN_A_BATCH, Queries, View
from cabbage_report.store.tables import (
    answers,
    attempts,
    calls,
    judge_replies,
    prices,
    runs,
    step_notes,
    steps,
)

_ROLES = ("retriever", "reflector", "answerer", "improver", "voter")
_IS_A_CALL = calls.c.role.not_in(("imported", "team"))
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")

# No prompt is empty, so a server's count of 0 is no count. Our own workers record an estimate instead.
_IS_COUNTED = ((calls.c.input_tokens > 0) | calls.c.estimated) & calls.c.output_tokens.is_not(None)
_IS_BATCHED = case((CAME_IN_A_BATCH, 1))


def _part_of_input(tokens: ColumnElement[int]) -> ColumnElement[int]:
    return case((tokens > calls.c.input_tokens, calls.c.input_tokens), else_=tokens)


_BILLED = (
    calls.c.input_tokens,
    calls.c.output_tokens,
    *map(_part_of_input, calls.c["cached_tokens", "cache_write_tokens"]),
)
_USAGE = (
    func.count() - func.count(case((_IS_COUNTED, 1))),
    func.count(calls.c.estimated),
    func.count(_IS_BATCHED),
    func.coalesce(func.max(calls.c.input_tokens), 0),
    *(func.coalesce(func.sum(case((_IS_COUNTED, tokens))), 0) for tokens in _BILLED),
)


class _Payee(NamedTuple):
    team: str | None
    role: str
    model: str


class _Used(NamedTuple):
    """What a group of calls used, all of them at one tier of prices, and all in batches or none."""

    uncounted: int
    estimated: int
    batched: int
    longest_prompt: int
    read: int
    written: int
    cached: int
    stored: int


def _usage(
    connection: Connection, query: Select[*tuple[Any, ...]], at: Iterable[Price]
) -> Iterator[tuple[tuple[Any, ...], _Used]]:
    """Yield each row of a grouped query on calls with its usage. A group is split where a price changes."""
    if starts := sorted({tier.above for price in at for tier in price.tiers}, reverse=True):
        query = query.group_by(case(*((calls.c.input_tokens > start, start) for start in starts)))
    for row in connection.execute(query.group_by(_IS_BATCHED).add_columns(*_USAGE)):
        yield row[: -len(_USAGE)], _Used(*map(int, row[-len(_USAGE) :]))


@dataclass(frozen=True)
class Bill:
    """A cost in parts. They are summed last, so that the order of a database's rows changes no digit."""

    parts: tuple[float, ...] = ()
    has_unknown: bool = False
    is_estimated: bool = False

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.parts + other.parts,
            self.has_unknown or other.has_unknown,
            self.is_estimated or other.is_estimated,
        )

    @property
    def known(self) -> float:
        return round(fsum(self.parts), 12)

    @property
    def cost(self) -> float | None:
        return self.known if self.parts and not self.has_unknown else None


Bills = dict[tuple[Any, ...], Bill]


def _bill(price: Price | None, used: _Used) -> Bill:
    if price is None:
        return Bill(has_unknown=True)
    if price.is_free:
        return Bill((0.0,))
    dollars = price.for_prompt(used.longest_prompt).of_tokens(
        used.read, used.written, used.cached, used.stored
    )
    if used.batched:
        dollars *= BATCH_SHARE
    return Bill((dollars,), has_unknown=used.uncounted > 0, is_estimated=used.estimated > 0)


class _PriceList:
    """Each model's price: the last that the run recorded, or else that of the run which paid."""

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
        self.known = {
            (row.run, row.model): Price.model_validate(
                {**row._mapping, "tiers": json.loads(row.tiers or "[]")}
            )
            for row in connection.execute(query)
        }

    def bill(self, payer: str, model: str, used: _Used) -> Bill:
        return _bill(self.known.get((self._run, model)) or self.known.get((payer, model)), used)


def answer_bills(connection: Connection, view: View) -> Bills:
    """Return the answers' cost by task, group, type of question and model, whichever run paid."""
    bills: Bills = defaultdict(Bill)
    if not kind_of(view.spec).is_imported and (price_list := _PriceList(connection, view.run)).known:
        for query in Queries(view).calls_behind_answers():
            for row, used in _usage(connection, query, price_list.known.values()):
                bills[row[:4]] += price_list.bill(row[4], row[5], used)
    return bills


def spend_of(connection: Connection, view: View) -> list[Spend]:
    price_list = _PriceList(connection, view.run)
    paid = _totals(connection, view, price_list, _without_sums(view, _paid_by(view)))
    reused = _totals(connection, view, price_list, ~_paid_by(view) & linked_by(view))
    for role, model in open_batches_of(connection, view.run):
        # What it has paid so far is only a part.
        payee = _Payee(None, role, model)
        paid[payee] = replace(paid.get(payee, Calls()), cost=None)
    if _lacks_look_ahead(connection, view):
        paid = {payee: replace(made, cost=None) for payee, made in paid.items()}
    places = {view.spec.called(team).name: place for place, team in enumerate(teams_in(view.spec))}

    def order(payee: _Payee) -> tuple[int, int, str, str]:
        team, role, model = payee
        turn = _ROLES.index(role) if role in _ROLES else len(_ROLES)
        return places.get(team or "", -1), turn, role, model

    return [
        Spend(**payee._asdict(), paid=paid.get(payee, Calls()), reused=reused.get(payee, Calls()))
        for payee in sorted({*paid, *reused}, key=order)
    ]


def look_ahead_of(connection: Connection, view: View) -> Calls | None:
    """Return the part of a run's spend that went on questions beyond its cut-offs."""
    if not view.spec.stands_for:
        return None
    unused = _without_sums(view, _paid_by(view) & calls.c.discarded.is_(None) & ~linked_by(view))
    return total_of(list(_totals(connection, view, _PriceList(connection, view.run), unused).values()))


def paid_so_far(connection: Connection, run: str, prices: Mapping[str, Price]) -> float:
    """Return what a run's own calls cost, discarded ones too. Those with no price or usage add nothing."""
    query = select(calls.c.model).where(calls.c.run == run, _IS_A_CALL).group_by(calls.c.model)
    usage = _usage(connection, query, prices.values())
    return sum((_bill(prices.get(model), used) for (model,), used in usage), Bill()).known


def total_of(parts: Sequence[Calls]) -> Calls:
    if not (parts := [part for part in parts if part.calls]):
        return Calls()
    bill = Bill(tuple(part.known_cost for part in parts), any(part.cost is None for part in parts))
    return Calls(
        calls=sum(part.calls for part in parts),
        input_tokens=_sum_of_known(part.input_tokens for part in parts),
        output_tokens=_sum_of_known(part.output_tokens for part in parts),
        cached_tokens=_sum_of_known(part.cached_tokens for part in parts),
        cache_write_tokens=_sum_of_known(part.cache_write_tokens for part in parts),
        calls_without_usage=sum(part.calls_without_usage for part in parts),
        estimated_calls=sum(part.estimated_calls for part in parts),
        cost=bill.cost,
        known_cost=bill.known,
    )


def notes_on_cost(spend: Sequence[Spend]) -> list[str]:
    notes, total = [], total_of([part for each in spend for part in (each.paid, each.reused)])
    if total.estimated_calls:
        notes.append(
            f"Tokens are estimated for {total.estimated_calls:,} of {total.calls:,} calls, whose reply was "
            "lost or gave no counts. A lost reply counts as the most that it can have used."
        )
    return notes


def notes_on_unknown_cost(connection: Connection, view: View) -> Iterator[str]:
    if open_batches_of(connection, view.run):
        yield "The cost lacks the batches that are still open. The run's command collects them."
    if _lacks_look_ahead(connection, view):
        yield "The calls and the cost lack what was asked ahead, since a bundle holds only what was scored."


def _lacks_look_ahead(connection: Connection, view: View) -> bool:
    """Say whether a run that stopped early came in a bundle, without the run that made its calls."""
    payer = view.spec.stands_for
    return payer is not None and not connection.scalar(select(runs.c.run).where(runs.c.run == payer))


def _answer_keys(run: str) -> Select[str]:
    return select(answers.c.key).where(answers.c.run == run)


def linked_by(view: View) -> ColumnElement[bool]:
    """Select the calls on which a run's results rest."""
    keys = [_answer_keys(view.run), select(judge_replies.c.key).where(judge_replies.c.run == view.run)]
    if view.spec.teams:
        keys.append(select(step_notes.c.key).where(step_notes.c.answer_key.in_(_answer_keys(view.run))))
    return _without_sums(view, calls.c.key.in_(union_all(*keys)))


def _paid_by(view: View) -> ColumnElement[bool]:
    return calls.c.run == (view.spec.stands_for or view.run)


def _without_sums(view: View, which: ColumnElement[bool]) -> ColumnElement[bool]:
    """Leave out replies under a team's own name, which only add up its steps, even as duplicates."""
    return which & calls.c.model.not_in(view.spec.team_names) if view.spec.teams else which


def _totals(
    connection: Connection, view: View, price_list: _PriceList, which: ColumnElement[bool]
) -> dict[_Payee, Calls]:
    query: Select[*tuple[Any, ...]]
    if view.spec.teams:
        # A discarded reply doesn't say whose it was, but the step that it lost to does.
        with_step = calls.outerjoin(steps, steps.c.key == func.coalesce(calls.c.result_key, calls.c.key))
        payee = (steps.c.team, func.coalesce(steps.c.role, calls.c.role), calls.c.model)
        query = select(*payee).select_from(with_step).group_by(*payee)
    else:
        query = select(null(), calls.c.role, calls.c.model).group_by(calls.c.role, calls.c.model)
    sums = map(func.sum, calls.c[_TOKENS])
    query = query.add_columns(calls.c.run, func.count(), *sums).where(which, _IS_A_CALL).group_by(calls.c.run)
    parts: dict[_Payee, list[Calls]] = defaultdict(list)
    for row, used in _usage(connection, query, price_list.known.values()):
        team, role, model, payer, count, read, written, cached, stored = row
        bill = price_list.bill(payer, model, used)
        parts[_Payee(team, role, model)].append(
            Calls(
                calls=count,
                input_tokens=read,
                output_tokens=written,
                cached_tokens=cached,
                cache_write_tokens=stored,
                calls_without_usage=used.uncounted,
                estimated_calls=used.estimated,
                cost=bill.cost,
                known_cost=bill.known,
            )
        )
    return {key: total_of(some) for key, some in parts.items()}


def _sum_of_known(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def teams_in(spec: RunSpec) -> list[str]:
    """Return a run's teams, each full team before its ablations."""
    return sorted(spec.teams, key=lambda name: name.split("/"))
