"""Holds a reply to its JSON Schema, with llguidance."""

import json
from typing import Any

import torch
from llguidance import LLMatcher

from cabbage_infra.models.interface import CallError
from cabbage_infra.models.redaction import excerpt
from cabbage_infra.models.schemas import Schema

# Given free white space, a small model can emit it for ever.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammar:
    def __init__(self, vocabulary: Any, schema: Schema, lead: str) -> None:
        """`lead` is the white space that the model expects before its reply."""
        start = f"{json.dumps(lead)} reply" if lead else "reply"
        rules = f"start: {start}\nreply: %json {json.dumps(schema | {'x-guidance': _LAYOUT})}\n"
        self._matcher = LLMatcher(vocabulary, LLMatcher.grammar_from_lark(rules), log_level=0)
        self._check()

    @property
    def finished(self) -> bool:
        return bool(self._matcher.is_stopped())

    def forced(self) -> list[int]:
        """The next tokens, where the schema leaves no choice. They need no forward pass of their own."""
        return list(self._matcher.compute_ff_tokens())

    def restrict(self, logits: Any) -> Any:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        self._check()
        return logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            said = excerpt(self._matcher.get_error())
            raise CallError("bad_request", f"The reply's schema can't be enforced ({said}). Simplify it.")
