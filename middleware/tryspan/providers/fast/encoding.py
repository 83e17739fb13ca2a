"""Writing and parsing JSON with pydantic's libraries, which take a quarter of the time of the SDKs' own functions.

The stand-ins act only within a wrapped client's call.
"""

from __future__ import annotations

import marshal
import re
from contextlib import suppress
from functools import wraps
from typing import Any

from jiter import from_json
from pydantic_core import to_json

from ...core.values import Json
from ...http.exchange import EXCHANGE
from ...http.shipped import is_shipped

_SHORT_EXPONENT = re.compile(rb"e-\d[,\]}]")


def use_fast_encoder(module: Any) -> None:
    original: Any = getattr(module, "openapi_dumps", None)
    if not is_shipped(original) or to_json(1e16) != b"1e+16":  # older releases leave out the sign
        return

    @wraps(original)
    def dumps(data: Any) -> Any:
        exchange = EXCHANGE.get()
        if exchange is None or type(data) is not dict or (written := _written(data)) is None:
            return original(data)
        exchange.written = written
        return written[0]

    module.openapi_dumps = dumps


def _written(data: Json) -> tuple[bytes, Json] | None:
    """The JSON, and what it reads as. None unless that is `data` again, in the bytes that the SDK would write."""
    try:
        marshal.dumps(data)  # which takes built-in types alone, so that no iterator is used up
        content = to_json(data)
        read = from_json(content, allow_inf_nan=False)
    except ValueError:
        return None
    has_tiny_float = b"0.0000" in content or _SHORT_EXPONENT.search(content)  # which Python spells as 1e-05
    return (content, read) if read == data and not has_tiny_float else None


def use_fast_parser(module: Any) -> None:
    original: Any = getattr(module, "parse_response_json", None)
    if not is_shipped(original):
        return

    @wraps(original)
    def parse(response: Any) -> Any:
        if EXCHANGE.get() and is_shipped(response.json):
            with suppress(ValueError):
                return from_json(response.content)
        return original(response)

    module.parse_response_json = parse
