"""The Anthropic SDK, with its cloud clients. Private names used: `NAMES`, and the options' `span_name`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anthropic
from opentelemetry import trace

from ...core.errors import RECORD_ATTRIBUTE, Error, causes_of
from ...http.exchange import Exchange
from ..fast.scope import in_wrapped_client
from ..patching import Hook
from ..sdk_loop import exchange_of, has_attempts_left
from ..stainless import StainlessSeam, exchange_for
from ..stream_helpers import check_final_answers
from .requests import MESSAGES
from .resumes import stop_retries_on_close

NAMES = "_attempt_request", "_build_middleware_chain", "_should_retry_exception", "_tracer", "open_telemetry"
_CLOUDS = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai"}


class AnthropicSeam(StainlessSeam):
    package = "anthropic"
    apis, version = (MESSAGES,), "/v1"
    clients = anthropic.AsyncAnthropic, anthropic.Anthropic

    def check(self, client: Any) -> None:
        super().check(client)
        self.require(type(client), *NAMES)

    def describe(self, client: Any) -> tuple[str, str, str | None]:
        names = " ".join(kind.__name__ for kind in type(client).__mro__)
        provider = next((name for word, name in _CLOUDS.items() if word in names), "anthropic")
        key = getattr(client, "api_key", None) or getattr(client, "auth_token", None)
        return provider, str(client.base_url), key

    def copy(self, client: Any) -> Any:
        made = super().copy(client)
        made._middleware_chain = made._build_middleware_chain()  # it ends in the client that built it
        return made

    def hooks(self, kind: type) -> Mapping[str, Hook]:
        attempt = _attempt_async if hasattr(kind, "__aenter__") else _attempt
        own = {
            "post": in_wrapped_client,
            "_attempt_request": attempt,
            "_should_retry_exception": _should_retry_exception,
        }
        return {**super().hooks(kind), **own}

    def prepare(self, client: Any, exchange: Exchange, options: Any) -> None:
        """tryspan's span takes the place of the SDK's for a message, unless the user has set that one up."""
        exchange.lost_connection, exchange.sdk_errors = _is_a_lost_connection, (anthropic.AnthropicError,)
        if not getattr(options, "span_name", None) or client._tracer is None:
            return
        settings = client.open_telemetry
        is_set_up = "tracer_provider" in settings or "conversation_id" in settings
        is_set_up = is_set_up or settings["traces"].get("content_mode") == "content"
        if is_set_up or not options.url.partition("?")[0].endswith("/messages"):
            exchange.sdk_reads_stream = True
        else:
            vars(options)["span_name"] = None
            exchange.sends_trace = _sends_trace(settings)

    def provider_error(self, error: Error, httpx: Any, request: Any) -> Any:
        response = httpx.Response(200, request=request)
        return anthropic.APIStatusError(str(error), response=response, body=error.failure.detail)


def _sends_trace(settings: Mapping[str, Any]) -> bool:
    """Whether the SDK would have had a trace context to send, and sent it."""
    if not settings.get("propagation", True):
        return False
    has_provider = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return has_provider or trace.get_current_span().get_span_context().is_valid


def _is_a_lost_connection(error: Exception) -> bool:
    """What the SDK retries of all that an HTTP client may raise. An assertion is a test's, which should see it."""
    if isinstance(error, anthropic.AnthropicError):
        retried = anthropic.RetryableError, anthropic.APIConnectionError
        return any(isinstance(each, retried) for each in causes_of(error))
    return not isinstance(error, AssertionError)


def _should_retry_exception(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    exchange = exchange_of(client)
    for each in causes_of(args[0]):
        if isinstance(each, Error) or hasattr(each, RECORD_ATTRIBUTE) or (exchange and each is exchange.error):
            return False, None
        if isinstance(each, anthropic.RetryableError):
            break
    return original(*args, **kwargs) if has_attempts_left(client) else (False, None)


def _attempt(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if exchange_of(client):
        return original(*args, **kwargs)
    with _late_exchange(client, args[0], kwargs):
        return original(*args, **kwargs)


async def _attempt_async(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if exchange_of(client):
        return await original(*args, **kwargs)
    with _late_exchange(client, args[0], kwargs):
        return await original(*args, **kwargs)


def _late_exchange(client: Any, options: Any, kwargs: dict[str, Any]) -> Exchange:
    """For a request that a middleware of the SDK's makes while a stream is read, after the method has returned."""
    exchange = exchange_for(client, object, options, {"stream": kwargs.get("stream", False)})
    exchange.attempts = max((exchange.attempts or 1) - kwargs.get("retries_taken", 0), 1)
    exchange.lost_connection, exchange.sdk_errors = _is_a_lost_connection, (anthropic.AnthropicError,)
    stop_retries_on_close(exchange)
    if kwargs.get("call") is None and client._tracer is not None:
        exchange.sends_trace = _sends_trace(client.open_telemetry)
    return exchange


SEAM = AnthropicSeam()
check_final_answers(SEAM, "anthropic.lib.streaming")
