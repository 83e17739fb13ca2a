"""One small chat interface over every API that tryspan translates. Retries and streams are the chain's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any, ClassVar, Self

from ..core.call import Call, Reply
from ..core.chain import Chain
from ..core.clock import drive
from ..core.errors import error_for
from ..core.journal import Journal
from ..core.operations import CURRENT, Operation
from ..core.records import remember
from ..middlewares.fallbacks import Fallback, Fallbacks
from ..wrapping import DEFAULTS, all_options, usual_chain
from . import config
from .interface import CHAT, ChatMessages, ChatResponse
from .provider import CHAT_PATH, Provider, new_http_client
from .router import EXTRA_BODY, ClientRouter
from .streams import AsyncChatStream, ChatStream

_REQUEST_OPTIONS = ("extra_headers", "extra_query", "timeout")


class _Client:
    _blocking: ClassVar[bool]

    def __init__(
        self,
        *,
        base_url: str | Provider | None = None,
        api: str = "chat",
        api_keys: Iterable[str] | None = None,
        model: str | None = None,
        models: Mapping[str, str] | None = None,
        fallbacks: Iterable[Fallback] = (),
        http_client: Any = None,
        **options: Any,
    ) -> None:
        """`options` are those of `wrap`. With no `api_keys`, no key is sent."""
        self._provider = base_url if isinstance(base_url, Provider) else Provider(base_url, api_keys, models, api=api)
        self._model = model
        self._operation: Operation | None = None
        self._owns_http = http_client is None
        self._http = http_client or new_http_client(self._blocking)
        self._configure({**options, "fallbacks": fallbacks}, DEFAULTS, None)

    def _configure(self, changes: Mapping[str, Any], before: Mapping[str, Any], earlier: Chain | None) -> None:
        if "keys" in changes:
            raise TypeError("a Client takes its keys as api_keys")
        self._options = all_options(changes, before)
        router = ClientRouter(self._provider, self._http)
        fallbacks = Fallbacks(self._options["fallbacks"] or (), router)
        others = [router.accept(each, type(self), self._options) for each in fallbacks.fallbacks]
        self._providers = [self._provider, *others]
        pools = [(), *(each.pool for each in fallbacks.fallbacks)]
        models = [None, *(each.model for each in fallbacks.fallbacks)]
        setups = [each.setup(index, pools[index], models[index]) for index, each in enumerate(self._providers)]
        self._chain = usual_chain(self._options, fallbacks, self._blocking, earlier, changes, setups)

    @property
    def __tryspan_chain__(self) -> Chain:
        return self._chain

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], provider: str | None = None, **options: Any) -> Self:
        """`provider` replaces the file's `default`, and `options` replace its settings."""
        first, fallbacks, settings = config.load(path, provider)
        if clash := sorted(options.keys() & {"base_url", "api", "api_keys", "models"}):
            raise TypeError(f"{clash[0]} comes from the file")
        return cls(base_url=first, **{"fallbacks": [Fallback(**each) for each in fallbacks], **settings, **options})

    def __tryspan_bind__(self, operation: Operation) -> Self:
        bound = copy(self)
        bound._operation = operation
        return bound

    def __tryspan_with_options__(self, changes: Mapping[str, Any]) -> Self:
        changed = copy(self)
        changed._configure(changes, self._options, self._chain)
        return changed

    def _call(self, messages: ChatMessages, given: dict[str, Any], stream: bool) -> Call:
        if isinstance(messages, str | bytes | Mapping):
            raise TypeError('messages must be a list, such as [{"role": "user", "content": "Hi"}]')
        options = {name: given.pop(name) for name in _REQUEST_OPTIONS if name in given}
        if self._provider.speaks_chat:
            given.update(given.pop(EXTRA_BODY, None) or {})
        if given.pop("stream", stream) != stream:
            raise TypeError("use stream_chat for a stream, and chat for a whole answer")
        asked = options["model"] = given.pop("model", None) or self._model or "default"
        model = self._provider.models.get(asked, asked)
        if model == "default":
            raise ValueError(f"no model: pass model=, or give {self._provider.name} a model named default")
        fields = {name: value for name, value in given.items() if value is not None}
        body = {"model": model, "messages": list(messages), **fields, **({"stream": True} if stream else {})}
        call = self._provider.call(self._http, CHAT_PATH, body, options)
        return call.replace(blocking=self._blocking, operation=self._operation or CURRENT.get())

    async def _start(self, call: Call) -> tuple[Reply, Journal]:
        reply, journal = await self._chain.start(call)
        if reply.failure:
            raise error_for(reply.failure, journal.record)
        return reply, journal

    async def _chat(self, messages: ChatMessages, given: dict[str, Any]) -> ChatResponse:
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
            record.cost,
        )
        return remember(response, journal)


class Client(_Client):
    _blocking = True

    def chat(self, messages: ChatMessages, **kwargs: Any) -> ChatResponse:
        """`model` is a logical name or a real one. Other arguments go into the request as they are."""
        return drive(self._chat(messages, kwargs))

    def stream_chat(self, messages: ChatMessages, **kwargs: Any) -> ChatStream:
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

    async def chat(self, messages: ChatMessages, **kwargs: Any) -> ChatResponse:
        return await self._chat(messages, kwargs)

    def stream_chat(self, messages: ChatMessages, **kwargs: Any) -> AsyncChatStream:
        return AsyncChatStream(partial(self._start, self._call(messages, kwargs, stream=True)), self._response)

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
