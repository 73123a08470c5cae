"""The decoding loop: one token at a time, under a grammar if there is one."""

from dataclasses import dataclass, field
from typing import Any

import torch

from cabbage_contracts.calls import Candidate, Finish
from cabbage_infra.models.local.context import Context
from cabbage_infra.models.local.grammar import Grammar


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float
    seed: int
    limit: int
    top_logprobs: int


@dataclass(slots=True)
class Tokens:
    pieces: list[bytes] = field(default_factory=list)
    alternatives: list[tuple[Candidate, ...]] = field(default_factory=list)

    def candidates(self, index: int) -> tuple[Candidate, ...]:
        return self.alternatives[index]

    def chosen(self, index: int) -> Candidate | None:
        piece = self.pieces[index].decode(errors="replace")
        return next((candidate for candidate in self.alternatives[index] if candidate.token == piece), None)


def generate(
    context: Context, vocabulary: Any, grammar: Grammar | None, sampling: Sampling, lead: str
) -> tuple[Tokens, Finish]:
    def candidate(token: int, logprob: float) -> Candidate:
        return Candidate(token=vocabulary.decode_bytes([token]).decode(errors="replace"), logprob=logprob)

    generator = torch.Generator().manual_seed(sampling.seed % 2**63)
    tokens, space = Tokens(), lead.encode()
    forced: list[int] = []
    while not (grammar and grammar.finished):
        if len(tokens.pieces) >= sampling.limit:
            return tokens, "length"
        if forced := forced or (grammar.forced() if grammar else []):
            token = forced.pop(0)
            logprobs = {token: 0.0}
        else:
            logits = grammar.restrict(context.next_logits()) if grammar else context.next_logits()
            token = _choose(logits, sampling.temperature, generator)
            logprobs = _likeliest(logits, sampling.top_logprobs, token) if sampling.top_logprobs else {}
        if token in vocabulary.eos_tokens:
            break
        if grammar:
            grammar.accept(token)
        context.unread.append(token)

        # The template's leading space is no part of the reply, and does not count against its limit.
        piece = vocabulary.decode_bytes([token])
        if not space or piece != space:
            tokens.pieces.append(piece.removeprefix(space))
            tokens.alternatives.append(tuple(candidate(*pair) for pair in logprobs.items()))
        space = b""
    return tokens, "stop"


def _choose(logits: Any, temperature: float, generator: Any) -> int:
    if temperature < 1e-5:
        return int(logits.argmax())
    return int(torch.multinomial(torch.softmax(logits / temperature, dim=0), 1, generator=generator))


def _likeliest(logits: Any, count: int, chosen: int) -> dict[int, float]:
    logprobs = torch.log_softmax(logits, dim=0)
    tokens = [*logprobs.topk(count).indices.tolist(), chosen]
    return {token: float(logprobs[token]) for token in tokens if logprobs[token].isfinite()}
