"""Taking a team's recorded steps again, to see that they lead to its answer."""

from cabbage.auditing.contents import Contents
from cabbage_agents.briefs import brief_for
from cabbage_agents.hearing import fact_of
from cabbage_agents.manager import Stop, decide
from cabbage_agents.outcomes import as_reply, best_draft, note_on, outcome_of
from cabbage_agents.state import State, evolve
from cabbage_agents.steps import Step
from cabbage_contracts.base import digest
from cabbage_contracts.events import AgentReplied, AnswerGiven, ToolUsed
from cabbage_contracts.teams import StepNote
from cabbage_contracts.work import AskModel


def check_teamwork(contents: Contents, asked: AskModel, given: AnswerGiven) -> None:
    team, case, name, fault = asked.team, asked.case, f"answer {given.key}", contents.findings.fault
    assert team and case
    if given.team is None or team.votes > len(given.team.steps):
        fault("changed", name, "it lacks the team's steps")
        return
    state = State()
    notes: list[StepNote] = []
    replies: dict[str, AgentReplied] = {}
    while not isinstance(steps := decide(team, case, state), Stop):
        events = [_recorded(contents, asked, state, step) for step in steps]
        for step, event in zip(steps, events, strict=True):
            if event is None:
                return
            if isinstance(event, AgentReplied):
                replies[step.name] = event
            fact = fact_of(team, case, state, step, event)
            state = evolve(team, state, step, fact)
            notes.append(note_on(team, state, step, fact, event))
    outcome, draft = outcome_of(team, case, state, steps, notes), best_draft(case, state, steps)
    source = replies[draft.step] if draft else replies.get("draft.1.0.1") or replies["vote.1"]
    expected = (outcome, as_reply(case, outcome) if draft else source.reply.text, source.reply.finish)
    if (given.team, given.reply.text, given.reply.finish) != expected or given.prompt != source.prompt:
        fault("changed", name, "it is not what the team's steps lead to")


def _recorded(
    contents: Contents, asked: AskModel, state: State, step: Step
) -> AgentReplied | ToolUsed | None:
    team, case, name = asked.team, asked.case, f"step {digest('step', asked.key, step.name)}"
    assert team and case
    event: AgentReplied | ToolUsed | None
    if step.kind == "search":
        plan, event = state.searches[-1].plan, contents.linked(name, ToolUsed)
        fits = event is not None and (event.tool, event.query) == (plan.tool, plan.query)
    else:
        prompt = asked.prompt if step.kind == "vote" else brief_for(team, case, state, step)
        event = contents.linked(name, AgentReplied)
        expected = (prompt, team.seats[step.seat], step.role)
        fits = event is not None and (event.prompt, event.model, event.role) == expected
    if event is None:
        contents.findings.fault("dropped", name, f"the team's answer {asked.key} needs it, as {step.name}")
    elif not fits or event.team != asked.model.name:
        contents.findings.fault("changed", name, f"it is not what the earlier steps ask of {step.name}")
        return None
    return event
