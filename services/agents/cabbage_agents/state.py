"""Where a question stands, folded from its steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cabbage_agents.steps import Draft, Drafted, Fact, Planned, Reflected, Reviewed, Searched, Step
from cabbage_contracts.teams import Passage, TeamSpec


@dataclass(frozen=True)
class Search:
    plan: Planned
    found: Searched | None = None
    rating: Reflected | None = None
    accepted: tuple[Passage, ...] | None = None  # None until that is decided


@dataclass(frozen=True)
class Round:
    """One pass from first drafts to a review."""

    exchanges: tuple[Mapping[int, Draft | None], ...] = ()  # each by answerer
    merged: Drafted | None = None
    review: Reviewed | None = None

    def standing(self, exchanges: int | None = None) -> dict[int, Draft]:
        """Each answerer's last usable draft, in all exchanges or the first few."""
        return {
            n: draft for drafts in self.exchanges[:exchanges] for n, draft in sorted(drafts.items()) if draft
        }

    @property
    def is_split(self) -> bool:
        return not self.merged and len({draft.gist for draft in self.standing().values()}) > 1


@dataclass(frozen=True)
class State:
    calls: int = 0
    searches: tuple[Search, ...] = ()
    has_enough: bool = False
    evidence: Mapping[str, Passage] = field(default_factory=dict)  # by label
    rounds: tuple[Round, ...] = ()
    votes: tuple[Draft | None, ...] = ()

    def false_citations(self, draft: Draft) -> list[str]:
        return [label for label in draft.citations if label not in self.evidence]

    def draft_of(self, round_: Round) -> Draft | None:
        """The round's one draft. Of two, the one that cites truly and says more of the images."""
        if round_.merged and round_.merged.draft:
            return round_.merged.draft
        drafts = round_.standing().values()
        return max(
            drafts, key=lambda d: (not self.false_citations(d), sum(map(bool, d.images))), default=None
        )


def evolve(team: TeamSpec, state: State, step: Step, fact: Fact) -> State:
    state = replace(state, calls=state.calls + (step.kind != "search"))
    match fact:
        case Planned():
            # A search that was made already would only find the same again.
            if fact.tool is None or any(search.plan == fact for search in state.searches):
                return replace(state, has_enough=True)
            return replace(state, searches=(*state.searches, Search(fact)))
        case Searched():
            unscreened = not fact.passages or "reflector" not in team.seats
            return _with(
                state, replace(state.searches[-1], found=fact, accepted=fact.passages if unscreened else None)
            )
        case Reflected():
            search = state.searches[-1]
            assert search.found
            passes = fact.score is not None and fact.score >= team.evidence.threshold and not fact.vetoes
            kept = tuple(search.found.passages[place] for place in fact.kept if passes)
            return _with(state, replace(search, rating=fact, accepted=kept))
        case Drafted() if step.kind == "vote":
            return replace(state, votes=(*state.votes, fact.draft))
    current = state.rounds[step.round - 1] if step.round <= len(state.rounds) else Round()
    return replace(state, rounds=(*state.rounds[: step.round - 1], _advanced(current, step, fact)))


def _with(state: State, search: Search) -> State:
    evidence = dict(state.evidence)
    for passage in search.accepted or ():
        if passage not in evidence.values():
            evidence[f"E{len(evidence) + 1}"] = passage
    return replace(state, searches=(*state.searches[:-1], search), evidence=evidence)


def _advanced(current: Round, step: Step, fact: Drafted | Reviewed) -> Round:
    if isinstance(fact, Reviewed):
        return replace(current, review=fact)
    if step.kind == "merge":
        return replace(current, merged=fact)
    so_far = current.exchanges[step.exchange] if step.exchange < len(current.exchanges) else {}
    return replace(
        current, exchanges=(*current.exchanges[: step.exchange], {**so_far, step.answerer: fact.draft})
    )
