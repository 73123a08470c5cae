"""A benchmark is one class: its tasks, its layout, and its authors' result files with their marks."""

import json

import pytest

from cabbage_contracts.values.metrics import MetricSpec
from cabbage_ingest.benchmarks.benchmark import Benchmark
from cabbage_ingest.benchmarks.layout import Adapted
from cabbage_ingest.benchmarks.registry import LAYOUTS
from cabbage_ingest.questions.rows import Given
from tests.support.in_process import cli


class Graded(Benchmark):
    name = "graded"
    marks = (MetricSpec(name="accuracy"), MetricSpec(name="clarity", high=4))

    def matches(self, record):
        return self.is_result(record)

    def is_result(self, record):
        return "their_marks" in record

    def adapt(self, record, rules, file, line):
        row = Adapted({name: value for name, value in record.items() if name not in ("their_marks", "said")})
        marks = {name: float(mark) for name, mark in record["their_marks"].items()}
        row.given = (Given("theirs", record["said"], f"{file.name}:{line}", marks=marks),)
        return row


@pytest.fixture
def results(lab, monkeypatch, tmp_path):
    monkeypatch.setattr(LAYOUTS, "_items", dict(LAYOUTS._items))
    LAYOUTS.register(Graded())

    def write(common, said, marks):
        rows = [
            {"question": f"Why {number}?", "answer": "Rust", "said": said, "their_marks": each} | common
            for number, each in enumerate(marks)
        ]
        (file := tmp_path / "results.json").write_text(json.dumps(rows))
        return str(file)

    return write


def test_marks_stand_in_for_replies_that_were_not_kept(results):
    file = results({"options": ["Rust", "Smut"]}, "", [{"accuracy": mark} for mark in (1, 1, 1, 0)])

    report = cli("import-answers", file, "--json").json

    [result] = report["results"]
    assert (result["mean"], result["scored"], result["unusable"]) == (0.75, 4, 0)
    assert any("authors' own marks" in note for note in report["notes"])


def test_verdicts_on_long_answers_need_no_judge(results):
    file = results({"type": "long"}, "It is rust.", [{"clarity": 4}, {"clarity": 1}])

    report = cli("import-answers", file, "--json").json

    assert report["status"] == "complete"
    assert [(each["metric"], each["mean"]) for each in report["results"]] == [("clarity", 2.5)]


def test_a_mark_off_its_scale_is_refused(results):
    done = cli("import-answers", results({"type": "long"}, "It is rust.", [{"clarity": 5}]))

    assert done.status == 2
    assert "outside 0 to 4" in done.err
