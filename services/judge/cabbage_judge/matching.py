"""Whether an answer is right, where no judge is needed to say."""

from collections.abc import Collection

from cabbage_contracts.protocols import Protocol
from cabbage_contracts.questions import Question
from cabbage_infra.replies.answers import is_yes_or_no, yes_or_no
from cabbage_infra.replies.normalising import is_same_answer


def matches_exactly(question: Question, answer: str, protocol: Protocol) -> bool:
    for key in (*question.answers, *question.accepted_answers):
        if is_same_answer(answer, key, question.text, protocol):
            return True
        if protocol == "paper" and is_yes_or_no(key) and yes_or_no(answer) == yes_or_no(key):
            return True
    return False


def chose_rightly(question: Question, chosen: Collection[str]) -> bool:
    if set(chosen) == set(question.answers):
        return True
    return len(question.answers) == len(chosen) == 1 and set(chosen) <= set(question.accepted_answers)
