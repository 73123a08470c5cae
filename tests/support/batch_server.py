"""The model server with the three providers' batch APIs. Every request that it answers is in `calls`."""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from tests.support.model_server import API_KEY, Call, Fails, ModelServer, body_of

_GRPC = {400: 3, 429: 8, 500: 13}


@dataclass
class Batch:
    id: str
    provider: str
    label: str | None
    requests: list[tuple[str, Call]]
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    # running, completed, expired, cancelled or full
    state: str = "running"
    results: list = field(default_factory=list)


class BatchServer(ModelServer):
    """A batch ends when it is next looked at, unless `holds` is set. Its results come in reverse order.

    `on_step` is told of each step, as "before upload", "after create" and so on. If it returns true, the
    connection is closed there.
    """

    def __init__(self):
        super().__init__()
        self.batches: dict[str, Batch] = {}
        self.batched: list[Call] = []
        self.on_step: Callable[[str], object] = lambda _step: None
        self.holds: bool | Callable[[Batch], bool] = False
        # How many requests have been run when a batch is cancelled. With None, it runs on.
        self.done_at_cancel = 2
        # How many requests of a batch are run before it expires, and how many may be queued at once.
        self.runs_only: Callable[[Batch], int | None] = lambda _batch: None
        self.queue_size = 10**9
        self._files: dict[str, bytes] = {}
        self._numbers = itertools.count(1)

    @property
    def env(self):
        return super().env | {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": API_KEY}

    def add_routes(self, router):
        for method, path, step, handler in [
            ("POST", "/v1/files", "upload", self._openai_upload),
            ("POST", "/v1/batches", "create", self._openai_create),
            ("GET", "/v1/batches", "list", self._list_batches),
            ("GET", "/v1/batches/{id}", "poll", self._poll),
            ("POST", "/v1/batches/{id}/cancel", "cancel", self._cancel),
            ("GET", "/v1/files/{id}/content", "download", self._download),
            ("POST", "/v1/messages/batches", "create", self._anthropic_create),
            ("GET", "/v1/messages/batches", "list", self._list_batches),
            ("GET", "/v1/messages/batches/{id}", "poll", self._poll),
            ("POST", "/v1/messages/batches/{id}/cancel", "cancel", self._cancel),
            ("GET", "/v1/messages/batches/{id}/results", "download", self._download),
            ("POST", "/upload/v1beta/files", "begin", self._google_begin_upload),
            ("POST", "/upload/v1beta/files/{id}", "upload", self._google_upload),
            ("POST", "/v1beta/models/{model}:batchGenerateContent", "create", self._google_create),
            ("GET", "/v1beta/batches", "list", self._list_batches),
            ("POST", "/v1beta/batches/{id}:cancel", "cancel", self._cancel),
            ("GET", "/v1beta/batches/{id}", "poll", self._poll),
            ("GET", "/v1beta/files/{id}:download", "download", self._download),
        ]:
            router.add_route(method, path, self._stepping(step, handler))

    def _stepping(self, step, handler):
        async def handle(request):
            if not self.on_step(f"before {step}"):
                response = await handler(request)
                if not self.on_step(f"after {step}"):
                    return response
            request.transport.abort()
            return web.Response()

        return handle

    async def before_upload(self, _request):
        """Wait, where a test replaces this."""

    async def _openai_upload(self, request):
        await self.before_upload(request)
        form = await request.post()
        assert form["purpose"] == "batch" and form["file"].filename.endswith(".jsonl")
        with form["file"].file as file:
            self._files[name := f"file-{next(self._numbers)}"] = file.read()
        return web.json_response({"id": name, "object": "file"})

    async def _google_begin_upload(self, _request):
        self._files[name := f"in{next(self._numbers)}"] = b""
        return web.json_response({}, headers={"X-Goog-Upload-URL": f"{self.url}/upload/v1beta/files/{name}"})

    async def _google_upload(self, request):
        self._files[name := request.match_info["id"]] += await request.read()
        status = "final" if "finalize" in request.headers["X-Goog-Upload-Command"] else "active"
        return web.json_response(
            {"file": {"name": f"files/{name}"}}, headers={"X-Goog-Upload-Status": status}
        )

    async def _openai_create(self, request):
        body = await request.json()
        lines = list(map(json.loads, self._files[body["input_file_id"]].splitlines()))
        assert {line["url"] for line in lines} == {body["endpoint"]}
        api = {"/v1/responses": "responses", "/v1/chat/completions": "openai"}[body["endpoint"]]
        calls = [(e["custom_id"], Call(api, e["body"]["model"], e["body"], request.headers)) for e in lines]
        return self._create(request, body["metadata"], calls)

    async def _anthropic_create(self, request):
        lines = (await request.json())["requests"]
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", line["custom_id"]) for line in lines)
        calls = [(e["custom_id"], Call("anthropic", e["params"]["model"], e["params"], {})) for e in lines]
        return self._create(request, None, calls)

    async def _google_create(self, request):
        body, model = (await request.json())["batch"], request.match_info["model"]
        lines = self._files[body["inputConfig"]["fileName"].removeprefix("files/")].splitlines()
        calls = [(e["key"], Call("google", model, e["request"], {})) for e in map(json.loads, lines)]
        return self._create(request, body["displayName"], calls)

    def _create(self, request, label, calls):
        assert len(dict(calls)) == len(calls)
        batch = Batch(f"b{next(self._numbers)}", _provider(request), label, calls)
        queued = sum(len(each.requests) for each in self.batches.values() if each.state == "running")
        if queued + len(calls) > self.queue_size:
            # OpenAI says so only later.
            if _provider(request) != "openai":
                return web.json_response(body_of(calls[0][1], Fails(429, "The queue is full.")), status=429)
            batch.state = "full"
        self.batches[batch.id] = batch
        return web.json_response(_VIEWS[_provider(request)](batch))

    async def _list_batches(self, request):
        own = [batch for batch in self.batches.values() if batch.provider == _provider(request)]
        newest = [await self._seen(request, batch) for batch in reversed(own)]
        return web.json_response({"data": newest, "operations": newest, "has_more": False})

    async def _poll(self, request):
        if not (batch := self.batches.get(request.match_info["id"])):
            return web.json_response({"error": {"message": "No such batch."}}, status=404)
        return web.json_response(await self._seen(request, batch))

    async def _cancel(self, request):
        batch = self.batches[request.match_info["id"]]
        if self.done_at_cancel is not None:
            await self._end(batch, "cancelled", self.done_at_cancel)
        return web.json_response(_VIEWS[_provider(request)](batch))

    async def _seen(self, request, batch):
        is_held = self.holds(batch) if callable(self.holds) else self.holds
        if batch.state == "running" and not is_held:
            count = self.runs_only(batch)
            await self._end(batch, "completed" if count is None else "expired", count)
        return _VIEWS[_provider(request)](batch)

    async def _end(self, batch, state, count):
        batch.state = state
        for number, (name, call) in enumerate(batch.requests):
            # Gemini gives nothing of a batch that expired.
            if count is None or (number < count and (state, call.api) != ("expired", "google")):
                self.calls.append(call)
                self.batched.append(call)
                batch.results.append((name, call, await self._outcome(call)))
            else:
                batch.results.append((name, call, None))

    async def _download(self, request):
        batch_id, _, part = request.match_info["id"].partition("-")
        results = self.batches[batch_id].results
        if part:
            results = [each for each in results if _has_failed(each[2]) == (part == "errors")]
        lines = filter(None, (_LINES[_provider(request)](*each) for each in reversed(results)))
        return web.Response(body="".join(json.dumps(line) + "\n" for line in lines).encode())


def _provider(request):
    return "google" if "v1beta" in request.path else "anthropic" if "messages" in request.path else "openai"


def _has_failed(outcome):
    return outcome is None or isinstance(outcome, Fails)


def _openai_view(batch):
    failed = {_has_failed(outcome) for *_, outcome in batch.results}
    full = {"data": [{"code": "token_limit_exceeded", "message": "Enqueued token limit reached."}]}
    return {
        "id": batch.id,
        "object": "batch",
        "status": {"running": "in_progress", "full": "failed"}.get(batch.state, batch.state),
        "created_at": int(batch.created.timestamp()),
        "metadata": batch.label,
        "errors": full if batch.state == "full" else None,
        "output_file_id": f"{batch.id}-output" if False in failed else None,
        "error_file_id": f"{batch.id}-errors" if True in failed else None,
    }


def _anthropic_view(batch):
    counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "in_progress" if batch.state == "running" else "ended",
        "request_counts": counts
        | {"processing" if batch.state == "running" else "succeeded": len(batch.requests)},
        "created_at": batch.created.isoformat(),
    }


def _google_view(batch):
    state = {"completed": "succeeded"}.get(batch.state, batch.state).upper()
    metadata = {"state": f"BATCH_STATE_{state}", "displayName": batch.label}
    if batch.state in ("completed", "cancelled"):
        metadata["output"] = {"responsesFile": f"files/{batch.id}"}
    return {"name": f"batches/{batch.id}", "metadata": metadata}


def _openai_line(name, call, outcome):
    if outcome is None:
        return {
            "custom_id": name,
            "response": None,
            "error": {"code": "batch_expired", "message": "Expired."},
        }
    status = outcome.status if isinstance(outcome, Fails) else 200
    return {
        "custom_id": name,
        "response": {"status_code": status, "body": body_of(call, outcome)},
        "error": None,
    }


def _anthropic_line(name, call, outcome):
    if outcome is None:
        return {"custom_id": name, "result": {"type": "expired"}}
    if isinstance(outcome, Fails):
        return {"custom_id": name, "result": {"type": "errored", "error": body_of(call, outcome)}}
    return {"custom_id": name, "result": {"type": "succeeded", "message": body_of(call, outcome)}}


def _google_line(name, call, outcome):
    if isinstance(outcome, Fails):
        return {"key": name, "error": {"code": _GRPC[outcome.status], "message": outcome.message}}
    return outcome and {"key": name, "response": body_of(call, outcome)}


_VIEWS = {"openai": _openai_view, "anthropic": _anthropic_view, "google": _google_view}
_LINES = {"openai": _openai_line, "anthropic": _anthropic_line, "google": _google_line}
