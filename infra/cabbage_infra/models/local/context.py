"""What a model has read so far, held as its key-value cache."""

import copy
import inspect
from functools import lru_cache, partial
from typing import Any

import torch

_OPENINGS_KEPT = 6


class Context:
    """Tokens gather in `unread`, and are read together when the next choice has to be made."""

    def __init__(self, model: Any, inputs: dict[str, Any], cache: Any = None) -> None:
        self._model = model
        # transformers is renaming this argument, one model at a time.
        renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if renamed else "past_key_values"
        # One sequence has no padding, and so needs no mask.
        self._prompt = {name: value for name, value in inputs.items() if name != "attention_mask"}
        self.cache = cache
        self.unread: list[int] = []

    def next_logits(self) -> Any:
        unread = torch.tensor([self.unread], dtype=torch.long)
        inputs = self._prompt or {"input_ids": unread[:, :0]}
        for name in inputs:
            if name == "input_ids" or name.endswith("token_type_ids"):
                more = unread if name == "input_ids" else torch.zeros_like(unread)
                inputs[name] = torch.cat([inputs[name], more], dim=1)
        inputs[self._cache_argument] = self.cache
        output = self._model(**inputs, use_cache=True, logits_to_keep=1)
        self.cache = output["cache" if "cache" in output else "past_key_values"]
        self._prompt, self.unread = {}, []
        return output.logits[0, -1]


class Openings:
    """Remembers a text prompt's earlier turns, such as the worked examples that a judge sees every time.

    An opening is read by itself whether or not it was remembered, so no result depends on call order.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache_after = lru_cache(_OPENINGS_KEPT)(partial(_read, model))

    def context(self, opening: list[int], rest: list[int]) -> Context:
        cache = copy.deepcopy(self._cache_after(tuple(opening)))
        return Context(self._model, {"input_ids": torch.tensor([rest])}, cache)


def _read(model: Any, tokens: tuple[int, ...]) -> Any:
    context = Context(model, {"input_ids": torch.tensor([tokens])})
    context.next_logits()
    return context.cache
