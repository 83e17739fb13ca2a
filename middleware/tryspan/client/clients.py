"""One small chat interface over any server that speaks OpenAI's format. Retries and streams are the chain's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

from ..core.call import Call, Reply
from ..core.clock import drive
from ..core.errors import error_for
from ..core.journal import Journal
from ..core.operations import CURRENT, Operation
from ..core.records import remember
from ..core.store import Store
from ..middlewares.fallbacks import Fallback, Fallbacks
from ..wrapping import DEFAULTS, all_options, usual_chain
from . import config
from .interface import CHAT, ChatResponse, Messages
from .provider import Provider, new_http_client
from .streams import AsyncChatStream, ChatStream

_REQUEST_OPTIONS = ("extra_headers", "extra_query", "timeout")


class _Client:
    _blocking: ClassVar[bool]

    def __init__(
        self,
        *,
        base_url: str | Provider = "https://api.openai.com/v1",
        api_keys: Iterable[str] | None = None,
        model: str | None = None,
        models: Mapping[str, str] | None = None,
        fallbacks: Iterable[Fallback] = (),
        http_client: Any = None,
        **options: Any,
    ) -> None:
        """`options` are those of `wrap`. With no `api_keys`, no key is sent."""
        self._provider = base_url if isinstance(base_url, Provider) else Provider(base_url, api_keys, models)
        self._model = model
        self._operation: Operation | None = None
        self._owns_http = http_client is None
        self._http = http_client or new_http_client(self._blocking)
        self._configure({**options, "fallbacks": fallbacks}, DEFAULTS, None)

    def _configure(self, changes: Mapping[str, Any], before: Mapping[str, Any], store: Store | None) -> None:
        if "keys" in changes:
            raise TypeError("a Client takes its keys as api_keys")
        self._options = all_options(changes, before)
        fallbacks = Fallbacks(self._options["fallbacks"] or (), self._reroute)
        self._providers = [self._provider, *map(self._provider_of, fallbacks.fallbacks)]
        store = store if self._options["state"] == before["state"] else None
        self._chain = usual_chain(self._options, fallbacks, self._blocking, store)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], provider: str | None = None, **options: Any) -> Self:
        """`provider` replaces the file's `default`, and `options` replace its settings."""
        first, fallbacks, settings = config.load(path, provider)
        if clash := sorted(options.keys() & {"base_url", "api_keys", "models"}):
            raise TypeError(f"{clash[0]} comes from the file")
        return cls(base_url=first, **{"fallbacks": [Fallback(**each) for each in fallbacks], **settings, **options})

    def __tryspan_bind__(self, operation: Operation) -> Self:
        bound = copy(self)
        bound._operation = operation
        return bound

    def __tryspan_with_options__(self, changes: Mapping[str, Any]) -> Self:
        changed = copy(self)
        changed._configure(changes, self._options, self._chain.store)
        return changed

    def _call(self, messages: Messages, given: dict[str, Any], stream: bool) -> Call:
        if isinstance(messages, str | bytes | Mapping):
            raise TypeError('messages must be a list, such as [{"role": "user", "content": "Hi"}]')
        options = {name: given.pop(name) for name in _REQUEST_OPTIONS if name in given}
        given.update(given.pop("extra_body", None) or {})
        if given.pop("stream", stream) != stream:
            raise TypeError("use stream_chat for a stream, and chat for a whole answer")
        asked = options["model"] = given.pop("model", None) or self._model or "default"
        model = self._provider.models.get(asked, asked)
        if model == "default":
            raise ValueError(f"no model: pass model=, or give {self._provider.name} a model named default")
        fields = {name: value for name, value in given.items() if value is not None}
        body = {"model": model, "messages": list(messages), **fields, **({"stream": True} if stream else {})}
        call = self._provider.call(self._http, body, options)
        return call.replace(blocking=self._blocking, operation=self._operation or CURRENT.get())

    async def _start(self, call: Call) -> tuple[Reply, Journal]:
        reply, journal = await self._chain.start(call)
        if reply.failure:
            raise error_for(reply.failure, journal.record)
        return reply, journal

    async def _chat(self, messages: Messages, given: dict[str, Any]) -> ChatResponse:
        _, journal = await self._start(self._call(messages, given, stream=False))
        return self._response(journal)

    def _response(self, journal: Journal) -> ChatResponse:
        record = journal.record
        tool_calls = tuple(  # some servers leave IDs out, and then ask for them with the results
            each if each.id else each.replace(id=f"call_{os.urandom(6).hex()}") for each in record.tool_calls
        )
        reasoning = journal.outcome.reasoning if CHAT.wants_reasoning_back(record.provider) else ""
        provider = self._providers[record.target].name
        response = ChatResponse(
            record.text or "",
            tool_calls,
            record.usage,
            record.state,
            record.request_id,
            provider,
            record.model,
            record.attempts,
            reasoning,
        )
        return remember(response, journal)

    def _provider_of(self, fallback: Fallback) -> Provider:
        if getattr(fallback.client, "_blocking", self._blocking) != self._blocking:
            raise TypeError(f"a fallback must be a {type(self).__name__} too")
        given = getattr(fallback.client, "_provider", None) or fallback.client or self._provider
        if not isinstance(given, Provider):
            raise TypeError(f"a fallback of a Client must be a tryspan.Client too, not {type(given).__name__}")
        return given

    async def _reroute(self, call: Call, fallback: Fallback) -> Call:
        provider, options = self._provider_of(fallback), call.request.native.source
        # The same logical name if the fallback has it, else its default, else the same real model.
        models, own = provider.models, getattr(fallback.client, "_model", None)
        asked = options["model"]
        if call.model != self._provider.models.get(asked, asked):  # a middleware has changed it
            asked = next((name for name, real in self._provider.models.items() if real == call.model), call.model)
        name = fallback.model or (asked if asked in models else own or models.get("default"))
        if provider is not self._provider:  # headers and queries may hold secrets of the first provider
            options = {"timeout": options["timeout"]} if "timeout" in options else {}
        body = {**(call.request.body or {}), "model": models.get(name, name) if name else call.model}
        fresh = provider.call(getattr(fallback.client, "_http", self._http), body, options)
        return fresh.replace(target=fresh.target.replace(keys=fallback.pool or fresh.target.keys))


class Client(_Client):
    _blocking = True

    def chat(self, messages: Messages, **kwargs: Any) -> ChatResponse:
        """`model` is a logical name or a real one. Other arguments go into the request as they are."""
        return drive(self._chat(messages, kwargs))

    def stream_chat(self, messages: Messages, **kwargs: Any) -> ChatStream:
        return ChatStream(partial(self._start, self._call(messages, kwargs, stream=True)), self._response)

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client):
    _blocking = False

    async def chat(self, messages: Messages, **kwargs: Any) -> ChatResponse:
        return await self._chat(messages, kwargs)

    def stream_chat(self, messages: Messages, **kwargs: Any) -> AsyncChatStream:
        return AsyncChatStream(partial(self._start, self._call(messages, kwargs, stream=True)), self._response)

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
