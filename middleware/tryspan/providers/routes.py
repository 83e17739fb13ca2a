"""From a request's URL to its provider, its dialect and the `Call` that describes it."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import SplitResult, unquote, urlsplit

from ..core.call import Call
from ..core.json_values import dumps
from ..core.options import check_type
from ..core.request import Target
from ..core.values import Json
from ..http.route import Route
from .anthropic import endpoints as anthropic
from .dialect import Dialect
from .endpoints import UNREAD, Endpoint, Host
from .gemini import endpoints as gemini
from .neutral.api import Api
from .openai import endpoints as openai

_TABLES = (openai, anthropic, gemini)
_HOSTS: list[Host] = [host for table in _TABLES for host in table.HOSTS]
PROVIDERS = sorted({host.provider for host in _HOSTS})
DIALECTS = {api.name: each.dialect for table in _TABLES for each in table.ENDPOINTS if (api := each.dialect.api)}
"""By the name of their API."""
APIS: list[Api] = [each.api for each in DIALECTS.values() if each.api]
_REGISTERED: list[Endpoint] = []
_IDEMPOTENT_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")


def register_dialect(path_pattern: str, dialect: Dialect) -> None:
    """Have every POST whose path matches the regular expression read by `dialect`, before the built-in ones.

    Groups named `model` and `stream` are for an API that has those in its path.
    """
    check_type("path_pattern", path_pattern, str, optional=False)
    check_type("dialect", dialect, Dialect, optional=False)
    if not dialect.operation:
        raise ValueError('dialect must name its operation, as in `operation = "chat"`')
    try:
        re.compile(path_pattern)
    except re.error as error:
        raise ValueError(f"path_pattern is not a regular expression: {error}") from None
    _REGISTERED.insert(0, Endpoint(path_pattern, dialect))
    route_of.cache_clear()


@lru_cache(maxsize=512)
def route_of(method: str, url: str, default_provider: str) -> Route:
    parts = urlsplit(url)
    target, is_idempotent = _target_of(parts, default_provider), method in _IDEMPOTENT_METHODS
    for each in _endpoints_for(default_provider):
        if each.method == method and (match := re.search(each.path, parts.path)) and re.search(each.query, parts.query):
            found, dialect = match.groupdict(), each.dialect
            model = unquote(found["model"]) if found.get("model") else None
            unread, safe_to_repeat = UNREAD if dialect.operation else dialect, is_idempotent or each.safe_to_repeat
            return Route(method, parts.path, target, dialect, unread, safe_to_repeat, model, bool(found.get("stream")))
    return Route(method, parts.path, target, UNREAD, UNREAD, is_idempotent)


def call_to(url: str, body: Json | None = None, *, method: str = "POST", provider: str = "openai") -> Call:
    """A `Call` for a `Chain` of your own, in the dialect that the URL's path implies."""
    route = route_of(method, url, provider)
    content = dumps(body)
    return route.call(route.body_of(content), content)


def _endpoints_for(provider: str) -> list[Endpoint]:
    """Any client may be pointed at any server, so every table serves. Where two have a path, the client's own wins."""
    tables = sorted(_TABLES, key=lambda table: all(host.provider != provider for host in table.HOSTS))
    return _REGISTERED + [each for table in tables for each in table.ENDPOINTS]


def _target_of(url: SplitResult, default_provider: str) -> Target:
    name, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    by_name = (each for each in _HOSTS if each.domain and re.search(rf"(^|[.-]){re.escape(each.domain)}$", name))
    host = next(by_name, None) or next((each for each in _HOSTS if each.port == port), Host(default_provider))
    return Target(host.provider, f"{url.scheme}://{name}:{port}", name, port, usage_on_request=host.usage_on_request)
