"""How a new run relates to earlier ones: its generation of keys, and its parent."""

from collections.abc import Collection, Sequence

from cabbage_contracts.events import RunPlanned
from cabbage_contracts.questions import QuestionType
from cabbage_contracts.runs import Generation, JudgeSpec, Rubric, RunSpec


def in_newest_generation(spec: RunSpec, history: Sequence[RunPlanned]) -> RunSpec:
    newest = {
        (g.role, g.model, g.task): g
        for g in sorted((g for run in history for g in run.spec.generations), key=lambda g: g.number)
    }
    used = (newest.get((scope.role, scope.model, scope.task)) for scope in _scopes(spec, 1))
    return spec.model_copy(update={"generations": tuple(filter(None, used))})


def in_new_generation(spec: RunSpec, history: Sequence[RunPlanned]) -> RunSpec:
    """Only this run's models on this run's tasks start afresh; nobody else's answers go stale."""
    highest = max((g.number for run in history for g in run.spec.generations), default=0)
    return spec.model_copy(update={"generations": _scopes(spec, highest + 1)})


def parent_of(spec: RunSpec, history: Sequence[RunPlanned]) -> str | None:
    """The latest run that this one extends with more models, judges or repeats."""
    extended = [run for run in history if _extends(spec, run.spec)]
    return spec.answers_from or (max(extended, key=lambda run: run.at).run if extended else None)


def rejudged(
    parent: RunSpec,
    judges: Collection[JudgeSpec],
    rubrics: dict[QuestionType, Rubric],
    history: Sequence[RunPlanned],
) -> RunSpec:
    """The child run. Earlier judges stay, unless they are named again or the rubric changes under them."""
    named = {judge.model.name for judge in judges}
    kept = [j for j in parent.judges if j.model.name not in named] if rubrics == parent.rubrics else []
    child = parent.model_copy(
        update={
            "judges": tuple(sorted((*kept, *judges), key=lambda judge: judge.model.name)),
            "rubrics": rubrics,
            "answers_from": parent.run_id,
        }
    )
    newest = in_newest_generation(child, history).generations
    generations = [g for g in parent.generations if not (g.role == "judge" and g.model in named)]
    generations += [g for g in newest if g.role == "judge" and g.model in named]
    return child.model_copy(update={"generations": tuple(generations)})


def _scopes(spec: RunSpec, number: int) -> tuple[Generation, ...]:
    tasks = [task.name for task in spec.manifest.tasks]
    return (
        *(Generation(role="answer", model=m.name, task=t, number=number) for m in spec.models for t in tasks),
        *(
            Generation(role="judge", model=j.model.name, task=t, number=number)
            for j in spec.judges
            for t in tasks
        ),
    )


def _extends(spec: RunSpec, earlier: RunSpec) -> bool:
    return (
        (earlier.manifest, earlier.seed, earlier.protocol) == (spec.manifest, spec.seed, spec.protocol)
        and earlier.repeats <= spec.repeats
        and all(model in spec.models for model in earlier.models)
        and all(judge in spec.judges for judge in earlier.judges)
        and all(spec.generation(g.role, g.model, g.task) == g.number for g in earlier.generations)
        and all(earlier.generation("answer", g.model, g.task) == g.number for g in _shared(spec, earlier))
    )


def _shared(spec: RunSpec, earlier: RunSpec) -> list[Generation]:
    models = {model.name for model in earlier.models}
    return [g for g in spec.generations if g.role == "answer" and g.model in models]
