"""The google-genai SDK. It cannot copy a client, so this needs the private names in `_CLIENT` and `_API_CLIENT`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from google import genai
from google.genai import errors, models, types

from ...core.call import Call
from ...core.chain import Chain
from ...core.errors import Error, mix
from ...core.json_values import as_index, dig
from ...core.operations import Operation
from ...core.values import Category, Json
from ...http.exchange import EXCHANGE, Exchange
from ...http.proxy import HttpProxy, Wiring, wiring_of
from ..copies import patches_on, warn_of_lost
from ..fast.streams import use_fast_segments
from ..patching import Hook, Patch, is_hooked, members_for, patch, subclassed
from ..seam import Seam
from .fast import use_fast_helpers
from .model_hooks import hooks_of_models, model_members
from .requests import GENERATE_CONTENT, model_path

_CLIENT = ("_api_client", "_get_api_client")
_API_CLIENT = (
    "_http_options",
    "_httpx_client",
    "_async_httpx_client",
    "_async_httpx_client_args",
    "_request",
    "_request_once",
    "_async_request",
    "_async_request_once",
    "_use_aiohttp",
    "_use_google_auth_sync",
)
_SDK_ATTEMPTS = 5  # what retry options with no number mean to the SDK
_USUAL_ATTEMPTS = 3


class GeminiSeam(Seam):
    package = "google.genai"
    apis = (GENERATE_CONTENT,)
    resources = ("google.genai._gaos.google_genai",)
    other_senders = ("google.genai._gaos.basesdk",)  # a generated SDK inside this one, for `interactions` and the like

    def check(self, client: Any) -> None:
        if not isinstance(client, genai.Client):
            raise TypeError(f"wrap takes genai.Client() itself, and then serves its .aio; not {type(client).__name__}")
        self.require(client, *_CLIENT)
        self._check_api(client._api_client)

    def _check_api(self, api: Any) -> None:
        self.require(api, *_API_CLIENT)
        options = api._http_options
        aiohttp_only = (options.async_client_args or {}).keys() - api._async_httpx_client_args.keys()
        if api._use_google_auth_sync() or api._async_httpx_client is None:
            reason = "Vertex AI's mTLS goes around the HTTP client"
        elif getattr(options, "aiohttp_client", None) or (aiohttp_only and not options.httpx_async_client):
            reason = (
                "its async requests are set up for aiohttp; use HttpOptions(httpx_async_client=) for those settings"
            )
        elif hasattr(api, "replay_session"):
            reason = "it replays recorded requests"
        else:
            return
        raise TypeError(f"tryspan cannot guard this client: {reason}")

    def describe(self, client: Any) -> tuple[str, str, str | None]:
        api = client._api_client
        return _provider(api), api._http_options.base_url, api.api_key

    def wrapped(self, client: Any, wiring: Wiring) -> Any:
        given = client._api_client
        warn_of_lost(patches_on(client, given))
        api = subclassed(copy.copy(given), _api_hooks)
        if not is_hooked(given):
            api._tryspan_attempts = _attempts(given._http_options) or _USUAL_ATTEMPTS
            # `interactions` has a retry loop of its own, which reads this.
            once = types.HttpRetryOptions(attempts=1)
            api._http_options = given._http_options.model_copy(update={"retry_options": once})
        _attach(api, wiring.replace(max_attempts=api._tryspan_attempts))
        made = subclassed(object.__new__(type(client)), _client_hooks)
        vars(made).update(vars(client), _get_api_client=lambda **_: api)
        genai.Client.__init__(made)
        del made._get_api_client
        made._tryspan_owner = getattr(client, "_tryspan_owner", client)  # collecting it would close the connections
        subclassed(made.aio, _client_hooks)
        subclassed(made.models, model_members)
        subclassed(made.aio.models, model_members)
        return made

    def wiring_of(self, client: Any) -> Wiring | None:
        self.check(client)
        return wiring_of(client._api_client._httpx_client)

    def kind_of(self, client: Any) -> str:
        return f"a client of {_provider(client._api_client)}"  # the two backends spell some fields differently

    def resend(self, client: Any, call: Call, model: str, edit: Callable[[Json], Json]) -> Any:
        first, http_request, http_options = call.request.native.source
        api, http_options = (first, http_options) if client is None else (client._api_client, None)
        path = f"{model_path(model, _provider(api))}:{http_request.url.rpartition(':')[2]}"
        return _post(api, call, path, edit(dict(call.request.body or {})), http_options)

    def post(self, client: Any, call: Call, path: str, body: Json) -> Any:
        return _post(client._api_client, call, path.removeprefix("/"), body, None)

    def patches(self, chain: Chain, retired: Event) -> Iterator[Patch]:
        adopt = partial(self._adopt, chain, retired)

        def is_adopted(api: Any) -> bool:
            return wiring_of(getattr(api, "_httpx_client", None)) is not None

        for name, hook in _API_HOOKS.items():
            yield patch(genai.client.BaseApiClient, name, hook, retired, is_adopted if hook is _never else adopt)  # type: ignore[attr-defined]
        for kind in (models.Models, models.AsyncModels):
            for name, hook in hooks_of_models(kind).items():
                yield patch(kind, name, hook, retired, bool)

    def resource_patches(self, module: Any, chain: Chain, retired: Event) -> Iterator[Patch]:
        """`interactions` keeps the HTTP client that it finds when it is made, so the client is adopted before that."""
        for name in vars(module).keys() & {"build_google_genai_client", "build_google_genai_async_client"}:
            yield patch(module, name, _unchanged, retired, partial(self._adopt, chain, retired))

    def _adopt(self, chain: Chain, retired: Event, api: Any) -> bool:
        wiring = wiring_of(getattr(api, "_httpx_client", None))
        if wiring is None or wiring.chain is not chain:
            self._check_api(api)
            # One attempt for `interactions`, whose own loop stays on here. The other methods say how many.
            _attach(api, Wiring(self, chain, _provider(api), max_attempts=1, retired=retired))
        return True

    def new_client(self, http_client: Callable[[Any, bool], Any], blocking: bool, **options: Any) -> Any:
        given = types.HttpOptions.model_validate(options.pop("http_options", {}))
        httpx = sdk_httpx()
        clients = {"httpx_client": http_client(httpx, True), "httpx_async_client": http_client(httpx, False)}
        return genai.Client(http_options=given.model_copy(update=clients), **{"vertexai": False, **options})

    def senders(self, module: Any) -> Iterator[tuple[type, str]]:
        if module is genai:
            return ((module.client.BaseApiClient, name) for name in ("_request_once", "_async_request_once"))
        name = "_build_request_with_client"
        return ((kind, name) for kind in vars(module).values() if isinstance(kind, type) and name in vars(kind))

    def http_clients_of(self, client: Any) -> list[Any]:
        return [client._api_client._httpx_client, client._api_client._async_httpx_client]

    def sender_of(self, client: Any) -> tuple[Any, str]:
        if settings := getattr(client, "sdk_configuration", None):
            http = getattr(settings, "async_client", None) or settings.client
            return http, f"genai.Client for {urlsplit(settings.server_url).hostname}"
        api = getattr(client, "_api_client", client)
        return api._httpx_client, f"genai.Client for {urlsplit(api._http_options.base_url).hostname}"

    def error(self, error: Error, httpx: Any, request: Any) -> Error:
        failure = error.failure
        code = as_index(dig(failure.detail, "error.code"))
        kind = errors.ServerError if code >= 500 else errors.ClientError if code >= 400 else errors.APIError
        nearest: list[Exception] = [kind(code, failure.detail if code else {"message": str(error)})]
        # The bare SDK lets httpx's errors through, so code around it catches those.
        if not code and failure.category is Category.TIMEOUT:
            nearest.append(httpx.ReadTimeout(str(error), request=request))
        elif not code and (
            failure.category in (Category.CONNECTION, Category.STREAM_INTERRUPTED) or failure.could_not_send
        ):
            nearest.append((httpx.ReadError if failure.sent else httpx.ConnectError)(str(error), request=request))
        return mix(error, *nearest)


SEAM = GeminiSeam()
use_fast_helpers()


def sdk_httpx() -> Any:
    return vars(errors).get("httpx2") or vars(errors)["httpx"]


def _provider(api: Any) -> str:
    return "gcp.vertex_ai" if api.vertexai else "gcp.gemini"


def _post(api: Any, call: Call, path: str, body: Json, http_options: Any) -> Any:
    return (api.request if call.blocking else api.async_request)("post", path, body, http_options)


def _attach(api: Any, wiring: Wiring) -> None:
    api._httpx_client = HttpProxy(api._httpx_client, wiring)
    api._async_httpx_client = HttpProxy(api._async_httpx_client, wiring)


def _attempts(http_options: Any) -> int | None:
    retry = types.HttpOptions.model_validate(http_options).retry_options if http_options else None
    return None if retry is None else max(_SDK_ATTEMPTS if retry.attempts is None else retry.attempts, 1)


@contextmanager
def _exchange(
    api: Any, http_request: Any, http_options: Any = None, stream: bool = False
) -> Iterator[tuple[Exchange, tuple[Any, bool]]]:
    """Also gives the arguments for the SDK's method that sends once, with no retry loop around it."""
    asked, outer = _attempts(http_options), EXCHANGE.get()
    attempts = asked or getattr(api, "_tryspan_attempts", None) or _attempts(api._http_options) or _USUAL_ATTEMPTS
    with Exchange(attempts=attempts, once=asked == 1) as exchange:
        exchange.source, exchange.operation = (api, http_request, http_options), outer.operation if outer else None
        try:
            yield exchange, (http_request, stream)
        finally:
            if outer:
                goes_on = dig(http_request.data, "continuationToken")
                outer.earlier = (*outer.earlier, outer.journal) if goes_on and outer.journal else ()
                outer.journal = exchange.journal


def _request(_original: Any, api: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _exchange(api, *args, **kwargs) as (exchange, arguments):
        return _with_fast_segments(api._request_once(*arguments), exchange, blocking=True)


async def _request_async(_original: Any, api: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _exchange(api, *args, **kwargs) as (exchange, arguments):
        return _with_fast_segments(await api._async_request_once(*arguments), exchange, blocking=False)


def _with_fast_segments(reply: Any, exchange: Exchange, blocking: bool) -> Any:
    if source := exchange.stream_read and exchange.stream_read():
        use_fast_segments(reply, source, blocking)
    return reply


def _unchanged(original: Any, _api: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return original(*args, **kwargs)


def _never(*_: Any) -> bool:
    return False


_API_HOOKS: Mapping[str, Hook] = {"_request": _request, "_async_request": _request_async, "_use_aiohttp": _never}


def _api_hooks(base: type) -> Mapping[str, Any]:
    return {"__del__": _never, **members_for(base, _API_HOOKS)}


def _client_hooks(base: type) -> Mapping[str, Any]:
    def bind(client: Any, operation: Operation) -> Any:
        wiring: Any = wiring_of(client._api_client._httpx_client)
        return SEAM.wrapped(client, wiring.replace(operation=operation))

    return {"__del__": _never, **({"__tryspan_bind__": bind} if issubclass(base, genai.Client) else {})}
