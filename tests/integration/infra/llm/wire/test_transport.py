"""A reply has a size limit, and a failed request says whether it may have been billed."""

import gzip
import itertools
import json
import socket
import tracemalloc
import zlib

import msgspec
import pytest

from cabbage_infra.llm.providers.errors import classify
from tests.integration.infra.llm.wire.attempts import ANSWER, chat, class_of
from tests.support.model_server import Fails, HangsUp, ModelServer, Raw, Says, Streams

GZIP = {"Content-Encoding": "gzip"}
MB = 1_000_000


def endless(status):
    return Streams(itertools.repeat(b" " * 65_536), status)


def endless_gzip(status):
    """Each piece is 30 kB on the wire and 30 MB once it is read."""
    packer = zlib.compressobj(wbits=31)
    first, later = (packer.compress(b" " * 30 * MB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return Streams(itertools.chain([first], itertools.repeat(later)), status, GZIP)


@pytest.mark.parametrize("name", ["openai/m", "openai/gpt-5.5-pro", "anthropic/m"])
async def test_a_request_states_its_length_since_some_servers_take_no_chunks(attempt, server, name):
    await attempt(name, ANSWER, "锈病?", env={"ANTHROPIC_BASE_URL": server.url})
    (call,) = server.calls
    assert int(call.headers["Content-Length"]) == len(msgspec.json.encode(call.body))
    assert "Transfer-Encoding" not in call.headers


@pytest.mark.parametrize("body", [endless, endless_gzip])
@pytest.mark.parametrize(
    ("status", "cause", "billed"), [(200, "bad_reply", True), (429, "rate_limit", False)]
)
async def test_a_body_that_never_ends_is_cut(attempt, either, body, status, cause, billed):
    outcome = body(status)
    await attempt(either, "ok")
    tracemalloc.start()
    try:
        error = await attempt(either, outcome)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (classify(error), error.billed) == (cause, billed)
    assert peak < 30 * MB
    assert (await attempt(either, "next")).text == "next"


async def test_a_compressed_reply_is_read(attempt):
    body = gzip.compress(json.dumps(chat().json_body).encode())
    assert (await attempt("openai/m", Streams([body], headers=GZIP))).text == ANSWER


async def test_a_full_reply_with_indented_logprobs_fits(attempt):
    other = {"token": " pustules", "logprob": -12.345678901234567, "bytes": list(b" pustules")}
    token = json.dumps(other | {"top_logprobs": [other] * 20}, indent=2).replace("\n", "\n" + " " * 10)
    body = json.dumps(chat(choice={"logprobs": {"content": ["@"]}}).json_body)
    body = body.replace('"@"', ",".join([token] * 4096)).encode()

    reply = await attempt("openai/m", Raw(body), logprobs=True, max_tokens=4096)

    assert len(body) > 30 * MB
    assert reply.text == ANSWER


async def test_the_longest_text_fits(attempt, either):
    text = "锈病" * 65_536
    assert (await attempt(either, Says(text), max_tokens=65_536)).text == text


async def test_what_may_have_been_billed_says_so(attempt, either):
    for outcome, billed in [
        (HangsUp(), True),
        (Streams([b'{"choi'], breaks=True), True),
        (Streams([b"not gzip"], headers=GZIP), True),
        (Raw(b'{"choi'), True),
        (Fails(504, "Gateway timeout"), True),
        (Raw(b"<html>A timeout occurred</html>", 524, "text/html"), True),
        (Raw({"error": {"code": 429, "message": "Slow down"}}), False),
        (Streams([b'{"err'], 429, breaks=True), False),
        (Fails(429, "Slow down"), False),
        (Fails(503, "Loading"), False),
    ]:
        error = await attempt(either, outcome)
        assert (class_of(error), error.billed, error.reply) == ("try again", billed, None), outcome


async def test_a_request_that_never_connected_is_not_billed(attempt, either):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        error = await attempt(either, "ok", env={"OPENAI_BASE_URL": url, "GOOGLE_BASE_URL": url})
    assert (class_of(error), error.billed) == ("try again", False)


async def test_a_redirect_takes_the_key_nowhere(attempt, either):
    with ModelServer() as other:
        moved = Fails(307, "Moved", headers={"Location": f"{other.url}/v1beta/models/m:generateContent"})
        error = await attempt(either, moved)
    assert (classify(error), other.calls) == ("not_found", [])


async def test_gemini_is_not_asked_to_continue_unseen(attempt, server):
    candidate = {"finishReason": "CONTINUATION", "continuationToken": "YWJj"}
    reply = await attempt("google/m", Raw({"candidates": [candidate]}))
    assert (reply.finish, len(server.calls)) == ("length", 1)
