"""Where a call of `tryspan.Client` goes. It starts as a chat completion, and is translated for any other API."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..core.call import Call
from ..core.errors import Skipped
from ..core.json_values import as_dict
from ..core.prompt import Prompt
from ..core.request import Target
from ..core.values import Json
from ..middlewares.fallbacks import Fallback, Router
from ..middlewares.fallbacks.fallback import require_no_lost_middleware
from ..providers.neutral.api import Api
from ..providers.neutral.router import TranslatingRouter, translate, without_translated
from ..providers.routes import DIALECTS
from .provider import CHAT_PATH, Provider

EXTRA_BODY = "extra_body"
"""The field under which a call for a native provider has that argument, so that a middleware sees all of it."""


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

    def api_of(self, call: Call, fallback: Fallback) -> tuple[Api | None, Target]:
        provider = self._provider_of(fallback)
        return None if provider.speaks_chat else provider.api, provider.target

    def check(self, call: Call, fallback: Fallback, *, thoroughly: bool = False) -> None:
        provider, (plain, extra) = self._provider_of(fallback), _apart(call)
        if provider.api is not self._provider.api:
            self._hints_in(extra)
            if provider.target.provider != self._provider.target.provider and not self._model_for(call, fallback):
                raise Skipped(f"{provider.name} has no model of that name, and no default")
        elif extra:  # only the request as it is sent shows what it names and what it may do
            native = self.first(call)
            if not native.repeatable:
                raise Skipped("the request may act outside its answer")
            Router.check(self, native, fallback)
        super().check(plain, fallback, thoroughly=thoroughly)

    async def move(self, call: Call, fallback: Fallback) -> Call:
        provider, options = self._provider_of(fallback), call.request.native.source
        http, model = getattr(fallback.client, "_http", self._http), self._model_for(call, fallback) or call.model or ""
        if provider is not self._provider:  # headers and queries may hold secrets of the first provider
            options = {"timeout": options["timeout"]} if "timeout" in options else {}
        hints: Json = {}
        if provider.api is not self._provider.api:
            call, extra = _apart(call)
            hints = self._hints_in(extra)
        if provider.speaks_chat:
            body = {**(super().first(call).request.body or {}), "model": model}
            fresh = provider.call(http, CHAT_PATH, fallback.edited(body), options)
        else:
            fresh = self._translated(call, provider, http, model, options, fallback.edited)
        request = fresh.request.replace(dropped=tuple(sorted({*fresh.request.dropped, *hints})))
        return fresh.replace(request=request, target=fresh.target.replace(keys=fallback.pool or fresh.target.keys))

    def _hints_in(self, extra: Json) -> Json:
        """Another API goes without `extra_body`, so this raises `Skipped` if that holds more than hints."""
        prompt = DIALECTS[self._provider.api.name].prompt(extra) if extra else Prompt()
        if prompt != Prompt(hints=prompt.hints):
            raise Skipped("no translation for extra_body")
        return prompt.hints

    def _translated(
        self,
        call: Call,
        provider: Provider,
        http: Any,
        model: str,
        options: Mapping[str, Any],
        edit: Callable[[Json], Json],
    ) -> Call:
        plain, extra = _apart(call)
        translation = translate(plain, provider.api, provider.target, model)
        fresh = translation.sent_as(
            provider.call(http, translation.path, edit(_merged(translation.body, extra)), options)
        )
        return without_translated(fresh) if extra else fresh

    def _provider_of(self, fallback: Fallback) -> Provider:
        return getattr(fallback.client, "_provider", None) or fallback.client or self._provider

    def _model_for(self, call: Call, fallback: Fallback) -> str | None:
        """The same logical name if the fallback has it, or else its default."""
        models, own = self._provider_of(fallback).models, getattr(fallback.client, "_model", None)
        asked = call.request.native.source["model"]
        if call.model != self._provider.models.get(asked, asked):  # a middleware has changed it
            asked = next((name for name, real in self._provider.models.items() if real == call.model), call.model)
        name = fallback.model or (asked if asked in models else own or models.get("default"))
        return models.get(name, name) if name else None


def _apart(call: Call) -> tuple[Call, Json]:
    """The chat completion, and what is in the provider's own terms."""
    body = dict(call.request.body or {})
    extra = as_dict(body.pop(EXTRA_BODY, None))
    return call.replace(request=call.request.replace(body=body)), extra


def _merged(ours: Any, extra: Any) -> Any:
    """Objects and lists are joined, since the translation may have put a limit, a schema or tools there."""
    if type(ours) is type(extra) is dict:
        return {**ours, **{name: _merged(ours.get(name), value) for name, value in extra.items()}}
    return ours + extra if type(ours) is type(extra) is list else extra
