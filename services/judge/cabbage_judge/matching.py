"""Whether an answer is right, where no judge is needed to say."""

from collections.abc import Collection

from cabbage_contracts.protocols import Protocol
from cabbage_contracts.questions import Question
from cabbage_infra.replies.normalising import normalise


def matches_exactly(question: Question, answer: str, protocol: Protocol) -> bool:
    references = (*question.answers, *question.accepted_answers)
    if normalised := normalise(answer, protocol):
        return any(normalised == normalise(reference, protocol) for reference in references)
    return answer.strip() in references


def chose_rightly(question: Question, chosen: Collection[str]) -> bool:
    if set(chosen) == set(question.answers):
        return True
    return len(question.answers) == len(chosen) == 1 and set(chosen) <= set(question.accepted_answers)
