"""What a team answers in the end, and its account of each step."""

import json
from collections import Counter
from collections.abc import Sequence

from cabbage_agents.citations import keeping
from cabbage_agents.gates import objections
from cabbage_agents.manager import Stop
from cabbage_agents.state import Round, State
from cabbage_agents.steps import Draft, Drafted, Fact, Planned, Reflected, Reviewed, Searched, Step
from cabbage_contracts.events import AgentReplied, ToolUsed
from cabbage_contracts.teams import Case, StepNote, TeamOutcome, TeamSpec

_SUMMARY_LENGTH = 300


def best_draft(case: Case, state: State, stop: Stop) -> Draft | None:
    if state.votes:
        return _elected(case, [vote for vote in state.votes if vote])
    if not stop.limit:
        return state.draft_of(state.rounds[-1])

    def merit(round_: Round) -> tuple[bool, bool, float, int]:
        draft, review = state.draft_of(round_), round_.review
        seen = sum(verdict == "accounted for" for _, verdict in review.images) if review else 0
        score = review.score if review and review.score is not None else -1
        return bool(draft), bool(draft and not state.false_citations(draft)), score, seen

    # Of equals, the later has had more advice.
    return state.draft_of(max(reversed(state.rounds), key=merit))


def outcome_of(
    team: TeamSpec, case: Case, state: State, stop: Stop, notes: Sequence[StepNote]
) -> TeamOutcome:
    draft = best_draft(case, state, stop) or Draft("", "")
    wanted_more = "retriever" in team.seats and not state.has_enough
    reached = [
        ("searches" if len(state.searches) >= team.limits.searches else "calls") * wanted_more,
        "exchanges" * any(round_.merged and not case.is_long for round_ in state.rounds),
        stop.limit,
    ]

    of_the_best = (r for r in reversed(state.rounds) if stop.limit and state.draft_of(r) == draft)
    return TeamOutcome(
        approved=not stop.limit if "improver" in team.seats else None,
        limits=tuple(dict.fromkeys(filter(None, reversed(reached))))[::-1],
        answer=keeping(draft.answer, state.evidence) or None,
        reasoning=keeping(draft.reasoning, state.evidence),
        images=tuple(keeping(shows, state.evidence) for shows in draft.images),
        objections=next((tuple(objections(team, state, round_)) for round_ in of_the_best), ()),
        sources={label: state.evidence[label] for label in draft.citations if label in state.evidence},
        evidence=len(state.evidence),
        steps=tuple(notes),
    )


def as_reply(case: Case, outcome: TeamOutcome) -> str:
    """As any model's. Citations would spoil an exact match, and tell a judge who wrote it."""
    answer = keeping(outcome.answer or "")
    fields = {"reasoning": outcome.reasoning, "answer": list(answer) if case.kind == "several" else answer}
    return json.dumps(fields, ensure_ascii=False)


def note_on(team: TeamSpec, after: State, step: Step, fact: Fact, event: AgentReplied | ToolUsed) -> StepNote:
    score, passed = None, None
    match fact:
        case Planned(is_readable=False):
            summary, passed = "named no tool that is offered, so the search ends", False
        case Planned():
            summary = "wants no more evidence" if after.has_enough else f"asks {fact.tool} for: {fact.query}"
        case Searched():
            blocked = (
                f", and {event.blocked} blocked" if isinstance(event, ToolUsed) and event.blocked else ""
            )
            summary, passed = (
                fact.failure or f"passages found: {len(fact.passages)}{blocked}",
                not fact.failure,
            )
        case Reflected():
            score, passed = fact.score, bool(kept := after.searches[-1].accepted or ())
            summary = f"accepts {len(kept)}" if passed else f"rejects them. {fact.feedback}"
            summary = "gave no readable rating" if score is None else summary
        case Drafted():
            doing = {"merge": "merges the drafts", "vote": "votes"}.get(step.kind)
            doing = doing or f"{step.answerer} {'reconsiders' if step.exchange else 'drafts'}"
            false = fact.draft and after.false_citations(fact.draft)
            remark = f" (cites {', '.join(false)}, which was not retrieved)" if false else ""
            summary = f"{doing}{remark}: {fact.draft.answer if fact.draft else '(no usable answer)'}"
        case Reviewed():
            score, passed = fact.score, not (found := objections(team, after, after.rounds[-1]))
            summary = "approves" if passed else " ".join(["sends it back.", *found, fact.guidance])
    summary = " ".join(summary.split())
    return StepNote(
        key=event.key,
        role=step.role,
        by=event.tool if isinstance(event, ToolUsed) else event.model.name,
        summary=summary if len(summary) <= _SUMMARY_LENGTH else f"{summary[: _SUMMARY_LENGTH - 3]}...",
        score=score,
        passed=passed,
    )


def _elected(case: Case, votes: Sequence[Draft]) -> Draft | None:
    """The commonest answer. Long ones all differ, so there the one sharing most words with the rest."""
    counts = Counter(vote.gist for vote in votes)

    def overlap(vote: Draft) -> float:
        own, others = set(vote.gist.split()), (set(other.gist.split()) for other in votes)
        return sum(len(own & words) / len(own | words) for words in others)

    return max(votes, key=overlap if case.is_long else lambda vote: counts[vote.gist], default=None)
