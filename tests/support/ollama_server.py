"""A loopback server that behaves as Ollama 0.24.0 did with SmolVLM-500M.

`RECORDED` holds that server's replies. Those of /api/show are shortened.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

RECORDED = json.loads((Path(__file__).parents[1] / "data/ollama/replies.json").read_text("utf-8"))
DEFAULT_CONTEXT = 4096
NO_MEMORY = "model requires more system memory (9.1 GiB) than is available (7.2 GiB)"
# Its OpenAI-style reply, in the shape of its source, after a loss that is too small for the count to show.
HALF_READ = {
    "system_fingerprint": "fp_ollama",
    "choices": [{"message": {"role": "assistant", "content": "I see no photo."}, "finish_reason": "stop"}],
}


class OllamaServer:
    def __init__(self):
        self.show = RECORDED["show"]
        self.limit = 8192
        self.photo_tokens = 1140
        # The largest context that can be loaded.
        self.memory = float("inf")
        # False for an Ollama from before `truncate` and `shift`.
        self.obeys = True
        # What the model writes, and how many tokens that takes it.
        self.message, self.tokens = {"content": '{"answer": "A"}'}, 10
        # Sent in place of the next replies.
        self.next = []
        self.chats, self.requests = [], []
        # What a gateway in front of it passes on.
        self.paths = {"/api/show", "/api/chat", "/v1/chat/completions", "/v1/models"}
        self.hidden = {"status": 404, "body": b"404 page not found"}
        # By name, the owners in its OpenAI-style listing.
        self.owners = {"smol:latest": "library", "hf.co/farm/leaf:Q4_K_M": "farm"}
        # The seconds that its OpenAI-style API takes for a reply, and the prompt tokens that it counts.
        self.delay, self.counted = 0, 3500
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    @property
    def contexts(self):
        return [chat["options"].get("num_ctx") for chat in self.chats]

    def _answer(self, path, body):
        if path not in self.paths:
            return self.hidden
        if path == "/v1/models":
            cards = [
                {"id": name, "object": "model", "owned_by": owner} for name, owner in self.owners.items()
            ]
            return {"status": 200, "body": {"object": "list", "data": cards}}
        if path == "/v1/chat/completions":
            time.sleep(self.delay)
            usage = {"prompt_tokens": self.counted, "completion_tokens": 6}
            return {"status": 200, "body": HALF_READ | {"model": body["model"], "usage": usage}}
        if body["model"] == "nope":
            return RECORDED["not_found"]
        if path == "/api/chat":
            self.chats.append(body)
            return self.next.pop(0) if self.next else self._chat(body)
        shown = self.show["body"]
        if isinstance(shown, dict) and "model_info" in shown:
            shown = shown | {"model_info": shown["model_info"] | {"llama.context_length": self.limit}}
        return self.show | {"body": shown}

    def _chat(self, body):
        options = body["options"]
        context = min(options.get("num_ctx", DEFAULT_CONTEXT), self.limit)
        if context > self.memory:
            return {"status": 500, "body": {"error": NO_MEMORY}}
        read = sum(
            len(message["content"]) // 4 + self.photo_tokens * len(message.get("images", ()))
            for message in body["messages"]
        )
        if read > context and self.obeys and body.get("truncate") is False:
            return RECORDED["too_long"]
        read = min(read, context)
        written = min(self.tokens, options["num_predict"])
        if self.obeys and body.get("shift") is False:
            written = min(written, context - read + 1)
        is_whole = written == self.tokens
        reply = RECORDED["text"]["body"] | {
            "model": body["model"],
            "message": {"role": "assistant"} | (self.message if is_whole else {"content": '{"ans'}),
            "done_reason": "stop" if is_whole else "length",
            "prompt_eval_count": read,
            "eval_count": written,
        }
        return {"status": 200, "body": reply}

    def _handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                server.requests.append((self.path, self.headers))
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self._send(server._answer(urlsplit(self.path).path, asked))

            def do_GET(self):
                self._send(server._answer(urlsplit(self.path).path, None))

            def _send(self, answer):
                body = answer["body"]
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(answer["status"])
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Retry-After-Ms", "0")
                self.end_headers()
                try:
                    self.wfile.write(body)
                except ConnectionError:
                    self.close_connection = True

            def log_message(self, *_):
                pass

        return Handler
