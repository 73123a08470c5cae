"""Prometheus metrics. Every label comes from a fixed list or from the models that the worker serves."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from cabbage_contracts.calls import Reply
from cabbage_infra.telemetry import Listener, Outcome, Piece

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)


class Metrics(Listener):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"cabbage_{name}", meaning, labels, registry=registry)

        self._work = counter("work", "Pieces of work that ended.", "stage", "lane", "outcome")
        self._quarantined = counter("work_quarantined", "Messages put in quarantine.", "stage")
        self._calls = counter("calls", "Calls that got a reply.", "role", "model", "finish")
        self._retries = counter(
            "call_retries", "Tries that failed and are repeated.", "role", "model", "cause"
        )
        self._failures = counter("call_failures", "Calls that were given up.", "role", "model", "cause")
        self._tokens = counter("tokens", "Tokens, as the provider counted them.", "role", "model", "kind")
        self._in_hand = Gauge(
            "cabbage_work_in_hand", "Pieces of work being handled.", ("stage", "lane"), registry=registry
        )
        self._latency = Histogram(
            "cabbage_call_seconds", "Time to a reply.", ("role", "model"), registry=registry, buckets=_SECONDS
        )

    def began(self, piece: Piece) -> None:
        self._in_hand.labels(piece.stage, piece.lane).inc()

    def ended(self, piece: Piece, outcome: Outcome, seconds: float) -> None:
        self._in_hand.labels(piece.stage, piece.lane).dec()
        self._work.labels(piece.stage, piece.lane, outcome).inc()

    def replied(self, role: str, model: str, reply: Reply) -> None:
        self._calls.labels(role, model, reply.finish).inc()
        if reply.seconds is not None:
            self._latency.labels(role, model).observe(reply.seconds)
        for name, count in reply.usage:
            if count is not None:
                self._tokens.labels(role, model, name.removesuffix("_tokens")).inc(count)

    def failed(self, role: str, model: str, cause: str, *, retrying: bool) -> None:
        (self._retries if retrying else self._failures).labels(role, model, cause).inc()

    def quarantined(self, stage: str) -> None:
        self._quarantined.labels(stage).inc()
