"""Shortcuts for joining the same URL and merging the same headers on every call."""

from __future__ import annotations

from typing import Any

from ...state.store import put_bounded

_USUAL = frozenset({"method", "url", "headers", "content", "timeout", "params", "files"})
_urls: dict[Any, Any] = {}
_templates: dict[Any, _Template | bool] = {}


def prepare_url(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # An override may go by more of its client than the base URL.
    known = (
        _urls if original.__qualname__ == "BaseClient._prepare_url" else vars(client).setdefault("_tryspan_urls", {})
    )
    key = type(client), str(client.base_url), *args, *kwargs.values()
    if (url := known.get(key)) is None:
        put_bounded(known, key, url := original(*args, **kwargs))
    return url


def build_request(http: Any, httpx: Any, given: dict[str, Any]) -> Any:
    """httpx builds the first request of each shape. If a template gives the very same, it takes over from there."""
    content, headers = given.get("content"), given.get("headers", ())
    usual = (
        getattr(http.build_request, "__func__", None) is httpx.Client.build_request
        and type(content) in (bytes, str)
        and type(headers) in (list, dict, httpx.Headers)
        and given.keys() <= _USUAL
        and type(given.get("params")) in (str, type(None))
        and not (given.get("files") or http.params)
        and content
    )
    if not usual:
        return http.build_request(**given)
    pairs = (
        headers.raw if type(headers) is httpx.Headers else list(headers.items() if type(headers) is dict else headers)
    )
    url = str(given["url"])
    shape = httpx, given["method"], url, given.get("params"), tuple(dict(pairs)), *http.headers.raw
    template = _templates.get(shape)
    if type(template) is _Template:
        return template.fill(http, given, pairs)
    theirs = http.build_request(**given)
    if template is None:
        template = _Template(httpx, theirs, pairs)
        same = httpx.URL(url).is_absolute_url and _anatomy(template.fill(http, given, pairs)) == _anatomy(theirs)
        put_bounded(_templates, shape, same and template)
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


def _anatomy(request: Any) -> tuple[Any, ...]:
    return request.method, request.url, request.headers.raw, request.content, request.extensions
