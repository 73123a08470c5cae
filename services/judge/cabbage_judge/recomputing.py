"""A verdict from recorded replies alone, by the code that gave it."""

from collections.abc import Awaitable, Callable
from typing import Any

from cabbage_contracts.events import AnswerJudged, JudgeReplied
from cabbage_contracts.runs import PlannedQuestion, RunSpec
from cabbage_contracts.subjects import Stream
from cabbage_contracts.work import JudgeAnswer
from cabbage_infra.paid_calls import PaidCalls
from cabbage_judge.geval import Judging


class _Recorded(PaidCalls):
    """Has neither a bus nor an endpoint, so it can't pay."""

    def __init__(self, reply_under: Callable[[str], JudgeReplied]) -> None:
        self._reply_under = reply_under

    async def once(self, stream: Stream, subject: str, kind: type, pay: Callable[[], Awaitable[Any]]) -> Any:
        return self._reply_under(subject.rpartition(".")[2])


async def recomputed_verdict(
    spec: RunSpec, planned: PlannedQuestion, work: JudgeAnswer, reply_under: Callable[[str], JudgeReplied]
) -> AnswerJudged:
    """`reply_under` gives the reply for a key, or raises. Raises `CallError` if a reply is unreadable."""
    return await Judging(_Recorded(reply_under), spec, planned, work).verdict()
