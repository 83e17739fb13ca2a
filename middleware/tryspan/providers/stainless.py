"""What the OpenAI and Anthropic SDKs share, being made by one generator.

Private names used: the client's `_client`, `_custom_headers` and `_build_request`, those of sdk_loop.py, and
the fields of the options that `request` takes.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from threading import Event
from typing import Any

import wrapt

from ..core.call import Call
from ..core.chain import Chain
from ..core.credentials import for_another_host, without_keys
from ..core.errors import Error, mix
from ..core.operations import Operation
from ..core.values import Category, Json
from ..http.exchange import Exchange
from ..http.proxy import HttpProxy, Wiring, unproxied, wiring_of
from ..http.transport import RETRY_COUNT, httpx_of
from . import sdk_loop
from .copies import duplicate, patches_on, warn_of_lost
from .fast.encoding import use_fast_encoder
from .fast.options import use_fast_options
from .fast.stainless import CLIENT_HOOKS
from .fast.streams import use_fast_stream
from .patching import Hook, Patch, hooked, members_for, patch, patches_of
from .seam import Seam

_RAW_HEADER = "X-Stainless-Raw-Response"


class StainlessSeam(Seam):
    clients: tuple[Any, Any]
    """The async class and the sync one."""
    version = ""
    """The start of a path, where the base URL does not have it."""
    translates_calls = True

    def __init__(self) -> None:
        for use_shortcut in (use_fast_encoder, use_fast_options):
            wrapt.register_post_import_hook(use_shortcut, f"{self.package}._base_client")

    def check(self, client: Any) -> None:
        if not any(kind.__name__ == "BaseClient" or kind in self.clients for kind in type(client).__mro__):
            raise TypeError(f"wrap takes the client itself, not its {type(client).__name__}")
        self.require(
            client, "copy", "request", "max_retries", "base_url", "_client", "_custom_headers", *sdk_loop.NAMES
        )
        self.require(client._client, "send", "build_request")

    def wrapped(self, client: Any, wiring: Wiring) -> Any:
        made, patched = self.copy(client), patches_on(client, client)
        warn_of_lost(patched and patched - patches_on(made, made))
        return self.attach(hooked(made, self.members), wiring)

    def new_client(self, http_client: Callable[[Any, bool], Any], blocking: bool, **options: Any) -> Any:
        httpx = httpx_of(import_module(self.package).DefaultHttpxClient)
        return self.clients[blocking](http_client=http_client(httpx, blocking), **options)

    def copy(self, client: Any) -> Any:
        return duplicate(client)

    def hooks(self, kind: type) -> Mapping[str, Hook]:
        """What a wrapped client needs, be it by `wrap` or by `instrument`."""
        return {"request": _request_async if hasattr(kind, "__aenter__") else _request, **sdk_loop.HOOKS}

    def members(self, kind: type) -> Mapping[str, Any]:
        """The methods that a wrapped client has of its own."""
        hooks = {**self.hooks(kind), **CLIENT_HOOKS, "copy": _copy, "with_options": _copy}
        return {**members_for(kind, hooks), "__tryspan_bind__": _bind, "__reduce_ex__": _reduce}

    def prepare(self, client: Any, exchange: Exchange, options: Any) -> None:
        """What is particular to this SDK about a request. `options` is a copy."""

    def unobserved(self, client: Any) -> Any:
        """`client`, for making a request that is only a part of another call."""
        return client

    def attach(self, client: Any, wiring: Wiring) -> Any:
        self.check(client)
        client._client = HttpProxy(client._client, wiring)
        return client

    def wiring_of(self, client: Any) -> Wiring | None:
        return wiring_of(getattr(client, "_client", None))

    def kind_of(self, client: Any) -> str:
        return "async" if hasattr(client, "__aenter__") else "sync"

    def resend(self, client: Any, call: Call, model: str, edit: Callable[[Json], Json]) -> Any:
        native, now = call.request.native, call.request.body or {}
        first, cast_to, options, rest = native.source
        # The arguments, since a cloud client rewrites them on the wire; then what the middlewares changed.
        body = {**options.json_data, **(options.extra_json or {})}
        body = {name: value for name, value in _given(body).items() if name in now or name not in native.body}
        body |= {name: value for name, value in now.items() if name not in native.body or native.body[name] != value}
        headers, params = _passed_on(call, client, for_another_host)
        options = copy.copy(options)
        vars(options).update(json_data=edit({**body, "model": model}), extra_json=None, headers=headers, params=params)
        return self.unobserved(client or first).request(cast_to, options, **rest)

    def post(self, client: Any, call: Call, path: str, body: Json) -> Any:
        sender = self.unobserved(client or call.request.native.source[0])
        headers, params = _passed_on(call, client, lambda _: {})  # those of another API mean nothing to another host
        headers.pop(_RAW_HEADER, None)
        options = {"headers": _given(headers), "params": _given(params)}
        return sender.post(self.version + path, body=body, cast_to=object, stream=call.stream, options=options)

    def has_own_timeout(self, call: Call) -> bool:
        return type(call.request.native.source[2].timeout).__name__ != "NotGiven"

    def patches(self, chain: Chain, retired: Event) -> Iterator[Patch]:
        def adopt(client: Any) -> bool:
            if self.kind_of(client) == "async":
                _require_asyncio()
            wiring = wiring_of(getattr(client, "_client", None))
            # From here, `with_options(max_retries=0)` cannot be told from a client that was made that way.
            once = client.max_retries == 0
            if wiring is None or wiring.chain is not chain or wiring.once != once:
                self.attach(client, Wiring(self, chain, self.describe(client)[0], once=once, retired=retired))
            return True

        def is_adopted(client: Any) -> bool:
            return self.wiring_of(client) is not None

        # Also the base classes, which the cloud clients share. A request enters by the first `request` that it meets.
        owners = {
            (owner, name): hook
            for kind in self.clients
            for name, hook in self.hooks(kind).items()
            for owner in kind.__mro__
            if name in vars(owner)
        }
        for (owner, name), hook in owners.items():
            yield patch(owner, name, hook, retired, adopt if name == "request" else is_adopted)
        yield from patches_of(self.clients, CLIENT_HOOKS, retired)

    def senders(self, module: Any) -> Iterator[tuple[type, str]]:
        owners = (kind for client in self.clients for kind in client.__mro__ if "_build_request" in vars(kind))
        return ((kind, "_build_request") for kind in set(owners))

    def sender_of(self, client: Any) -> tuple[Any, str]:
        return client._client, f"{self.package}.{type(client).__name__} for {client.base_url.host}"

    def error(self, error: Error, httpx: Any, request: Any) -> Error:
        sdk, failure = import_module(self.package), error.failure
        is_the_networks = isinstance(error.__cause__, httpx.RequestError) or failure.could_not_send
        if failure.detail is not None:
            nearest = self.provider_error(error, httpx, request)
        elif failure.category is Category.TIMEOUT:
            nearest = sdk.APITimeoutError(request=request)
        elif failure.category in (Category.CONNECTION, Category.STREAM_INTERRUPTED) or is_the_networks:
            nearest = sdk.APIConnectionError(request=request)
        else:
            nearest = sdk.APIError(str(error), request, body=None)
        nearest.message = str(error)
        return mix(error, nearest)

    def provider_error(self, error: Error, httpx: Any, request: Any) -> Any:
        """What the SDK raises for an error event in a stream."""
        raise NotImplementedError


def _given(fields: Json) -> Json:
    """Without the marks for what is left out, which each SDK has of its own."""
    return {name: value for name, value in fields.items() if type(value).__name__ not in ("Omit", "NotGiven")}


def _passed_on(call: Call, client: Any, to_another_host: Callable[[Json], Json]) -> tuple[Json, Json]:
    """Those of the call's own headers and query that go with it to `client`. None is the client that made it."""
    first, _, options, _ = call.request.native.source
    headers, params = dict(options.headers or {}), dict(options.params or {})
    if client is None:
        return headers, params
    here, there = first.base_url, client.base_url
    same_origin = (here.scheme, here.netloc) == (there.scheme, there.netloc)
    keep = partial(without_keys, same_origin=True) if same_origin else to_another_host
    return keep(headers), keep(params)


def _require_asyncio() -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise TypeError("tryspan cannot guard an async client outside asyncio") from None


def _request(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    exchange, args, kwargs = _prepare(client, *args, **kwargs)
    if exchange is None:
        return original(*args, **kwargs)
    with exchange:
        return _finished(exchange, original(*args, **kwargs))


async def _request_async(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    exchange, args, kwargs = _prepare(client, *args, **kwargs)
    if exchange is None:
        return await original(*args, **kwargs)
    with exchange:
        return _finished(exchange, await original(*args, **kwargs))


def _prepare(client: Any, cast_to: Any, options: Any, **rest: Any) -> tuple[Exchange | None, Any, dict[str, Any]]:
    """The arguments stay positional, which is how other tools' patches read them."""
    wiring, outer = wiring_of(client._client), sdk_loop.exchange_of(client)
    if wiring is None or (outer and outer.options is options):  # the latter: under another tool's patch, and then ours
        return None, (cast_to, options), rest
    if wiring.pooled_as and wiring.pooled_as[0] != getattr(client, "api_key", None):
        raise ValueError(
            "api_key was set on a client that has a pool of keys, and would go around the pool. To change the pool, "
            "use tryspan.with_options(client, keys=...); to leave it, use client.with_options(api_key=...)"
        )
    exchange = exchange_for(client, cast_to, options, rest)
    options, parse = options.__copy__(), options.post_parser
    exchange.options = options
    seam: Any = wiring.seam
    seam.prepare(client, exchange, options)
    if options.method.lower() == "post":  # a partial would be deep-copied
        vars(options)["post_parser"] = lambda result: _parsed(client, exchange, parse, result)
    return exchange, (cast_to, options), rest


def exchange_for(client: Any, cast_to: Any, options: Any, rest: dict[str, Any]) -> Exchange:
    asked, headers = options.max_retries if isinstance(options.max_retries, int) else None, options.headers or {}
    streams = bool(rest.get("stream") or headers.get(_RAW_HEADER) == "stream")
    retries = client.max_retries if asked is None else asked
    # What is not a number is for the SDK to refuse.
    exchange = Exchange(stream=streams, attempts=retries + 1 if isinstance(retries, int) else 1, once=asked == 0)
    exchange.source = client, cast_to, options, rest
    exchange.hooks = sdk_loop.OVERRIDES
    exchange.counts_retries = RETRY_COUNT not in map(str.lower, (*headers, *client._custom_headers))
    return exchange


def _finished(exchange: Exchange, result: Any) -> Any:
    if exchange.retries and {"http_response", "retries_taken"} <= getattr(result, "__dict__", {}).keys():
        result.retries_taken += exchange.retries
    return exchange.remember(result)


def _parsed(client: Any, exchange: Exchange, parse: Any, result: Any) -> Any:
    """Runs on each result that the SDK makes of a response, also from `parse()` of a raw one."""
    if callable(parse):
        result = parse(result)
    elif source := exchange.stream_read and not exchange.sdk_reads_stream and exchange.stream_read():
        use_fast_stream(result, client, source)
    return exchange.remember(result)


def _copy(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    wiring = wiring_of(client._client)
    kwargs = {**kwargs, "http_client": unproxied(kwargs.get("http_client") or client._client)}
    copied = original(*args, **kwargs)
    if wiring is None:
        return copied
    if isinstance(retries := kwargs.get("max_retries"), int):
        wiring = wiring.replace(once=retries == 0)
    if any(kwargs.get(name) for name in ("api_key", "auth_token", "base_url")):
        wiring = wiring.replace(pooled_as=None)
    seam: Any = wiring.seam
    return seam.attach(hooked(copied, seam.members), wiring)


def _reduce(client: Any, _protocol: int) -> Any:
    """Or `copy.copy` would give a client whose methods are bound to this one."""
    wiring: Any = wiring_of(client._client)
    return lambda: wiring.seam.wrapped(client, wiring), ()


def _bind(client: Any, operation: Operation) -> Any:
    wiring: Any = wiring_of(client._client)
    return wiring.seam.wrapped(client, wiring.replace(operation=operation))
