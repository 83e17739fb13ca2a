"""Where a call of `tryspan.Client` goes. It starts as a chat completion, and is translated for any other API."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..core.call import Call
from ..core.errors import Skipped
from ..core.values import Json
from ..middlewares.fallbacks import Fallback
from ..middlewares.fallbacks.fallback import require_no_lost_middleware
from ..providers.neutral.api import Api
from ..providers.neutral.router import TranslatingRouter, translate
from .provider import CHAT_PATH, Provider


class ClientRouter(TranslatingRouter):
    def __init__(self, provider: Provider, http: Any) -> None:
        self._provider, self._http = provider, http

    def accept(self, fallback: Fallback, kind: type, options: Mapping[str, Any]) -> Provider:
        """The fallback's provider. Raises, with the reason, if it could never work for a client of this `kind`."""
        given, provider = fallback.client, self._provider_of(fallback)
        if not isinstance(provider, Provider):
            raise TypeError(f"a fallback of a Client must be a tryspan.Client too, not {type(given).__name__}")
        if hasattr(given, "_blocking") and given._blocking != kind._blocking:  # type: ignore[attr-defined]
            raise TypeError(f"a fallback must be a {kind.__name__} too")
        if fallback.api:
            raise TypeError("for a Client, give api= to the fallback's own Client")
        require_no_lost_middleware(getattr(given, "_options", {}), options)
        return provider

    def first(self, call: Call) -> Call:
        if self._provider.speaks_chat:
            return super().first(call)
        fresh = self._translated(call, self._provider, self._http, call.model or "", call.request.native.source, dict)
        request = fresh.request.replace(headers=call.request.headers)
        return call.replace(request=request, dialect=fresh.dialect, for_caller=fresh.for_caller)

    def api_of(self, call: Call, fallback: Fallback) -> tuple[Api | None, str]:
        provider = self._provider_of(fallback)
        return None if provider.speaks_chat else provider.api, provider.vendor

    def check(self, call: Call, fallback: Fallback, *, thoroughly: bool = False) -> None:
        if call.request.native.source.get("extra_body") and self._provider_of(fallback).api is not self._provider.api:
            raise Skipped("no translation for extra_body")
        super().check(call, fallback, thoroughly=thoroughly)

    async def move(self, call: Call, fallback: Fallback) -> Call:
        provider, options = self._provider_of(fallback), call.request.native.source
        http, model = getattr(fallback.client, "_http", self._http), self._model_for(call, fallback)
        if provider is not self._provider:  # headers and queries may hold secrets of the first provider
            options = {name: options[name] for name in ("timeout", "extra_body") if name in options}
        if provider.speaks_chat:
            body = {**(super().first(call).request.body or {}), "model": model}
            fresh = provider.call(http, CHAT_PATH, fallback.edited(body), options)
        else:
            fresh = self._translated(call, provider, http, model, options, fallback.edited)
        return fresh.replace(target=fresh.target.replace(keys=fallback.pool or fresh.target.keys))

    def _translated(
        self,
        call: Call,
        provider: Provider,
        http: Any,
        model: str,
        options: Mapping[str, Any],
        edit: Callable[[Json], Json],
    ) -> Call:
        translation = translate(call, provider.api, provider.vendor, model)
        body = edit(_merged(translation.body, options.get("extra_body") or {}))
        return translation.sent_as(provider.call(http, translation.path, body, options))

    def _provider_of(self, fallback: Fallback) -> Provider:
        return getattr(fallback.client, "_provider", None) or fallback.client or self._provider

    def _model_for(self, call: Call, fallback: Fallback) -> str:
        """The same logical name if the fallback has it, else its default, else the same real model."""
        models, own = self._provider_of(fallback).models, getattr(fallback.client, "_model", None)
        asked = call.request.native.source["model"]
        if call.model != self._provider.models.get(asked, asked):  # a middleware has changed it
            asked = next((name for name, real in self._provider.models.items() if real == call.model), call.model)
        name = fallback.model or (asked if asked in models else own or models.get("default"))
        return models.get(name, name) if name else call.model or ""


def _merged(body: Json, extra: Mapping[str, Any]) -> Json:
    """Also inside an object, which may hold a limit or a schema that the translation has put there."""
    both = {
        name: _merged(body[name], extra[name]) for name in extra if type(body.get(name)) is type(extra[name]) is dict
    }
    return {**body, **extra, **both}
