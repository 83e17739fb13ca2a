"""What the OpenAI and Anthropic SDKs share, being made by one generator.

Private names used: the client's `_client`, and the fields of the options that `request` takes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from threading import Event
from typing import Any

from ..core.call import Call
from ..core.chain import Chain
from ..core.credentials import without_keys
from ..core.errors import Error, mix
from ..core.operations import Operation
from ..core.values import Category
from ..http.proxy import Exchange, Guard, HttpProxy, guard_of, unproxied
from ..http.transport import httpx_of
from .fast.stainless import CLIENT_HOOKS, RESOURCE_HOOKS
from .fast.streams import quicken_stream
from .seam import Patch, Seam, around, hooked, inherited, members_for, patch, patches_of

_RAW_HEADER = "X-Stainless-Raw-Response"


class StainlessSeam(Seam):
    clients: tuple[Any, Any]
    """The async class and the sync one."""

    def check(self, client: Any) -> None:
        if not any(kind.__name__ == "BaseClient" or kind in self.clients for kind in type(client).__mro__):
            raise TypeError(f"wrap takes the client itself, not its {type(client).__name__}")
        self.require(client, "copy", "request", "max_retries", "base_url", "_client")
        self.require(client._client, "send", "build_request")

    def guarded(self, client: Any, guard: Guard) -> Any:
        return self.attach(hooked(self.copy(client), _hooks), guard)

    def new_client(self, http_client: Callable[[Any, bool], Any], blocking: bool, **options: Any) -> Any:
        httpx = httpx_of(import_module(self.package).DefaultHttpxClient)
        return self.clients[blocking](http_client=http_client(httpx, blocking), **options)

    def copy(self, client: Any) -> Any:
        return client.copy()

    def attach(self, client: Any, guard: Guard) -> Any:
        self.check(client)
        client._client = HttpProxy(client._client, guard)
        return client

    def guard_of(self, client: Any) -> Guard | None:
        return guard_of(getattr(client, "_client", None))

    def kind_of(self, client: Any) -> str:
        return "async" if hasattr(client, "__aenter__") else "sync"

    def resend(self, client: Any, call: Call, model: str | None) -> Any:
        native, now = call.request.native, call.request.body or {}
        first, cast_to, options, rest = native.source
        # The arguments, since a cloud client rewrites them on the wire; then what the middlewares changed.
        body = {**options.json_data, **(options.extra_json or {})}
        body = {name: value for name, value in body.items() if name in now or name not in native.body}
        body = {name: value for name, value in body.items() if type(value).__name__ not in ("Omit", "NotGiven")}
        body |= {name: value for name, value in now.items() if name not in native.body or native.body[name] != value}
        headers = options.headers if client is None else without_keys(options.headers or {})
        options = copy.copy(options)
        vars(options).update(json_data={**body, "model": model}, extra_json=None, headers=headers)
        return (client or first).request(cast_to, options, **rest)

    def patches(self, chain: Chain, retired: Event) -> Iterator[Patch]:
        def adopt(client: Any) -> bool:
            guard = guard_of(getattr(client, "_client", None))
            # From here, `with_options(max_retries=0)` cannot be told from a client that was made that way.
            once = client.max_retries == 0
            if guard is None or guard.chain is not chain or guard.once != once:
                self.attach(client, Guard(self, chain, self.describe(client)[0], once=once, retired=retired))
            return True

        for kind in self.clients:
            yield patch(kind, "request", _request_hook(kind), retired, adopt)
        yield from patches_of(self.clients, CLIENT_HOOKS, retired)

    def resource_patches(self, module: Any, retired: Event) -> Iterator[Patch]:
        kinds = [
            kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == module.__name__
        ]
        return patches_of(kinds, RESOURCE_HOOKS, retired)

    def error(self, error: Error, httpx: Any, request: Any) -> Error:
        sdk, failure = import_module(self.package), error.failure
        if failure.detail is not None:
            nearest = self.provider_error(error, httpx, request)
        elif failure.category is Category.TIMEOUT:
            nearest = sdk.APITimeoutError(request=request)
        elif failure.category in (Category.CONNECTION, Category.STREAM_INTERRUPTED) or not failure.sent:
            nearest = sdk.APIConnectionError(request=request)
        else:
            nearest = sdk.APIError(str(error), request, body=None)
        nearest.message = str(error)
        return mix(error, nearest)

    def provider_error(self, error: Error, httpx: Any, request: Any) -> Any:
        """What the SDK raises for an error event in a stream."""
        raise NotImplementedError


def _hooks(base: Any) -> Mapping[str, Any]:
    copying = around(base, "copy", _copy)
    return {
        "request": around(base, "request", _request_hook(base)),
        "copy": copying,
        "with_options": copying,
        "__tryspan_bind__": _bind,
        **client_members(base),
    }


def _request_hook(base: Any) -> Any:
    return _request_async if hasattr(base, "__aenter__") else _request


def _request(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    exchange, arguments = _prepare(client, *args, **kwargs)
    with exchange:
        return exchange.remember(original(**arguments))


async def _request_async(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    exchange, arguments = _prepare(client, *args, **kwargs)
    with exchange:
        return exchange.remember(await original(**arguments))


def _prepare(client: Any, cast_to: Any, options: Any, **rest: Any) -> tuple[Exchange, dict[str, Any]]:
    """Switch the SDK's retries off for this request, and note how many it would have made."""
    asked = options.max_retries if isinstance(options.max_retries, int) else None
    streams = bool(rest.get("stream") or (options.headers and options.headers.get(_RAW_HEADER) == "stream"))
    exchange = Exchange(stream=streams, attempts=(client.max_retries if asked is None else asked) + 1, once=asked == 0)
    exchange.source = client, cast_to, options, rest
    options, parse = options.__copy__(), options.post_parser
    fields = vars(options)
    fields["max_retries"] = 0
    if options.method.lower() == "post":
        fields["post_parser"] = lambda result: _parsed(
            client, exchange, parse, result
        )  # a partial would be deep-copied
    return exchange, {"cast_to": cast_to, "options": options, **rest}


def _parsed(client: Any, exchange: Exchange, parse: Any, result: Any) -> Any:
    """Runs on each result that the SDK makes of a response, also from `parse()` of a raw one."""
    if callable(parse):
        result = parse(result)
    elif source := exchange.stream_read and exchange.stream_read():
        quicken_stream(result, client, source)
    return exchange.remember(result)


def _copy(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    guard = guard_of(client._client)
    kwargs = {**kwargs, "http_client": unproxied(kwargs.get("http_client") or client._client)}
    copied = hooked(original(*args, **kwargs), _hooks)
    if guard is None:
        return copied
    if isinstance(retries := kwargs.get("max_retries"), int):
        guard = guard.replace(once=retries == 0)
    seam: Any = guard.seam
    return seam.attach(copied, guard)


def _bind(client: Any, operation: Operation) -> Any:
    guard: Any = guard_of(client._client)
    return guard.seam.guarded(client, guard.replace(operation=operation))


def _resource_members(base: type) -> Mapping[str, Any]:
    return members_for(base, RESOURCE_HOOKS)


class _OnFirstUse:
    """Hooks a resource when the client makes it, since importing resources is slow. The client then keeps it."""

    def __init__(self, base: type, name: str, part: str | None) -> None:
        self._base, self._name, self._part = base, name, part

    def __get__(self, client: Any, _owner: type | None = None) -> Any:
        found = inherited(self._base, self._name, client)
        resource = getattr(found, self._part, None) if self._part else found
        if type(resource).__module__.startswith("openai."):  # and not a mock
            hooked(resource, _resource_members)
        return found


def client_members(base: type) -> Mapping[str, Any]:
    """What the subclass of a wrapped client adds."""
    parts = {"chat": "completions", "responses": None}
    resources = {name: _OnFirstUse(base, name, part) for name, part in parts.items() if hasattr(base, name)}
    return {**members_for(base, CLIENT_HOOKS), **resources}
