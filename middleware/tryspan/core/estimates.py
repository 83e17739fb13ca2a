"""Guessing tokens from text, where no provider has counted them."""

from __future__ import annotations

import re
from typing import Any

from .request import BaseCall

_MEDIA_TOKENS = 1000
_MEDIA = re.compile(r"data:[\w/+.-]+;base64,|[\w+/-]{256}", re.ASCII)


def estimate_tokens(body: Any) -> float:
    """On the high side for any script: three ASCII characters to a token, and for others one less than their bytes."""
    tokens, todo = 0.0, [body]
    while todo:
        value = todo.pop()
        if type(value) is dict:
            tokens += len(value)
            todo += value.values()
        elif type(value) is list:
            todo += value
        elif type(value) is not str:
            tokens += 1
        elif _MEDIA.match(value):  # base64 costs far less than its length
            tokens += min(len(value) / 3, _MEDIA_TOKENS)
        elif value.isascii():
            tokens += len(value) / 3
        else:
            tokens += len(value.encode("ascii", "ignore")) / 3 + len(value.encode(errors="replace")) - len(value)
    return tokens


def output_limit(call: BaseCall) -> int | None:
    if call.dialect.operation == "embeddings":
        return 0
    limits = (
        value for name, value in call.dialect.parameters_in(call.request.body or {}) if name.endswith("max_tokens")
    )
    return next(limits, None)
