"""The retry loop of the OpenAI and Anthropic SDKs stays on for what the chain never sees.

That is a token request that fails, or a middleware of the SDK's that asks for another try. The two share the attempts.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ..core.call import Call, Reply
from ..core.journal import Journal
from ..core.records import source_of
from ..core.retry_hooks import RetryHooks
from ..core.values import StopReason
from ..http.exchange import EXCHANGE, Exchange
from ..http.shipped import runs_as_shipped
from ..http.transport import httpx_of
from .patching import Hook


class Overrides(RetryHooks):
    """A subclass's, or a patch's, own rules for what to retry and for how long to wait."""

    def refuses(self, call: Call, reply: Reply) -> bool:
        source = call.request.native.source
        # What the SDK does not retry anyway, the chain retries for reasons of its own.
        is_usual = reply.status in (408, 409, 429) or (reply.status or 0) >= 500
        if not (source and is_usual and call.attempts_left) or runs_as_shipped(source[0], "_should_retry"):
            return False
        token = EXCHANGE.set(None)  # or our hook would answer for the SDK's own loop
        try:
            return not source[0]._should_retry(_as_response(call, reply))
        finally:
            EXCHANGE.reset(token)

    def backoff(self, call: Call, reply: Reply, retries_taken: int) -> float | None:
        source = call.request.native.source
        if not (source and call.attempts_left) or runs_as_shipped(source[0], "_calculate_retry_timeout"):
            return None
        client, _, options, _ = source
        remaining = max(options.get_max_retries(client.max_retries) - retries_taken, 1)
        headers = _as_response(call, reply).headers if (reply.status or 0) >= 300 else None
        return float(client._calculate_retry_timeout(remaining, options, headers))


def _as_response(call: Call, reply: Reply) -> Any:
    request = call.request.native.request
    httpx = httpx_of(request)
    headers = {name: value for name, value in reply.headers.items() if name != "content-encoding"}
    return httpx.Response(
        reply.status, headers=httpx.Headers(headers, "latin-1"), content=reply.content, request=request
    )


def exchange_of(client: Any) -> Exchange | None:
    """The call of `client` that is under way here."""
    exchange = EXCHANGE.get()
    return exchange if exchange and exchange.source and exchange.source[0] is client else None


def has_attempts_left(client: Any) -> bool:
    exchange = exchange_of(client)
    return exchange is None or (exchange.attempts or 0) > max(exchange.sent, 1)


def is_the_chains_verdict(client: Any, response: Any) -> bool:
    """A subclass may know of failures that are worth a retry, though the chain does not."""
    journal = source_of(response)
    if not isinstance(journal, Journal):
        return False
    is_unknown = journal.failure is not None and journal.failure.stop_reason is StopReason.NOT_RETRYABLE
    return not is_unknown or runs_as_shipped(client, "_should_retry")


def _should_retry(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    response = args[0] if args else kwargs.get("response")
    return not is_the_chains_verdict(client, response) and has_attempts_left(client) and original(*args, **kwargs)


def _sleep_for_retry(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Stops a retry that `_should_retry` could not: of an exception, or under an override that always says yes."""
    if exchange := exchange_of(client):
        if exchange.error is not None and exchange.error is sys.exception():
            raise exchange.error
        refused = exchange.refused
        if refused is not None and not has_attempts_left(client):
            raise client._make_status_error_from_response(refused) from None
        exchange.go_again()
    return original(*args, **kwargs)


HOOKS: Mapping[str, Hook] = {"_should_retry": _should_retry, "_sleep_for_retry": _sleep_for_retry}
OVERRIDES = Overrides()
NAMES = *HOOKS, "_calculate_retry_timeout", "_make_status_error_from_response"
