"""Writing a request's plain data with pydantic's encoder, which takes a quarter of the time of the SDK's.

The bytes are the same, except that an exponent may be spelt another way: 1e-7 for 1e-07.
"""

from __future__ import annotations

import marshal
from functools import wraps
from typing import Any

from jiter import from_json
from pydantic_core import to_json

from ...http.exchange import EXCHANGE
from ...http.shipped import is_shipped


def use_fast_encoder(module: Any) -> None:
    """The stand-in acts only within a wrapped client's call."""
    original: Any = getattr(module, "openapi_dumps", None)
    if not is_shipped(original):
        return

    @wraps(original)
    def dumps(data: Any) -> Any:
        exchange = EXCHANGE.get()
        if exchange is None or (written := _written(data)) is None:
            return original(data)
        exchange.written = written
        return written[0]

    module.openapi_dumps = dumps


def _written(data: Any) -> tuple[bytes, Any] | None:
    """The JSON, and what it reads as. None unless that is `data` again: the SDK refuses or converts the rest."""
    try:
        marshal.dumps(data)  # which takes built-in types alone, so that no iterator is used up
        content = to_json(data)
        read = from_json(content, allow_inf_nan=False)
    except ValueError:
        return None
    return (content, read) if read == data else None
