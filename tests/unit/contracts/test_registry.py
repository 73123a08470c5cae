from importlib.metadata import EntryPoint, EntryPoints

import pytest

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules import registry
from cabbage_contracts.rules.metrics import METRICS, Metric
from cabbage_contracts.rules.question_types import QUESTION_TYPES, Choice
from cabbage_contracts.values.metrics import FIRST_TYPES
from cabbage_contracts.values.questions import Question

RECALL, OTHER_RECALL = Metric("recall"), Metric("recall", high=100)


def metrics_with(monkeypatch, *targets):
    entries = EntryPoints(EntryPoint("recall", target, "cabbage.metrics") for target in targets)
    monkeypatch.setattr(registry, "_entry_points", lambda group: entries)
    metrics = registry.Registry("metric", "cabbage.metrics")
    metrics.register(METRICS["accuracy"])
    return metrics


def test_a_packages_entry_follows_the_built_in_ones(monkeypatch):
    assert list(metrics_with(monkeypatch, f"{__name__}:RECALL")) == [METRICS["accuracy"], RECALL]


@pytest.mark.parametrize(
    ("targets", "cause"),
    [
        ([], "no metric called 'recall'"),
        (["absent_module:RECALL"], "absent_module"),
        ([f"{__name__}:Metric"], "not an instance"),
        ([f"{__name__}:RECALL", f"{__name__}:OTHER_RECALL"], "Two metrics"),
    ],
)
def test_a_bad_entry_is_refused_each_time_and_spoils_no_other(monkeypatch, targets, cause):
    metrics = metrics_with(monkeypatch, *targets)

    for _ in range(2):
        with pytest.raises(InputError, match=cause):
            metrics["recall"]
    assert metrics["accuracy"].name == "accuracy"


def test_the_types_that_a_spec_leaves_out_are_still_what_it_assumes():
    assert {name: QUESTION_TYPES[name].spec() for name in FIRST_TYPES} == FIRST_TYPES


def test_only_accuracy_has_the_chance_of_a_blind_guess():
    class Diagnosis(Choice):
        metrics = ("exact_match", "accuracy")

    question = Question(id="q", type="choice", text="Which?", options=("a", "b"), answers=("a",))

    assert (Choice().chance(question), Diagnosis().chance(question)) == (0.5, None)
