"""Whose answers a judge had a hand in."""

from cabbage_contracts.runs import RunSpec


def own_models(spec: RunSpec, judge: str) -> list[str]:
    """In the run's order: the judge itself, and the teams in which it is an Answerer."""
    teams = {
        name
        for name, team in spec.teams.items()
        if any(seat.startswith("answerer") and model.name == judge for seat, model in team.seats.items())
    }
    return [model.name for model in spec.models if model.name == judge or model.name in teams]
