"""One attempt through a real SDK, with none of the endpoint's retries or estimates."""

import json

from cabbage_infra.llm.interface import AttemptError
from cabbage_infra.llm.providers.client import connect
from cabbage_infra.llm.providers.errors import HALTING, RETRYABLE, classify, explain_failure
from cabbage_infra.llm.providers.registry import ProviderSettings
from cabbage_infra.llm.providers.targets import resolve
from tests.integration.infra.llm.calling import SCHEMA, request
from tests.support.lab import REPOSITORY
from tests.support.model_server import Raw

ANSWER = '{"explanation": "Pustules.", "answer": "A"}'
OPENAI_USAGE = {"prompt_tokens": 40, "completion_tokens": 7}
GEMINI_USAGE = {"promptTokenCount": 40, "candidatesTokenCount": 7}


def case(name):
    return Raw(json.loads((REPOSITORY / "tests/cases" / f"{name}.json").read_text()))


def chat(content=ANSWER, reason="stop", usage=OPENAI_USAGE, *, choice=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": reason, **(choice or {})}
    return Raw({"choices": [choice], "usage": usage})


def gemini(text=ANSWER, reason="STOP", usage=GEMINI_USAGE, *, thought=False, **candidate):
    content = {"parts": [{"text": text, "thought": thought}]}
    return Raw(
        {"candidates": [{"content": content, "finishReason": reason, **candidate}], "usageMetadata": usage}
    )


class Attempts:
    def __init__(self, server):
        self._server = server
        self._clients = {}

    async def __call__(self, name, outcome, *args, env=None, capabilities=None, **options):
        """Return the reply, or the `AttemptError`."""
        self._server.respond = lambda _call: outcome
        if name not in self._clients:
            settings = ProviderSettings(env=self._server.env | (env or {}), capabilities=capabilities or {})
            self._target = resolve(name, settings)
            self._clients[name] = connect(self._target, 1)
        asked = request(*args, **{"schema": SCHEMA} | options)
        try:
            return (await self._clients[name].send(asked, self._target.support.parameters(asked))).reply
        except AttemptError as error:
            return error

    def message(self, error):
        return explain_failure(error, self._target)

    async def aclose(self):
        for client in self._clients.values():
            await client.aclose()


def class_of(result):
    if not isinstance(result, AttemptError):
        return {"stop": "answer", "length": "cut-off", "refused": "refusal"}[result.finish]
    cause = classify(result)
    return "try again" if cause in RETRYABLE else "stops" if cause in HALTING else "missing"
