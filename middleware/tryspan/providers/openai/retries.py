"""The OpenAI SDK's `on_retry` and `on_call_finished`, its limits on waiting, and its runners' cancel.

The SDK keeps all that in one object for each call, its observation. Older releases have none, and lack `NAMES`.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from math import inf
from typing import Any

import openai

from ...core.call import Call, Reply
from ...core.clock import Clock
from ...core.journal import Attempt, Journal, Listener
from ...core.values import Category, StopReason
from ...http.exchange import EXCHANGE
from ..patching import Hook
from ..sdk_loop import Overrides, is_the_chains_verdict

NAMES = (
    "_base_client.BaseClient._can_retry",
    "_base_client.BaseClient._remaining_rate_limit_budget",
    "_base_client.BaseClient._retry_hint",
    "_base_client.SyncAPIClient._send_request",
    "_retry.Observation.check_retry",
    "_retry.Observation.measure_wait",
    "_retry.Observation.retry_event",
    "_retry.notify",
    "_retry.notify_async",
    "_retry.rate_limit_deadline",
)
_STOP_REASONS = {
    StopReason.ATTEMPTS_EXHAUSTED: "retries_exhausted",
    StopReason.BUDGET_EXHAUSTED: "retries_exhausted",
    StopReason.BREAKER_OPEN: "retries_exhausted",
    StopReason.RETRY_DEADLINE_EXHAUSTED: "retry_delay_exceeded",
    StopReason.WAIT_TOO_LONG: "retry_delay_exceeded",
}


class _Limits(Overrides):
    """A `rate_limit_retry_budget`, or the deadline of an anyio cancel scope, as they stand when a wait comes up."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def rate_limit_time_left(self, call: Call) -> float:
        clock = call.clock
        unseen = 0.0 if type(clock).now is Clock.now else clock.now() - call.journal.started  # on a fake clock
        return float(self._client._remaining_rate_limit_budget() - unseen)

    def lifts_max_wait(self) -> bool:
        return _sdk().rate_limit_deadline.get() is not None  # a cancel scope's deadline does not


class _Observer(_Limits, Listener):
    def __init__(self, client: Any, observation: Any) -> None:
        super().__init__(client)
        self._observation = observation

    def prepare(self, call: Call) -> Call:
        self._has_one_shot_body = call.once and call.max_attempts > 1
        return call.replace(last_checks=(self._check_cancelled,), on_attempt=(self._count,))

    async def announce(self, call: Call, reply: Reply, seconds: float) -> None:
        observation = self._observation
        observation.status_code, observation.request_id = reply.status, reply.headers.get("x-request-id")
        observation.check_retry()
        if (callback := getattr(self._client, "_on_retry", None)) and reply.attempt:
            sdk, event = _sdk(), self._event(call, reply, seconds)
            _ = sdk.notify(callback, event) if call.blocking else await sdk.notify_async(callback, event)

    async def wait(self, call: Call, seconds: float) -> None:
        with self._observation.measure_wait(seconds):
            await call.sleep(seconds)

    def call_ended(self, journal: Journal) -> None:
        observation, failure = self._observation, journal.failure
        if failure and journal.attempts and not journal.exception_type:
            last = journal.attempts[-1]
            observation.status_code, observation.request_id = last.status, last.headers.get("x-request-id")
            observation.stop_reason = _STOP_REASONS.get(failure.stop_reason, "non_retryable")  # type: ignore[arg-type]
            if observation.stop_reason == "retries_exhausted" and self._has_one_shot_body:
                observation.stop_reason = "streaming_body"

    def _event(self, call: Call, reply: Reply, seconds: float) -> Any:
        category = reply.failure and reply.failure.category
        reason = {Category.TIMEOUT: "timeout"}.get(category, "connection")  # type: ignore[arg-type]
        server_delay, source, *_ = self._client._retry_hint(reply.headers)
        follows_server = server_delay is not None and 0 < server_delay < inf and abs(seconds - server_delay) < 0.05
        number = len(call.journal.attempts)
        return self._observation.retry_event(
            attempt=number,
            max_retries=number - 1 + max(call.attempts_left, 1),
            reason="http" if (reply.status or 0) >= 300 else reason,
            server_delay=server_delay if server_delay is not None and server_delay < inf else None,
            planned_delay=seconds,
            source=source if follows_server else "backoff",
        )

    async def _check_cancelled(self, _call: Call) -> None:
        self._observation.check_retry()

    def _count(self, attempt: Attempt) -> None:
        if attempt.number == 1:  # which the SDK has counted
            attempt.journal.listen(self)
        else:
            self._observation.attempts += 1
            self._observation.status_code = self._observation.request_id = None


def _sdk() -> Any:
    return import_module("openai._retry")


def _send_request(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if exchange := EXCHANGE.get():
        observation = kwargs.get("observation")
        exchange.hooks = _Limits(client) if observation is None else _Observer(client, observation)
    return original(*args, **kwargs)


def _can_retry(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Left to the SDK, it would report its own reason for not retrying."""
    response = args[3] if len(args) > 3 else None
    return not is_the_chains_verdict(client, response) and original(*args, **kwargs)


def missing_names() -> list[str]:
    def has(path: str) -> bool:
        module, *names = path.split(".")
        with suppress(ImportError, AttributeError):
            found = import_module(f"{openai.__name__}.{module}")
            for name in names:
                found = getattr(found, name)
            return True
        return False

    return [path for path in NAMES if not has(path)]


HOOKS: Mapping[str, Hook] = {} if missing_names() else {"_send_request": _send_request, "_can_retry": _can_retry}
