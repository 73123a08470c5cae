"""One model at one provider: limits the calls in flight, retries, and learns what the server accepts."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.values.calls import FailureCause, Reply
from cabbage_infra.call_errors import CallError
from cabbage_infra.llm.capabilities import CapabilityTrials, Parameters, Support, lessons
from cabbage_infra.llm.concurrency import AdaptiveConcurrency, Cohort, FirstCallGate
from cabbage_infra.llm.interface import AttemptError, CallWatcher, Completion, ModelRequest
from cabbage_infra.llm.providers.client import connect
from cabbage_infra.llm.providers.errors import (
    BY_OLLAMA,
    HALTING,
    OLLAMA_HIDDEN,
    RETRYABLE,
    classify,
    explain_failure,
    is_about_the_question,
    is_for_another_api,
)
from cabbage_infra.llm.providers.listings import lists_as_ollama
from cabbage_infra.llm.providers.registry import ProviderSettings
from cabbage_infra.llm.providers.responses import with_usage
from cabbage_infra.llm.providers.targets import (
    Target,
    as_ollamas_gateway,
    resolve,
    through_ollama,
    through_other_api,
)
from cabbage_infra.llm.retries import PATIENCE, FailureStreak, Retries, named_delay
from cabbage_infra.llm.token_caps import (
    AdaptiveTokenCap,
    TokenLimit,
    cut_off_advice,
    stopped_short,
    too_slow_for,
)
from cabbage_infra.redaction import excerpt

_PROBES = 3
# Until a model has answered, failures narrow the calls to this many at once.
_ON_PROBATION = 4
_NOTICEABLE_SECONDS = 30
_log = logging.getLogger("cabbage")


@dataclass(slots=True, eq=False)
class _Call:
    request: ModelRequest
    watcher: CallWatcher
    cohort: Cohort
    gates: tuple[FirstCallGate, ...]
    # The cap of its last request, and the limit that a rejection of it showed.
    tokens: int = 0
    limit: TokenLimit | None = None
    was_cut_off: bool = False
    # The API for which its parameters were chosen.
    target: Target | None = None


class Learnt(NamedTuple):
    """Through which API a model is called, and with which parameters."""

    target: Target
    support: Support
    room: AdaptiveTokenCap


class Endpoint:
    def __init__(
        self, name: str, settings: ProviderSettings, concurrency: int, stopping: asyncio.Event
    ) -> None:
        self._open_session = partial(_Session, name, settings, concurrency, stopping)
        self._session: _Session | None = None

    async def complete(self, request: ModelRequest, watcher: CallWatcher) -> Completion:
        """Return the model's reply, after any retries. Raises `CallError` or `StoppingError`."""
        return await self._opened().complete(request, watcher)

    def learnt(self) -> Learnt:
        """Return what the calls so far have shown. Raises `CallError`."""
        return self._opened().learnt()

    def _opened(self) -> "_Session":
        if self._session is None:
            try:
                self._session = self._open_session()
            except InputError as error:
                raise CallError("setup", str(error), halts=True) from None
        return self._session

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.aclose()


class _Session:
    """An endpoint from its first call until it is closed."""

    def __init__(
        self, name: str, settings: ProviderSettings, concurrency: int, stopping: asyncio.Event
    ) -> None:
        self._target = resolve(name, settings)
        self._connect = partial(connect, concurrency=concurrency)
        # The last is in use. Calls through an earlier one may still be in flight.
        self._clients = [self._connect(self._target)]
        self._max_retries = settings.max_retries
        # An in-process model has no network to wait for. Its queue stays here, where a stop can clear it.
        in_process = self._target.api == "local"
        self._timeout = None if in_process else settings.timeout
        self._slots = asyncio.Semaphore(1 if in_process else concurrency)
        self._throttle = AdaptiveConcurrency(concurrency)

        self._stopping = stopping
        self._cohort = Cohort(stopping)
        self._stop_watch = asyncio.create_task(self._wake_on_stop())
        self._first_call, self._first_logprobs = FirstCallGate(), FirstCallGate()

        self._support = self._target.support
        self._learning = asyncio.Lock()
        self._probes_left = _PROBES
        self._reached = self._has_replied = self._announced_wait = False
        self._last_reply = float("-inf")
        self._room = AdaptiveTokenCap()
        self._streak = FailureStreak()
        self._first_caller: _Call | None = None
        self._listing: asyncio.Task[bool] | None = None

    async def aclose(self) -> None:
        self._stop_watch.cancel()
        if self._listing:
            self._listing.cancel()
        for client in self._clients:
            await client.aclose()

    def learnt(self) -> Learnt:
        return Learnt(self._target, self._support, self._room)

    async def _wake_on_stop(self) -> None:
        await self._stopping.wait()
        self._cohort.wake()

    async def complete(self, request: ModelRequest, watcher: CallWatcher) -> Completion:
        gates = (self._first_call, self._first_logprobs) if request.want_logprobs else (self._first_call,)
        call = _Call(request, watcher, self._cohort, () if request.is_twin else gates)
        halted = False
        try:
            for gate in call.gates:
                if not gate.is_open:
                    await call.cohort.wait(partial(gate.enter, call))
            # A wait that can be cut short costs more than the usual call, which needs none.
            await (call.cohort.wait(self._slots.acquire) if self._slots.locked() else self._slots.acquire())
            try:
                # The slot is kept through retry waits, so a struggling server gets fewer calls.
                return await self._with_room(call)
            finally:
                self._slots.release()
        except CallError as error:
            if halted := error.halts:
                self._halt(call.cohort, error)
            raise
        finally:
            for gate in call.gates:
                gate.leave(call, close_again=halted)

    def _halt(self, cohort: Cohort, error: CallError) -> None:
        cohort.halt(error)
        if cohort is self._cohort:
            self._cohort = Cohort(self._stopping)
            self._streak.reset()
            if error.cause in ("outage", "not_found") and self._target.url:
                # The halt itself goes into the log, so only this process may name the address.
                _log.warning("The address of %s is %s.", self._target.name, self._target.url)

    async def _with_room(self, call: _Call) -> Completion:
        """Ask again after a cut-off that the user's cap did not cause, while there is more room to give."""
        model = call.request.model
        while True:
            completion = await self._with_retries(call)
            reply = completion.reply
            if not model.was_denied_room(reply):
                break
            if self._room.grow(call.tokens):
                self._announce_room(call)
            if self._room.tokens(model, call.limit) <= call.tokens:
                limit = call.limit or self._room.limit
                is_own = bool(limit and limit.is_the_models) or stopped_short(reply, call.tokens)
                reply = reply.model_copy(update={"at_own_limit": is_own})
                completion = replace(completion, reply=reply)
                break
            if call.watcher.meter:
                await call.watcher.meter.discard(reply, "cut_off")
            call.was_cut_off = True
        if reply.finish == "refused":
            self._went_wrong("refused", _every_reply_refused(reply, self._target))
        elif model.was_denied_room(reply):
            self._went_wrong("cut_off", cut_off_advice(reply))
        else:
            self._streak.answered()
            self._throttle.hold_at(None)
        return completion

    def _announce_room(self, call: _Call) -> None:
        if (tokens := self._room.tokens(call.request.model, call.limit)) > call.tokens:
            sentence = (
                f"{self._target.name} was cut off at {call.tokens:,} tokens, so it now gets {tokens:,}."
            )
            call.watcher.on_learnt("max_tokens", sentence)

    def _went_wrong(self, cause: FailureCause, message: str, *, is_about_the_question: bool = False) -> None:
        self._streak.add(cause, message, is_about_the_question=is_about_the_question)
        if not self._streak.has_answered:
            self._throttle.hold_at(_ON_PROBATION)

    async def _with_retries(self, call: _Call) -> Completion:
        retries, began = Retries(self._max_retries), time.monotonic()
        while True:
            if not self._has_replied:
                await self._look_for_ollama(call)
            try:
                return await self._attempt(call)
            except AttemptError as error:
                if BY_OLLAMA in error.labels and error.cause:
                    self._turn_to_ollama(call)
                    continue
                if OLLAMA_HIDDEN in error.labels:
                    self._turn_back(call)
                    continue
                if not self._reached and self._listing and self._listing.done():
                    self._listing = None  # The server may yet come up.
                cause, named = classify(error), named_delay(error, time.time())
                if cause not in RETRYABLE:
                    raise self._give_up(call, error, halts=cause in HALTING) from None
                if error.timed_out and call.was_cut_off:
                    raise self._counted(call, CallError("cut_off", too_slow_for(call.tokens))) from None
                if named is not None and named > PATIENCE:
                    message = (
                        f"The server asks for a wait of {named:.0f} s. {explain_failure(error, self._target)}"
                    )
                    raise CallError(cause, message, halts=True) from None
                gets_through = self._last_reply >= began
                delay = retries.delay(error, cause, named, random.random(), others_get_through=gets_through)
                if delay is None:
                    is_absent = not (self._reached or error.timed_out)
                    is_shut_out = retries.outlasts_the_usual and cause == "rate_limit" and not gets_through
                    raise self._give_up(call, error, halts=is_absent or is_shut_out) from None
            except CallError as error:
                # A plug-in or a local model words its own failures.
                raise self._counted(call, error) from None
            call.cohort.check()
            call.watcher.on_retry(cause)
            if cause == "rate_limit" and (retries.outlasts_the_usual or delay > _NOTICEABLE_SECONDS):
                self._announce_wait(call)
            await call.cohort.wait(partial(asyncio.sleep, delay))

    async def _look_for_ollama(self, call: _Call) -> None:
        """Tell Ollama by its listing, where no reply will tell in time.

        Only a chat completion bears its mark. Calls that set out before the first is back would be wasted.
        """
        self._first_caller = self._first_caller or call
        if self._target.may_be_ollama and (self._target.api != "openai" or call is not self._first_caller):
            self._listing = self._listing or asyncio.create_task(lists_as_ollama(self._target))
            if await asyncio.shield(self._listing):
                self._turn_to_ollama(call)

    def _turn_to_ollama(self, call: _Call) -> None:
        if self._target.api != "ollama" and not self._target.relays_ollama:
            self._turn_to(through_ollama(self._target))
            sentence = f"{self._target.name} is served by Ollama, so cabbage tries Ollama's own API."
            call.watcher.on_learnt("api", sentence)

    def _turn_back(self, call: _Call) -> None:
        if named := self._target.turned_from:
            self._turn_to(as_ollamas_gateway(named))
            sentence = f"A gateway hides Ollama's own API, so {named.name} can't be given a larger context."
            call.watcher.on_learnt("api", sentence)

    def _announce_wait(self, call: _Call) -> None:
        if not self._announced_wait:
            self._announced_wait = True
            sentence = f"{self._target.name} is rate-limited. Calls wait for up to {PATIENCE / 60:g} minutes."
            call.watcher.on_learnt("rate_limit", sentence)

    def _give_up(self, call: _Call, error: AttemptError, *, halts: bool) -> CallError:
        failure = CallError(classify(error), explain_failure(error, self._target), halts=halts)
        return self._counted(call, failure, is_about_the_question=is_about_the_question(error))

    def _counted(self, call: _Call, error: CallError, *, is_about_the_question: bool = False) -> CallError:
        """Return the error, or raise the halt that it brings on."""
        if call.request.failed_before:
            self._streak.is_repeated = True
        elif not error.halts:
            self._went_wrong(error.cause, str(error), is_about_the_question=is_about_the_question)
            self._streak.check()
        return error

    async def _attempt(self, call: _Call) -> Completion:
        """Send once, and again only where other parameters may help."""
        while True:
            if self._learning.locked():
                await call.cohort.wait(self._learning.acquire)
                self._learning.release()
            support, target = self._support, self._target
            call.target = target
            try:
                return await self._send_what_fits(call, support)
            except AttemptError as error:
                if is_for_another_api(error, target):
                    self._leave(target)
                    continue
                if classify(error) != "bad_request":
                    raise
                rejection = error
            if self._is_current(call, support) and self._trials(call).after(rejection) is None:
                raise rejection
            # One call experiments at a time. The others then find that the lesson is already learnt.
            await call.cohort.wait(self._learning.acquire)
            try:
                if self._is_current(call, support):
                    return await self._learn(call, rejection)
            finally:
                self._learning.release()

    def _leave(self, target: Target) -> None:
        """Turn to the model's other API, unless another call has done so."""
        if target is self._target:
            self._turn_to(through_other_api(target))

    def _turn_to(self, target: Target) -> None:
        self._target, self._support = target, target.support
        self._clients.append(self._connect(target))

    def _is_current(self, call: _Call, support: Support) -> bool:
        return support.parameters(call.request) == self._support.parameters(call.request)

    def _trials(self, call: _Call) -> CapabilityTrials:
        unproven = call.request.want_logprobs or (call.request.may_probe and not self._has_replied)
        may_probe = unproven and self._probes_left > 0
        return CapabilityTrials(self._support, call.request, self._target.configured, may_probe=may_probe)

    async def _learn(self, call: _Call, rejection: AttemptError) -> Completion:
        trials = self._trials(call)
        while trial := trials.after(rejection):
            try:
                completion = await self._send_what_fits(call, trial)
            except AttemptError as error:
                if classify(error) != "bad_request":
                    raise
                rejection = error
                continue
            old, self._support = self._support, trial
            for capability, sentence in lessons(self._target.name, old, trial):
                call.watcher.on_learnt(capability, sentence)
            return completion
        if trials.probed:
            self._probes_left -= 1
        raise rejection

    async def _send_what_fits(self, call: _Call, support: Support) -> Completion:
        """Lower a cap of ours that the server rejects. Rejections cost nothing."""
        known = call.limit
        while True:
            try:
                completion = await self._send(call, support)
            except AttemptError as error:
                limit = self._room.limit_in(error, call.tokens) if call.request.model.ceiling else None
                if limit is None:
                    # Less room did not help, so the cap may not have been the reason.
                    call.limit = known
                    raise
                call.limit = limit
            else:
                self._room.took(call.tokens, call.limit)
                return completion

    async def _send(self, call: _Call, support: Support) -> Completion:
        while (ticket := self._throttle.enter()) is None:
            await call.cohort.wait(self._throttle.room)
        meter, replied, too_many = call.watcher.meter, False, False
        try:
            call.cohort.check()
            self._streak.check()
            # Decided only now, so that a call which waited has what was learnt meanwhile.
            call.tokens = self._room.tokens(call.request.model, call.limit)
            if meter:
                await call.cohort.wait(partial(meter.admit, call.tokens))
            completion = await self._billed(call, support if call.target is self._target else self._support)
            replied = True
        except AttemptError as error:
            too_many = classify(error) == "rate_limit"
            raise
        finally:
            self._throttle.leave(ticket, replied=replied, too_many=too_many)
        return completion

    async def _billed(self, call: _Call, support: Support) -> Completion:
        """Send one request, and count whatever the provider may charge for it."""
        request, meter, reply = call.request, call.watcher.meter, None
        if call.tokens != request.model.max_tokens:
            request = replace(request, model=request.model.model_copy(update={"max_tokens": call.tokens}))
        parameters = support.parameters(request)
        try:
            completion = await self._send_now(call, request, parameters)
            reply = with_usage(completion.reply, request)
            return replace(completion, reply=reply)
        except AttemptError as error:
            if error.billed or error.reply:
                lost = Reply(text="", finish="lost", sent=parameters.record(request))
                reply = with_usage(error.reply or lost, request)
                if meter:
                    await meter.discard(reply, "failed")
            raise
        finally:
            # A paid reply must reach the log, whatever becomes of the counters.
            if meter:
                with suppress(ServiceError):
                    await meter.settle(reply)

    async def _send_now(self, call: _Call, request: ModelRequest, parameters: Parameters) -> Completion:
        call.cohort.check()
        for gate in call.gates:
            gate.sent(call)
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                completion = await self._clients[-1].send(request, parameters)
        except TimeoutError:
            raise AttemptError(f"no reply within {self._timeout:g} s", timed_out=True, billed=True) from None
        except AttemptError as error:
            self._reached |= error.status is not None
            raise
        self._reached = self._has_replied = True
        self._last_reply = time.monotonic()
        if request.want_logprobs:
            # These parameters work, so a later 400 is about its own request.
            self._probes_left = 0
        seconds = round(self._last_reply - started, 3)
        return replace(completion, reply=completion.reply.model_copy(update={"seconds": seconds}))


def _every_reply_refused(reply: Reply, target: Target) -> str:
    said = excerpt(reply.text, target.secrets) or "no reason given"
    return (
        f"The model has refused every question so far ({said}). Check its safety settings and the account's "
        "access. The same command goes on with the next questions."
    )
