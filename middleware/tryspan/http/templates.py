"""Shortcuts for joining the same URL and merging the same headers on every call."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from .shipped import is_shipped

_USUAL = frozenset({"method", "url", "headers", "content", "timeout", "params", "files"})
_BUILDING = "build_request", "_merge_url", "_merge_headers", "_merge_cookies", "_merge_queryparams"
_MAX_KNOWN = 256
_urls: dict[Any, Any] = {}
_templates: WeakKeyDictionary[Any, dict[Any, _Template | bool]] = WeakKeyDictionary()


def _keep(known: dict[Any, Any], key: Any, value: Any) -> None:
    if len(known) >= _MAX_KNOWN:
        known.clear()  # in one step, so that threads need no lock
    known[key] = value


def prepare_url(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not is_shipped(original):
        return original(*args, **kwargs)
    # A cloud client goes by more of its settings than the base URL.
    known = (
        _urls if original.__qualname__ == "BaseClient._prepare_url" else vars(client).setdefault("_tryspan_urls", {})
    )
    key = type(client), str(client.base_url), *args, *kwargs.values()
    if (url := known.get(key)) is None:
        _keep(known, key, url := original(*args, **kwargs))
    return url


def build_request(http: Any, httpx: Any, given: dict[str, Any]) -> Any:
    """httpx builds the first request of each shape. If a template gives the very same, it takes over from there."""
    content, headers = given.get("content"), given.get("headers", ())
    usual = (
        type(content) in (bytes, str)
        and content
        and type(headers) in (list, dict, httpx.Headers)
        and given.keys() <= _USUAL
        and type(given.get("params")) in (str, type(None))
        and not (given.get("files") or http.params)
        and all(is_shipped(getattr(http, name, None)) for name in _BUILDING)
    )
    if not usual:
        return http.build_request(**given)
    pairs = (
        headers.raw if type(headers) is httpx.Headers else list(headers.items() if type(headers) is dict else headers)
    )
    url = str(given["url"])
    shape = given["method"], url, given.get("params"), tuple(dict(pairs)), *http.headers.raw
    known = _templates.get(http) or _templates.setdefault(http, {})
    template = known.get(shape)
    if type(template) is _Template:
        return template.fill(http, given, pairs)
    theirs = http.build_request(**given)
    if template is None:
        template = _Template(httpx, theirs, pairs)
        same = httpx.URL(url).is_absolute_url and _parts_of(template.fill(http, given, pairs)) == _parts_of(theirs)
        _keep(known, shape, same and template)
    return theirs


class _Template:
    def __init__(self, httpx: Any, request: Any, pairs: list[Any]) -> None:
        varying = {b"cookie", b"content-length", *(name.lower() for name, _ in httpx.Headers(pairs).raw)}
        self._httpx, self._url = httpx, request.url
        self._fixed = [pair for pair in request.headers.raw if pair[0].lower() not in varying]
        self._latest: tuple[Any, Any] = None, None

    def fill(self, http: Any, given: dict[str, Any], pairs: list[Any]) -> Any:
        httpx, content = self._httpx, given["content"]
        latest, headers = self._latest
        if pairs != latest:
            headers = httpx.Headers([*self._fixed, *pairs])
            self._latest = pairs, headers
        timeout = given.get("timeout", httpx.USE_CLIENT_DEFAULT)
        timeout = http.timeout if timeout is httpx.USE_CLIENT_DEFAULT else timeout
        request = httpx.Request(
            given["method"],
            self._url,
            headers=headers,
            cookies=http.cookies,
            stream=httpx.ByteStream(content.encode() if type(content) is str else content),
            extensions={"timeout": (timeout if type(timeout) is httpx.Timeout else httpx.Timeout(timeout)).as_dict()},
        )
        request.headers["Content-Length"] = str(len(request.read()))
        return request


def _parts_of(request: Any) -> tuple[Any, ...]:
    return request.method, request.url, request.headers.raw, request.content, request.extensions
