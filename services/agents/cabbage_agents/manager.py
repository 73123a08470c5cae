"""The Manager: from where a question stands to its next steps. Steps named together run together."""

from dataclasses import dataclass

from cabbage_agents.gates import objections
from cabbage_agents.state import State
from cabbage_agents.steps import Step
from cabbage_contracts.teams import Case, TeamSpec


@dataclass(frozen=True)
class Stop:
    limit: str | None = None  # the one that ended it, so that the draft is not approved


def decide(team: TeamSpec, case: Case, state: State) -> list[Step] | Stop:
    if team.votes:
        return [Step("vote", n) for n in range(len(state.votes) + 1, team.votes + 1)] or Stop()
    if gathering := _gather(team, state):
        return gathering
    steps = _answer(team, case, state)
    return steps if isinstance(steps, Stop) or _affords(team, state, steps) else Stop("calls")


def _gather(team: TeamSpec, state: State) -> list[Step]:
    number = len(state.searches)
    if number and state.searches[-1].found is None:
        return [Step("search", number)]
    if number and state.searches[-1].accepted is None:
        return [Step("reflect", number)]
    plan = Step("plan", number + 1)
    wanted = "retriever" in team.seats and not state.has_enough and number < team.limits.searches
    with_its_sequel = [plan, *[Step("reflect", number + 1)] * ("reflector" in team.seats), *_drafts(team, 1)]
    return [plan] if wanted and not state.rounds and _affords(team, state, with_its_sequel) else []


def _answer(team: TeamSpec, case: Case, state: State) -> list[Step] | Stop:
    if not (number := len(state.rounds)):
        return _drafts(team, 1)
    current = state.rounds[-1]
    exchange = len(current.exchanges) - 1
    if awaited := [s for s in _drafts(team, number, exchange) if s.answerer not in current.exchanges[-1]]:
        return awaited
    if current.is_split:
        # Long answers never come to the same words, so they are cross-checked once and then merged.
        allowed = min(team.limits.exchanges, 1) if case.is_long else team.limits.exchanges
        return _drafts(team, number, exchange + 1) if exchange < allowed else [Step("merge", number)]
    if not objections(team, state, current):
        return [Step("review", number)] if "improver" in team.seats and not current.review else Stop()
    return _drafts(team, number + 1) if number < team.limits.drafts else Stop("drafts")


def _drafts(team: TeamSpec, number: int, exchange: int = 0) -> list[Step]:
    return [Step("draft", number, exchange, n) for n in ((1, 2) if "answerer_2" in team.seats else (1,))]


def _affords(team: TeamSpec, state: State, steps: list[Step]) -> bool:
    """No draft is begun unless its review can be paid for too."""
    review = "improver" in team.seats and steps[-1].kind != "review"
    return state.calls + len(steps) + review <= team.limits.calls
