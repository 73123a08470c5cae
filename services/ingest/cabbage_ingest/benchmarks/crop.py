"""CROP: four-option questions on rice and maize, and its authors' marks for four models."""

from collections.abc import Iterator
from pathlib import Path

from cabbage_contracts.values.headlines import Headline
from cabbage_contracts.values.metrics import MetricSpec
from cabbage_ingest.benchmarks.benchmark import About, Benchmark, chinese_or_english
from cabbage_ingest.benchmarks.layout import Adapted
from cabbage_ingest.benchmarks.suites import TaskConfig
from cabbage_ingest.questions.columns import cell_at
from cabbage_ingest.questions.parse_row import RowRules
from cabbage_ingest.questions.rows import Given
from cabbage_ingest.readers.cells import BadRowError, is_empty, quoted, text_of
from cabbage_ingest.readers.records import Record

_LEVELS = {"2": "easy", "1": "moderate", "0": "difficult"}
# API_result.xlsx has an `ID`, and for each of these a mark. The letters that they chose were not kept.
_MODELS = ("GPT3", "GPT4", "Claude3", "qianwen")
_MARKS = {"ans": 1, "err": 0}


class Crop(Benchmark):
    name = "crop"
    about = About(
        title="CROP",
        questions=5_045,
        languages=("Chinese", "English"),
        licence="CC BY-NC 4.0",
        citation="Zhang et al. (2024), doi:10.52202/079017-1669",
        confirmed="100 rows",
    )
    tasks = {
        "": TaskConfig(
            hub="AI4Agr/CROP-benchmark",
            type="choice",
            keys="letter",
            breakdowns=("category",),
            headlines=(Headline(name="accuracy"),),
            own_reference=True,
            note="CROP's levels come from its authors' models: a difficult question is one GPT-4 missed.",
        )
    }
    marker_columns = _MODELS[3:]
    marks = (MetricSpec(name="accuracy"),)

    def is_result(self, record: Record) -> bool:
        return any(text_of(record.get(model), model) in _MARKS for model in _MODELS)

    def lacks_questions(self, record: Record) -> bool:
        return cell_at(record, "question") is None

    def adapt(self, record: Record, rules: RowRules, file: Path, line: int) -> Adapted:
        question, level = (text_of(cell_at(record, name), name) for name in ("question", "level"))
        row = Adapted(
            id=cell_at(record, "id"),
            question=question,
            options={letter: record.get(letter, record.get(f"Option {letter}")) for letter in "ABCD"},
            answer=cell_at(record, "answer"),
            category=_LEVELS.get(level, level),
            metadata={"language": chinese_or_english(question)},
        )
        row.given = tuple(_given(record, f"{file.name}:{line}"))
        return row


def _given(record: Record, place: str) -> Iterator[Given]:
    for model in (model for model in _MODELS if model in record):
        if is_empty(record[model]):
            yield Given(model, None, place)
        elif (mark := text_of(record[model], model)) in _MARKS:
            yield Given(model, "", place, marks={"accuracy": _MARKS[mark]})
        else:
            raise BadRowError(f"the mark of {model} is {quoted(mark)}; write ans or err")
