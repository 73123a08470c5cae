"""The best constant answer of a task, however many questions it has."""

import tracemalloc

import pytest

from cabbage_contracts.rules.shortcuts import ShortcutCount
from cabbage_contracts.values.questions import Question

CLASSES = tuple(f"class {n:02}" for n in range(20))


def test_classes_that_recur_are_counted_whole_and_take_no_more_room():
    asked = [Question(id="q", type="choice", text="?", options=CLASSES, answers=(key,)) for key in CLASSES]
    count = ShortcutCount()

    tracemalloc.start()
    try:
        # The last class is right only late, and then most often.
        for question in asked[:-1] * 100 + asked[-1:] * 1100:
            count.add("t", question, 0.05, shuffled=True)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()

    (majority,) = (each for each in count.baselines() if each.name == "majority")
    assert (majority.answer, majority.accuracy) == ("class 19", pytest.approx(1100 / 3000))
    assert held < 16 * 20 * 3000 / 3
