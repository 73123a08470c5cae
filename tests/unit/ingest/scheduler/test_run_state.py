"""What the scheduler makes of a run's spec and events."""

from datetime import UTC, datetime

import pytest

from cabbage_contracts.messages.events import AnswerScored
from cabbage_contracts.rules.run_kinds import RUN_KINDS, RunKind, called_models, kind_of, paid_models
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import Manifest, TaskPlan
from cabbage_contracts.values.metrics import MetricSpec, TypeSpec
from cabbage_contracts.values.runs import Attempt, EarlyStop, JudgeSpec, Rewrite, RunSpec, Slot, Study
from cabbage_ingest.scheduler.run_state import RunState
from cabbage_judge.rubrics import load_rubric

HASH = "0" * 64
MODEL, JUDGE, REWRITER = (ModelSpec(name=f"p/{name}", max_tokens=9) for name in ("m", "j", "w"))
ATTEMPT = Attempt(run="r-1", number=1, pool="none")
STOP = EarlyStop(of="r-0", cutoffs={"t": 1})
STUDY = {"answers_from": "r-1", "study": Study(name="length", of="r-1")}
REWRITES = {"rewrites": {"p/m (expanded)": Rewrite(of="p/m", kind="expanded", rewriter=REWRITER)}}


def spec_with(kind="long", judge=JUDGE, **fields):
    tasks = (TaskPlan(name="t", first_row=0, types={kind: 2}),)
    rewrites = [REWRITER.model_copy(update={"name": name}) for name in fields.get("rewrites", ())]
    return RunSpec(
        manifest=Manifest(digest=HASH, tasks=tasks, page_starts=(0,)),
        models=(MODEL, *rewrites),
        judges=(JudgeSpec(model=judge),),
        rubrics={"long": load_rubric("knowledge")},
        repeats=1,
        seed=0,
        protocol="paper",
        prompt_version=1,
        scorer_version=1,
        **fields,
    )


@pytest.mark.parametrize(
    ("fields", "name", "traits", "called", "paid"),
    [
        ({}, "evaluation", "", "jm", "jm"),
        ({"precision": 0.1}, "precision", "stops_early", "jm", "jm"),
        ({"precision": 0.1, "answers_from": "r-0", "stopped": STOP}, "kept", "is_cut_off", "jm", "j"),
        ({"precision": 0.1, "answers_from": "r-1", "stopped": STOP}, "child", "is_cut_off", "jm", "j"),
        ({"answers_from": "r-0", "accepted_missing": 1}, "child", "accepts_missing", "jm", "j"),
        ({"imported": HASH}, "import", "is_imported", "j", "j"),
        ({"imported": HASH, "answers_from": "r-0"}, "child", "is_imported", "j", "j"),
        (STUDY | {"precision": 0.1, "stopped": STOP}, "study", "is_study", "jm", "j"),
        (STUDY | REWRITES, "rewrite_study", "is_study", "jmw", "jw"),
    ],
)
def test_a_spec_gives_its_kind_and_the_models_that_it_pays(fields, name, traits, called, paid):
    spec = spec_with(**fields)
    kind = kind_of(spec)

    assert (kind.name, [trait for trait, holds in vars(kind).items() if holds is True]) == (
        name,
        traits.split(),
    )
    assert called_models(spec) == [f"p/{letter}" for letter in called]
    assert paid_models(spec) == [f"p/{letter}" for letter in paid]


def test_a_kind_that_is_added_takes_the_runs_that_it_matches(monkeypatch):
    monkeypatch.setattr(RUN_KINDS, "_items", dict(RUN_KINDS._items))

    RUN_KINDS.register(RunKind("pilot", lambda spec: spec.precision == 0.5, "asked", stops_early=True))

    assert [kind_of(spec_with(precision=each)).name for each in (0.5, 0.1)] == ["pilot", "precision"]


@pytest.mark.parametrize(("role", "retries"), [("answer", [1, 0]), ("judge", [0, 1]), (None, [1, 0])])
def test_a_model_that_judges_itself_has_its_retries_counted_by_role(role, retries):
    state = RunState(spec_with(judge=MODEL), ATTEMPT)

    state.count_retry(MODEL.name, role)

    assert [(lane.is_judge, lane.retries) for lane in state.progress().lanes] == list(enumerate(retries))


@pytest.mark.parametrize(("count", "shown"), [(1, None), (2, 1)])
def test_progress_shows_the_first_metric_that_is_a_share(count, shown):
    metrics = (MetricSpec(name="error", high=10, lower_is_better=True), MetricSpec(name="accuracy"))[:count]
    state = RunState(spec_with("number", type_specs={"number": TypeSpec(metrics=metrics)}), ATTEMPT)
    common = {"id": "s", "run": "r-1", "cause": None, "at": datetime.now(UTC), "answer_key": HASH}
    values = {metric.name: {"paper": 1} for metric in metrics}

    state.apply(
        AnswerScored(**common, slot=Slot(row=0, model=MODEL.name, repeat=1), answer="4", values=values)
    )

    assert state.progress().lanes[0].score == shown
