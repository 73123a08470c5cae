"""What ranks and `compare` cost on made-up scores in SQLite: python -m benchmarks.ranking [QUESTIONS]"""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

from sqlalchemy import text

from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import ModelSpec
from cabbage_contracts.values.manifests import Manifest, TaskPlan
from cabbage_contracts.values.runs import RunSpec
from cabbage_report.analysis.compare.comparison import compare
from cabbage_report.results.leaderboard import Scoreboard
from cabbage_report.store.database import Database
from cabbage_report.store.queries import View
from cabbage_report.store.runs import RunRecord

MODELS, REPEATS = 6, 5
_COUNTING = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < :size) "
_QUESTIONS = """
INSERT INTO questions SELECT :manifest, i, 'quiz', i / 2, 'choice', NULL, 0, 0.25, i,
json_object('id', 'q' || i, 'type', 'choice', 'text', 'Number ' || i, 'answers', json_array('a')) FROM n"""
_SCORES = f"""
INSERT INTO scores (run, row, model, repeat, metric, judge, paper, reference, unusable)
SELECT :run, q.i, 'x/' || m.i, r.i + 1, 'accuracy', '', abs(random() % 100) < 70 + m.i / 2, 0, 0
FROM (SELECT i FROM n LIMIT {MODELS}) m, (SELECT i FROM n LIMIT {REPEATS}) r, n q ORDER BY 2, 3, 4"""


@contextmanager
def measured(name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}: {time.process_time() - start:.1f} s of CPU, peak so far {peak:.0f} MB")


def main(size: int) -> None:
    task = TaskPlan(name="quiz", first_row=0, types={"choice": size})
    spec = RunSpec(
        manifest=Manifest(digest=digest(size), tasks=(task,), page_starts=(0,)),
        models=tuple(ModelSpec(name=f"x/{n}", max_tokens=1) for n in range(MODELS)),
        repeats=REPEATS,
        seed=0,
        protocol="paper",
        prompt_version=1,
        scorer_version=1,
    )
    view = View(spec.run_id, spec, "paper", "task", accept_missing=False)
    with TemporaryDirectory() as folder, closing(Database(f"sqlite:///{folder}/scores.db")) as database:
        with measured("filling"), database.writing() as connection:
            for statement in (_QUESTIONS, _SCORES):
                values = {"size": size, "manifest": spec.manifest.digest, "run": view.run}
                connection.execute(text(_COUNTING + statement), values)
        with database.reading() as connection:
            scoreboard = Scoreboard(connection, view)
            with measured("means and intervals"):
                print([round(result.mean, 3) for result in scoreboard.unranked.values()])
            with measured("ranks"):
                print([result.rank for result in scoreboard.results])
            with measured("compare"):
                compare(connection, RunRecord(view.run, "", None, spec))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 74_000)
