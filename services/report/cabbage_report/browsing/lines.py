"""The texts and scores of the answers on one page."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, Table, select

from cabbage_contracts.questions import Question
from cabbage_report.browsing.shapes import AnswerLine, Outcome, Score
from cabbage_report.reports import RunRecord
from cabbage_report.tables import answers, failures, questions, scores

# An answer's row, model and repeat.
Slot = tuple[int, str, int]


def lines_of(
    connection: Connection, record: RunRecord, slots: Sequence[tuple[Slot, Outcome]]
) -> tuple[AnswerLine, ...]:
    spec = record.spec
    rows, models = ({slot[part] for slot, _ in slots} for part in (0, 1))

    def by_slot(table: Table, *names: str) -> dict[Slot, list[Row[*tuple[Any, ...]]]]:
        query = select(*table.c["row", "model", "repeat", *names])
        found = defaultdict(list)
        on_page = (table.c.run == record.run, table.c.row.in_(rows), table.c.model.in_(models))
        for each in connection.execute(query.where(*on_page)):
            found[each.row, each.model, each.repeat].append(each)
        return found

    query = select(*questions.c["row", "task", "body"]).where(questions.c.manifest == spec.manifest.digest)
    asked = {
        row: (task, Question.model_validate_json(body))
        for row, task, body in connection.execute(query.where(questions.c.row.in_(rows)))
    }
    given = by_slot(answers, "answer", "letters", "unusable")
    scored = by_slot(scores, "metric", "judge", spec.protocol)
    failed = by_slot(failures, "attempt", "judge", "cause")

    def line(slot: Slot, outcome: Outcome) -> AnswerLine:
        task, question = asked[slot[0]]
        answer = given[slot][0] if given[slot] else None
        values = {(score.metric, score.judge): getattr(score, spec.protocol) for score in scored[slot]}
        last_failure = max(failed[slot], key=lambda each: (each.attempt, each.judge), default=None)
        return AnswerLine(
            row=slot[0],
            model=slot[1],
            repeat=slot[2],
            task=task,
            id=question.id,
            type=question.type,
            category=question.category,
            question=question.text,
            references=question.answers,
            images=tuple(image.blob for image in question.images),
            outcome=outcome,
            answer=answer.answer if answer else None,
            letters=answer.letters if answer else "",
            unusable=answer.unusable if answer else None,
            failure=last_failure.cause if last_failure and outcome == "missing" else None,
            scores=tuple(
                Score(metric=metric, judge=judge or None, value=values[metric, judge])
                for metric, judge in spec.metrics(question.type)
                if (metric, judge) in values
            ),
        )

    return tuple(line(*each) for each in slots)
