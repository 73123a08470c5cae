import base64
import io
import json
from functools import partial

import pytest
from PIL import Image

from cabbage_contracts.values.calls import Message
from cabbage_infra.llm import concurrency
from cabbage_infra.llm.capabilities import Capabilities
from cabbage_infra.llm.providers.registry import EndpointConfig
from tests.integration.infra.llm.calling import DIGIT, SCHEMA
from tests.support.ollama_server import RECORDED, OllamaServer

DEFAULT_CAP = {"max_tokens": 4096, "ceiling": 65_536}


def photos(count):
    files = [io.BytesIO() for _ in range(count)]
    for shade, file in enumerate(files):
        Image.new("RGB", (64, 64), (0, 40 * shade % 256, shade)).save(file, "PNG")
    return [file.getvalue() for file in files]


@pytest.fixture
def ollama():
    with OllamaServer() as server:
        yield server


@pytest.fixture
def model(connect, ollama):
    return connect("ollama/smol", env={"OLLAMA_BASE_URL": ollama.url})


def test_a_run_with_default_settings_shows_all_five_photos(lab, ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{ollama.url}/v1")
    for number, photo in enumerate(photos(12)):
        (lab.folder / f"{number}.png").write_bytes(photo)
    row = {"question": "Which crop?", "options": ["kale", "rice"], "answer": "kale"}
    lab.write([row | {"id": f"q{n}", "images": [f"{each}.png" for each in range(n)]} for n in (5, 12)])

    (result,) = lab.json("run quiz.jsonl --model ollama/smol", expect=3)["results"]

    assert (result["scored"], result["missing"]) == (1, 1)
    assert {len(chat["messages"][-1]["images"]) for chat in ollama.chats} == {5, 12}
    assert ollama.contexts == [8192, 8192]
    assert result["input_tokens"] > 5 * ollama.photo_tokens
    assert "does not fit in a context of 8,192 tokens" in "".join(lab.cli("report latest", expect=3))


async def test_a_request_is_in_ollamas_own_form(model, ollama):
    system = Message(role="system", text="Be brief.")
    shown = photos(2)

    reply = (await model.ask(before=[system], images=shown, schema=SCHEMA)).reply

    images = [base64.b64encode(photo).decode() for photo in shown]
    assert ollama.chats == [
        {
            "model": "smol",
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Which pest?", "images": images},
            ],
            "format": SCHEMA,
            "options": {"num_ctx": 4096, "num_predict": 100, "temperature": 0},
            "stream": False,
            "truncate": False,
            "shift": False,
        }
    ]
    assert (reply.sent["num_ctx"], reply.sent["token_limit_field"]) == (4096, "num_predict")


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/api"])
async def test_a_base_url_may_end_in_either_apis_path(connect, ollama, path):
    env = {"OLLAMA_BASE_URL": f"{ollama.url}{path}?team=7", "OLLAMA_API_KEY": "key-0123456789"}
    await connect("ollama/smol", env=env).ask()
    assert [path for path, _ in ollama.requests] == ["/api/show?team=7", "/api/chat?team=7"]
    assert {headers["Authorization"] for _, headers in ollama.requests} == {"Bearer key-0123456789"}


async def test_a_config_for_the_openai_style_api_gets_ollamas_own(connect, ollama):
    table = EndpointConfig(api="openai", base_url=f"{ollama.url}/v1")
    supports = {"ollama/smol": Capabilities(token_limit_field="max_tokens")}
    reply = (await connect("ollama/smol", endpoints={"ollama": table}, capabilities=supports).ask()).reply
    assert (reply.finish, reply.sent["token_limit_field"]) == ("stop", "num_predict")


async def test_the_context_grows_in_steps_up_to_the_models_limit_and_never_shrinks(model, ollama):
    ollama.limit = 40_960
    for count in (0, 1, 5, 0, 6, 8, 1, 30, 0):
        await model.ask(images=photos(count))
    assert ollama.contexts == [4096, 4096, 8192, 8192, 8192, 16_384, 16_384, 40_960, 40_960]


async def test_a_modelfiles_context_is_the_first(model, ollama):
    ollama.limit = 131_072
    ollama.show = {"status": 200, "body": RECORDED["show"]["body"] | {"parameters": "num_ctx     20000"}}
    await model.ask()
    assert ollama.contexts == [20_000]


@pytest.mark.parametrize("show", [RECORDED["show"], {"status": 404, "body": b"404 page not found"}])
@pytest.mark.parametrize("obeys", [True, False], ids=["today's", "older"])
async def test_a_prompt_that_is_longer_than_guessed_gets_a_larger_context(model, ollama, show, obeys):
    ollama.show, ollama.obeys, ollama.limit, ollama.photo_tokens = show, obeys, 131_072, 6000
    reply = (await model.ask(images=photos(2))).reply
    assert (reply.finish, reply.usage.input_tokens, ollama.contexts[-1]) == ("stop", 12_002, 16_384)


@pytest.mark.parametrize("obeys", [True, False], ids=["today's", "older"])
async def test_a_prompt_beyond_the_models_limit_is_missing(model, ollama, obeys):
    ollama.obeys = obeys
    error = await model.failure(images=photos(8), **DEFAULT_CAP)
    assert (error.cause, error.halts, ollama.contexts) == ("truncated", False, [8192])
    assert "8,192" in str(error)
    assert (await model.ask()).reply.finish == "stop"


async def test_a_text_that_cannot_fit_does_not_load_the_largest_context(model, ollama):
    assert (await model.failure("leaf " * 20_000)).cause == "truncated"
    await model.ask()
    assert ollama.contexts == [4096]


@pytest.mark.parametrize("obeys", [True, False], ids=["today's", "older"])
async def test_a_reply_that_fills_our_context_is_asked_again_in_a_larger_one(model, ollama, obeys):
    ollama.obeys, ollama.photo_tokens, ollama.tokens = obeys, 4000, 500
    reply = (await model.ask(images=photos(1), max_tokens=1000)).reply
    assert (reply.finish, ollama.contexts) == ("stop", [4096, 8192])


async def test_a_long_thinker_gets_more_room_and_more_context(model, ollama):
    ollama.limit, ollama.tokens = 131_072, 6000
    reply = (await model.ask(**DEFAULT_CAP)).reply
    assert (reply.finish, reply.usage.output_tokens, ollama.contexts) == ("stop", 6000, [8192, 32_768])


async def test_a_reply_that_fills_the_models_whole_context_is_its_own_cut_off(model, ollama):
    ollama.tokens = 10**6
    reply = (await model.ask(images=photos(5), **DEFAULT_CAP)).reply
    assert (reply.finish, reply.at_own_limit, len(ollama.chats)) == ("length", True, 1)


async def test_a_prompt_that_leaves_no_room_to_answer_is_missing(model, ollama):
    ollama.tokens = 400
    assert (await model.failure(images=photos(7), **DEFAULT_CAP)).cause == "truncated"


@pytest.mark.parametrize("extra", [{"num_ctx": 2000}, {"options": {"num_ctx": 2000}}])
async def test_the_users_context_is_never_changed(model, ollama, extra):
    await model.ask(extra=extra)
    error = await model.failure(images=photos(2), extra=extra)
    assert (error.cause, ollama.contexts) == ("truncated", [2000, 2000])
    assert "num_ctx" in str(error)


async def test_a_reply_that_the_users_context_cuts_off_is_missing(model, ollama):
    ollama.next = [RECORDED["context_full"]]
    assert (await model.failure(extra={"num_ctx": 256})).cause == "truncated"


async def test_a_context_that_memory_cannot_hold_is_given_up_once(model, ollama):
    ollama.limit, ollama.memory = 131_072, 10_000
    for _ in range(2):
        await model.ask(max_tokens=30_000)
    error = await model.failure(images=photos(9))
    assert (error.cause, ollama.contexts) == ("truncated", [32_768, 16_384, 8192, 8192, 8192])
    assert "memory" in str(error)


async def test_a_model_that_memory_cannot_hold_halts(model, ollama):
    ollama.memory = 0
    error = await model.failure(**DEFAULT_CAP)
    assert (error.cause, error.halts, ollama.contexts) == ("setup", True, [8192, 4096])


async def test_photos_are_not_sent_to_a_model_that_would_ignore_them(model, ollama):
    ollama.show = RECORDED["show_text_only"]
    error = await model.failure(images=photos(1))
    assert (error.cause, error.halts, ollama.chats) == ("bad_request", False, [])
    assert (await model.ask()).reply.finish == "stop"


async def test_a_failed_look_at_the_model_is_not_remembered(connect, ollama):
    model = connect("ollama/smol", env={"OLLAMA_BASE_URL": ollama.url}, max_retries=0)
    ollama.show = {"status": 503, "body": {"error": "server busy"}}
    assert (await model.failure()).cause == "outage"
    ollama.show = RECORDED["show_text_only"]
    assert (await model.failure(images=photos(1))).cause == "bad_request"


@pytest.mark.parametrize(
    ("name", "finish", "text", "counts"),
    [
        ("text", "stop", " One of the most common vegetables is the potato.", (12, 11)),
        ("cut_off", "length", " Once upon a", (13, 3)),
    ],
)
async def test_a_recorded_reply_is_read(model, ollama, name, finish, text, counts):
    ollama.next = [RECORDED[name]]
    reply = (await model.ask(max_tokens=counts[1])).reply
    assert (reply.finish, reply.text, reply.served_model) == (finish, text, "smol")
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.estimated) == (*counts, False)


async def test_recorded_logprobs_are_read(model, ollama):
    ollama.next = [RECORDED["logprobs"], RECORDED["schema"]]
    digit = (await model.ask(schema=DIGIT, logprobs=True)).logprobs
    whole = await model.ask(schema=SCHEMA, logprobs=True)

    assert (ollama.chats[0]["logprobs"], ollama.chats[0]["top_logprobs"]) == (True, 20)
    assert [candidate.token for candidate in digit.candidates(0)] == [" Kale", " The", " "]
    assert (digit.chosen(0).token, digit.chosen(0).logprob) == ("1", pytest.approx(-10.4998, abs=1e-4))
    assert b"".join(whole.logprobs.pieces).decode() == whole.reply.text


@pytest.mark.parametrize(
    "message",
    [
        {"content": '{"answer": "B"}', "thinking": '{"answer": "A"}'},
        {"content": "", "thinking": '{"answer": "B"}'},
    ],
)
async def test_thinking_is_the_answer_only_where_it_is_all_and_whole(model, ollama, message):
    ollama.message = message
    assert json.loads((await model.ask(schema=SCHEMA)).reply.text) == {"answer": "B"}


async def test_thinking_with_no_answer_is_missing(model, ollama):
    ollama.message = {"content": "", "thinking": "It may be A."}
    assert (await model.failure(schema=SCHEMA)).cause == "bad_reply"


@pytest.mark.parametrize("name", ["repeats", "runner_stopped"])
async def test_a_reply_that_ollama_breaks_off_is_asked_again(model, ollama, name):
    ollama.next = [RECORDED[name]]
    assert ((await model.ask()).reply.text, model.retries) == ('{"answer": "A"}', ["outage"])


@pytest.mark.parametrize(
    ("name", "cause", "halts"),
    [("bad_option", "setup", True), ("cannot_think", "setup", True), ("image_tag", "bad_request", False)],
)
async def test_an_error_that_cannot_pass_is_not_retried(model, ollama, name, cause, halts):
    ollama.next = [RECORDED[name]]
    error = await model.failure()
    assert (error.cause, error.halts, len(ollama.chats)) == (cause, halts, 1)
    assert RECORDED[name]["body"]["error"] in str(error)


async def test_a_model_that_is_not_pulled_halts(connect, ollama):
    error = await connect("ollama/nope", env={"OLLAMA_BASE_URL": ollama.url}).failure()
    assert (error.cause, error.halts) == ("not_found", True)
    assert "ollama pull nope" in str(error)


async def test_a_schema_that_ollama_cannot_compile_gives_way_to_plain_json(model, ollama):
    ollama.next = [RECORDED["bad_schema"]]
    await model.ask(schema=SCHEMA)
    assert [chat["format"] for chat in ollama.chats] == [SCHEMA, "json"]


async def test_a_reply_has_a_size_limit(model, ollama):
    ollama.message = {"content": "a" * 9_000_000}
    assert (await model.failure()).cause == "bad_reply"


@pytest.mark.parametrize(
    ("extra", "options", "beside"),
    [
        ({"top_p": 0.9, "seed": 7, "stop": "END"}, {"top_p": 0.9, "seed": 7, "stop": ["END"]}, {}),
        ({"options": {"top_k": 5}, "keep_alive": "1h"}, {"top_k": 5}, {"keep_alive": "1h"}),
        ({"think": False}, {}, {"think": False}),
        ({"reasoning_effort": "none"}, {}, {"think": False}),
        ({"thinking": {"type": "disabled"}}, {}, {"think": False}),
        ({"reasoning": {"effort": "high"}}, {}, {"think": "high"}),
    ],
)
async def test_extra_goes_where_ollama_reads_it(model, ollama, extra, options, beside):
    await model.ask()
    reply = (await model.ask(extra=extra)).reply
    plain, sent = ollama.chats
    assert sent == plain | beside | {"options": plain["options"] | options}
    assert reply.sent["extra"] == extra


@pytest.mark.parametrize(
    "extra",
    [{"truncate": True}, {"options": {"num_predict": 5}}, {"options": 3}, {"num_ctx": "8k"}, {"num_ctx": 0}],
)
async def test_a_bad_extra_halts_before_any_request(model, ollama, extra):
    error = await model.failure(extra=extra)
    assert (error.cause, error.halts, ollama.requests) == ("setup", True, [])


def paths(ollama):
    return [path for path, _ in ollama.requests]


def test_a_run_through_openai_base_url_shows_every_photo_and_keeps_its_answers(lab, ollama, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{ollama.url}/v1")
    for number, photo in enumerate(photos(6)):
        (lab.folder / f"{number}.png").write_bytes(photo)
    lab.write([{"question": "Which crop?", "answer": "kale", "images": [f"{n}.png" for n in range(6)]}])
    ollama.message, ollama.limit = {"content": '{"answer": "kale"}'}, 16_384

    report = lab.json("run quiz.jsonl --model openai/smol")

    assert [(each["model"], each["mean"]) for each in report["results"]] == [("openai/smol", 1)]
    assert lab.json("run quiz.jsonl --model openai/smol")["run"] == report["run"]
    assert [len(chat["messages"][-1]["images"]) for chat in ollama.chats] == [6]
    assert report["spend"][0]["paid"]["calls"] == 2


@pytest.mark.parametrize(
    ("provider", "api", "path", "wasted"),
    [
        *((name, None, "/v1", 1) for name in ("openai", "vllm", "llamacpp", "openrouter")),
        ("farm", "openai", "/v1", 1),
        ("farm", "responses", "/v1", 0),
        ("anthropic", None, "", 0),
        ("anthropic", None, "/v1", 0),
    ],
)
async def test_ollama_under_any_name_is_asked_through_its_own_api(
    connect, ollama, provider, api, path, wasted
):
    env = {f"{provider.upper()}_BASE_URL": ollama.url + path}
    model = connect(f"{provider}/smol", env=env, endpoints={provider: EndpointConfig(api=api)} if api else {})

    completions = await model.ask_many(3)

    assert [each.reply.text for each in completions] == ['{"answer": "A"}'] * 3
    assert {each.reply.sent["token_limit_field"] for each in completions} == {"num_predict"}
    assert paths(ollama) == ["/v1/chat/completions"] * wasted + ["/api/show"] + ["/api/chat"] * 3
    assert (model.learnt, model.retries) == (["api"], [])


@pytest.mark.parametrize(("is_listed", "wasted"), [(True, 1), (False, 4)])
async def test_calls_that_dont_wait_for_a_slow_first_reply_are_whole_too(
    connect, ollama, monkeypatch, is_listed, wasted
):
    monkeypatch.setattr(concurrency, "HEAD_START", 0)
    ollama.delay = 1
    if not is_listed:
        ollama.paths.remove("/v1/models")
    model = connect("openai/smol", env={"OPENAI_BASE_URL": f"{ollama.url}/v1"})

    assert [each.reply.text for each in await model.ask_many(4)] == ['{"answer": "A"}'] * 4
    assert paths(ollama).count("/v1/chat/completions") <= wasted and model.learnt == ["api"]


@pytest.fixture
def gateway(connect, ollama):
    ollama.paths, ollama.counted = {"/v1/chat/completions"}, 40
    return partial(connect, "openai/smol", env={"OPENAI_BASE_URL": f"{ollama.url}/v1"})


@pytest.mark.parametrize("status", [200, 302, 400, 401, 403, 404, 405])
async def test_a_gateway_that_hides_ollamas_own_api_is_asked_what_surely_fits(gateway, ollama, status):
    ollama.hidden = {"status": status, "body": b"<html>Welcome</html>"}
    model = gateway()

    replies = [each.reply for each in await model.ask_many(6)]

    assert {(each.finish, each.sent["token_limit_field"]) for each in replies} == {("stop", "max_tokens")}
    assert paths(ollama).count("/v1/chat/completions") == 1 + 6
    assert (model.learnt, model.retries) == (["api", "api"], [])


@pytest.mark.parametrize(("words", "counted"), [(3000, 3500), (10, 4096)])
async def test_what_may_not_fit_behind_such_a_gateway_is_missing(gateway, ollama, words, counted):
    ollama.counted = counted
    error = await gateway().failure("leaf " * words)
    assert (error.cause, error.halts) == ("truncated", False)
    assert "Set OPENAI_BASE_URL to Ollama's own address" in str(error)

    vouched = gateway(capabilities={"openai/smol": Capabilities(prompt_count=False)})
    assert (await vouched.ask("leaf " * words)).reply.finish == "stop"


@pytest.mark.parametrize(
    "owners", [{}, {"smol": "library"}, {"meta/smol:free": "meta", "meta/smol": "meta"}, {"smol:1b": "vllm"}]
)
async def test_another_servers_listing_is_not_taken_for_ollamas(connect, ollama, owners):
    ollama.owners = owners
    endpoints = {"farm": EndpointConfig(api="responses", base_url=f"{ollama.url}/v1")}
    await connect("farm/smol", endpoints=endpoints).failure()
    assert paths(ollama) == ["/v1/responses"]


async def test_a_server_that_replies_soon_is_not_asked_for_its_listing(connect, monkeypatch):
    monkeypatch.delattr("cabbage_infra.llm.endpoint.lists_as_ollama")
    assert [each.reply.finish for each in await connect().ask_many(8)] == ["stop"] * 8
