"""A reply which shows that the server ignored a setting is never scored as that setting's."""

import pytest

from cabbage.config import Settings
from tests.integration.infra.llm.wire.attempts import ANSWER, chat, class_of, gemini
from tests.support.model_server import Raw, Says

LONG = "The pustules are orange. " * 100 + ANSWER


def usage(written, reasoning=0):
    details = {"reasoning_tokens": reasoning}
    return {"prompt_tokens": 40, "completion_tokens": written, "completion_tokens_details": details}


@pytest.mark.parametrize("name", ["openai/m", "openai/gpt-5.5-pro", "anthropic/m", "google/m"])
async def test_a_reply_beyond_the_users_cap_is_missing_and_its_tokens_count(attempt, server, name):
    env = {"ANTHROPIC_BASE_URL": server.url}
    error = await attempt(name, Says(LONG, output_tokens=600), max_tokens=100, env=env)
    assert (class_of(error), error.reply.usage.output_tokens) == ("missing", 600)
    assert "token_limit_field" in attempt.message(error)


@pytest.mark.parametrize(
    ("reply", "spec", "expected"),
    [
        (chat(usage=usage(600), reasoning_content=LONG), {}, "answer"),
        (chat(LONG[-350:] * 2, usage=usage(600)), {"max_tokens": 200}, "answer"),
        # Our own cap would have grown.
        (chat(LONG, usage=usage(600)), {"ceiling": 65_536}, "answer"),
        (chat(LONG, usage=usage(120)), {}, "answer"),
        (chat(LONG, usage=usage(600, reasoning=550)), {}, "answer"),
        (chat(usage=usage(600)), {}, "answer"),
    ],
    ids=[
        *("thinking not counted apart", "hidden thinking", "no cap of the user's", "a recount"),
        *("a cap without reasoning", "a made-up count"),
    ],
)
async def test_only_a_clear_overrun_is_held_against_the_server(attempt, reply, spec, expected):
    assert class_of(await attempt("openai/m", reply, **{"max_tokens": 100} | spec)) == expected


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("openai/m", chat(usage=usage(60, reasoning=50)), "missing"),
        ("openai/m", chat(reasoning_content="Orange means rust."), "missing"),
        ("openai/m", chat(f"<think>Orange means rust.</think>{ANSWER}"), "missing"),
        ("google/m", gemini(usage={"promptTokenCount": 40, "thoughtsTokenCount": 50}), "answer"),
        ("openai/m", chat(f"<think>\n\n</think>{ANSWER}", usage=usage(14, reasoning=4)), "answer"),
        ("openai/m", chat(None, usage=usage(30, reasoning=30), reasoning_content=ANSWER), "answer"),
        ("openai/m", chat(reasoning_content=ANSWER), "answer"),
        ("openai/m", chat(reasoning_content="\n\n"), "answer"),
    ],
)
async def test_a_model_that_thinks_with_an_effort_of_none_is_not_scored(attempt, name, reply, expected):
    none, low = (Settings().effort_as_extra(name, effort) for effort in ("none", "low"))
    assert class_of(await attempt(name, reply, extra=none)) == expected
    assert class_of(await attempt(name, reply, extra=low)) == "answer"


async def test_of_several_choices_the_first_is_the_reply_and_all_are_paid_for(attempt):
    choices = [{"message": {"content": text}, "finish_reason": "stop"} for text in (ANSWER, "B")]
    reply = await attempt("openai/m", Raw({"choices": choices, "usage": usage(14)}))
    assert (reply.text, reply.usage.output_tokens) == (ANSWER, 14)
