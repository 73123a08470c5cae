"""The agriculture subject of MMMU, and the replies that its authors' scripts record."""

from pathlib import Path

from cabbage_contracts.values.headlines import Headline
from cabbage_contracts.values.metrics import MetricSpec
from cabbage_ingest.benchmarks.benchmark import About, Benchmark
from cabbage_ingest.benchmarks.layout import Adapted, literal
from cabbage_ingest.benchmarks.suites import TaskConfig
from cabbage_ingest.questions.parse_row import RowRules
from cabbage_ingest.questions.rows import Given
from cabbage_ingest.readers.cells import text_of, texts_of
from cabbage_ingest.readers.records import Record

_ASKED = ("id", "question", "answer", *(f"image_{number}" for number in range(1, 8)))
_SUBJECT = "Agriculture"


class MMMU(Benchmark):
    name = "mmmu"
    about = About(
        title="MMMU, agriculture",
        questions=30,
        languages=("English",),
        licence="Apache-2.0",
        citation="Yue et al. (2024), arXiv:2311.16502",
        confirmed="result files only",
    )
    tasks = {
        "": TaskConfig(
            hub="MMMU/MMMU",
            subset=_SUBJECT,
            split="validation",
            type="choice",
            keys="letter",
            headlines=(Headline(name="accuracy"),),
            own_reference=True,
            note="MMMU's scorer guesses an option where it can't read a reply. In accuracy, that is wrong.",
        )
    }
    # The letter that the authors' scorer read may be a guess, so it is scored beside our own reading.
    marks = (MetricSpec(name="authors_accuracy"),)

    def is_result(self, record: Record) -> bool:
        return {"index2ans", "response"} <= record.keys() and f"_{_SUBJECT}_" in str(record.get("id"))

    def adapt(self, record: Record, rules: RowRules, file: Path, line: int) -> Adapted:
        row = Adapted({name: record[name] for name in _ASKED if name in record})
        row["options"] = literal(record.get("index2ans", record.get("options")))
        row["category"] = record.get("subfield")
        if isinstance(shown := record.get("index2ans"), dict):
            # The file has no questions. With --questions mmmu, its replies go to the real ones.
            row.setdefault("question", f"MMMU's question {text_of(record.get('id'), 'id')}")
            read = text_of(record.get("parsed_pred", record.get("authors_parsed")), "parsed_pred")
            row.given = (
                Given(
                    file.parents[1].name if file.parent.name == _SUBJECT else file.stem,
                    text_of(record.get("response"), "response") or None,
                    f"{file.name}:{line}",
                    options=texts_of(list(shown.values()), "index2ans"),
                    marks={"authors_accuracy": float(read == record.get("answer"))} if read else {},
                ),
            )
        return row
