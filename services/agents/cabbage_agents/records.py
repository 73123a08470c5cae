"""Under which key a step is recorded, and whether a recorded step is the one that is wanted now."""

from cabbage_agents.briefs import is_brief_for
from cabbage_agents.state import State
from cabbage_agents.steps import Step
from cabbage_contracts.base import digest
from cabbage_contracts.events import AgentReplied, ToolUsed
from cabbage_contracts.work import AskModel


def step_key(answer_key: str, step: Step) -> str:
    return digest("step", answer_key, step.name)


def stands_for(event: AgentReplied | ToolUsed, work: AskModel, state: State, step: Step) -> bool:
    """Whether a recorded event asked what this step would ask, of the same model or tool."""
    team, case = work.team, work.case
    assert team and case
    if event.team != work.model.name or isinstance(event, ToolUsed) != (step.kind == "search"):
        return False
    if isinstance(event, ToolUsed):
        plan = state.searches[-1].plan
        return (event.tool, event.query) == (plan.tool, plan.query)
    if (event.model, event.role) != (team.seats[step.seat], step.role):
        return False
    if step.kind == "vote":
        return event.prompt == work.prompt
    return is_brief_for(event.prompt, team, case, state, step)
