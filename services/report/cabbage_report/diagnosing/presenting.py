"""A diagnosis as tables and notes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

from cabbage_contracts.runs import RunSpec
from cabbage_report.diagnosing.diagnosis import Diagnosis
from cabbage_report.diagnosing.drawing import draw
from cabbage_report.diagnosing.keys import Keys, Suspect
from cabbage_report.diagnosing.positions import Positions
from cabbage_report.findings import Findings
from cabbage_report.grids import Grid, grid_of
from cabbage_report.studies.estimates import p_cell

_MOST_SUSPECTS = 20
_LONGEST_TEXT = 32
_FINDINGS = {
    "preference": "prefers {}",
    "uneven_errors": "errors lean to {}",
    "none": "none found",
    "untested": "can't tell",
}
_ORDERS = {"shuffled": "shuffled options", "stored": "options in their stored order"}
_EXPECTED = {
    "shuffled": "Expected is where the right options stood.",
    "stored": "Expected keeps the right answers, and spreads the wrong ones evenly over the wrong options.",
}


def findings_of(found: Diagnosis, spec: RunSpec) -> Findings:
    return Findings(
        headline=f"Diagnostics of run {found.run} ({found.repeats} repeat{'s' * (found.repeats > 1)})",
        data=asdict(found),
        tables=[*_position_grids(found.positions), *_repeat_grids(found), *_key_grids(found.keys.suspects)],
        notes=list(_notes(found, spec)),
        draw=partial(draw, found) if found.positions or found.stability or found.spread else None,
    )


def _position_grids(positions: Sequence[Positions]) -> Iterator[Grid]:
    for order, words in _ORDERS.items():
        if not (rows := [row for row in positions if row.order == order]):
            continue
        letters = [each.letter for each in max((row.letters for row in rows), key=len)]
        shares, accuracies = [], []
        for row in rows:
            first = {"model": row.model, "finding": _FINDINGS[row.finding].format(row.favoured)}
            first |= {"p": p_cell(row.p)} | dict.fromkeys(letters, "-")
            shares.append(first | {e.letter: f"{e.chosen:.0%} ({e.expected:.0%})" for e in row.letters})
            keyed = {e.letter: f"{e.accuracy:.0%} of {e.keyed}" for e in row.letters if e.keyed}
            accuracies.append(
                {"model": row.model, "answers": str(row.answers)} | dict.fromkeys(letters, "-") | keyed
            )
        legend = f"Chosen (expected). {_EXPECTED[order]} p is corrected for all letters and models."
        yield grid_of(f"Letters chosen, with {words}", shares, legend, labels=("finding",))
        yield grid_of(f"Accuracy by the place of the right option, with {words}", accuracies)


def _repeat_grids(found: Diagnosis) -> Iterator[Grid]:
    if found.stability:
        rows = [
            {
                "task": row.task,
                "model": row.model,
                "questions": str(row.questions),
                "same answer": f"{row.same_answer:.1%}",
                "always right": f"{row.always_right:.1%}",
                "always wrong": f"{row.always_wrong:.1%}",
                "flipping": f"{row.flipping:.1%}",
            }
            for row in found.stability
        ]
        yield grid_of(f"Stability over {found.repeats} repeats", rows, labels=("task",))
    if found.spread:
        rows = [
            {
                "task": row.task,
                "metric": row.metric,
                "judge": row.judge,
                "model": row.model,
                "questions": str(row.questions),
                "deviation": f"{row.deviation:.2f}",
                "range": f"{row.range:.2f}",
            }
            for row in found.spread
        ]
        legend = "Within a question, on the 1-5 scale: the standard deviation, and highest minus lowest."
        yield grid_of(
            f"Spread of judged scores over {found.repeats} repeats", rows, legend, ("task", "judge")
        )


def _key_grids(suspects: Sequence[Suspect]) -> Iterator[Grid]:
    rows = [
        {
            "task": each.task,
            "line": str(each.line),
            "id": each.id,
            "key": _brief(each.key),
            "models chose": _brief(each.chosen),
            "votes": f"{each.votes}/{each.answers}",
        }
        for each in suspects[:_MOST_SUSPECTS]
    ]
    if rows:
        more = f"The first {len(rows)} of {len(suspects):,}; --json has them all." * (
            len(suspects) > len(rows)
        )
        title = "Suspect keys: every model gives the same other answer"
        yield grid_of(title, rows, more, ("task", "id", "key", "models chose"))


def _brief(texts: Sequence[str]) -> str:
    text = "; ".join(texts)
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."


def _notes(found: Diagnosis, spec: RunSpec) -> Iterator[str]:
    if found.missing:
        yield f"Answers and verdicts that the run lacks: {found.missing:,}. The figures are of the rest."
    if not found.positions:
        yield "Positions: there is no usable answer to a choice question."
    if any(row.finding == "untested" for row in found.positions):
        yield "Positions: in the stored order, only wrong answers among three or more options can be tested."
    if any(row.finding == "uneven_errors" for row in found.positions):
        yield (
            "Positions: in the stored order, errors may lean to a letter because the file keeps its most "
            "tempting options there. Only a shuffle, as in `cabbage run --protocol paper`, can tell."
        )
    if found.repeats == 1 and spec.imported:
        yield "Stability takes several repeats. Ask the model here, with `cabbage run ... --repeats 5`."
    elif found.repeats == 1:
        yield "Stability takes several repeats. Add `--repeats 5` to the run's command; the first is reused."
    elif not (found.stability or found.spread):
        yield "Stability: no question has all of its repeats."
    yield _on_keys(found.keys, spec)


def _on_keys(keys: Keys, spec: RunSpec) -> str:
    if not spec.manifest.count(("choice", "short")):
        return "Keys: only those of choice and short questions can be checked, and the run has none."
    if keys.independent_models < 2:
        why = " A team and the models that answer in it count as one." * (len(spec.models) > 1)
        return f"Keys are not checked: one model can't outvote a key.{why} That takes a second model."
    models = (
        f"{keys.independent_models} {'independent ' * (keys.independent_models < len(spec.models))}models"
    )
    of = f"of the {keys.examined:,} questions that all models answered"
    if not keys.suspects:
        return f"Keys: the {models} agree against the key on none {of}."
    choices = sum(each.type == "choice" for each in keys.suspects)
    chance = (
        f" Choice questions that all get wrong: {keys.all_wrong:,}. They agree on {choices:,}, where chance "
        f"alone would give {keys.by_chance:.1f}."
    )
    return (
        f"Keys: the {models} agree against the key on {len(keys.suspects):,} {of}.{chance * bool(choices)} "
        "Models also share mistakes, so read a question before you change its key."
    )
