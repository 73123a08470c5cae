"""What passes. Models only rate; sums and thresholds are computed here."""

from collections.abc import Collection, Mapping
from math import fsum

from cabbage_agents.state import Round, State
from cabbage_contracts.teams import Gate, TeamSpec

# So that ratings which reach a threshold exactly are not let down by floating point.
_DIGITS = 9
_LOWEST_PASSING_RATING = 3
# The Improver always rates this. It has a veto and no weight, since no mean makes a wrong answer right.
CORRECTNESS = "correctness"


def weighted(gate: Gate, ratings: Mapping[str, float]) -> float:
    total = fsum(criterion.weight * (ratings[criterion.name] - 1) / 4 for criterion in gate.criteria)
    return round(total / fsum(criterion.weight for criterion in gate.criteria), _DIGITS)


def vetoed(criteria: Collection[str], ratings: Mapping[str, float]) -> tuple[str, ...]:
    """Return those of the criteria that were rated below the middle of the scale."""
    return tuple(
        name for name, rating in ratings.items() if name in criteria and rating < _LOWEST_PASSING_RATING
    )


def objections(team: TeamSpec, state: State, round_: Round) -> list[str]:
    """Why a round's draft is sent back, as far as is known yet."""
    draft, review = state.draft_of(round_), round_.review
    if draft is None:
        return ["No answer could be read from it. Keep to the format."]
    if false := state.false_citations(draft):
        return [f"It cites {', '.join(false)}, which is not among the evidence."]
    if review is None:
        return []
    found = ["Its answer was found to be wrong."] if CORRECTNESS in review.vetoes else []
    if review.score is None:
        return found or ["Its review was unreadable. Check it again yourself."]
    found += [
        f"It {'contradicts' if verdict == 'contradicted' else 'ignores'} image {number}, which shows: {shows}"
        if verdict and shows
        else f"Nobody confirmed that it accounts for image {number}."
        for number, ((shows, verdict), own) in enumerate(zip(review.images, draft.images, strict=True), 1)
        if verdict != "accounted for" or not (own and shows)
    ]
    if review.score < team.approval.threshold:
        found.append(f"It scored {review.score:.2f}, and {team.approval.threshold:.2f} is needed.")
    return found or [
        f"Its rating for {name} is below {_LOWEST_PASSING_RATING} of 5, which no other rating makes up for."
        for name in review.vetoes
    ]
