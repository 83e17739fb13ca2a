"""Keys, arguments and results, in the forms in which they are stored."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from ..core.options import check_type

MAX_KEY_BYTES = 1024  # well inside what a PostgreSQL index takes


def storable(text: str) -> str:
    """PostgreSQL takes no NUL, and neither store half a surrogate pair."""
    return text.replace("\0", "?").encode(errors="replace").decode()


def check_key(key: str) -> None:
    check_type("key", key, str, optional=False)
    if storable(key) != key or not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        raise ValueError(f"key must be 1 to {MAX_KEY_BYTES} bytes of UTF-8 text, without NUL")


def encode(result: object) -> str:
    try:
        return json.dumps(result, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"the result is not JSON ({error})") from None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(key: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    """Part of the stored format. With the key in it, equal arguments under two keys do not look alike."""
    return digest(_canonical([key, args, kwargs]))


def _canonical(value: Any) -> str:
    match value:
        case Enum():
            return _canonical(value.value)
        case float() if value.is_integer():
            return _canonical(int(value))  # a model may write 10 once and 10.0 the next time
        case None | str() | int() | float():
            return json.dumps(value)
        case list() | tuple():
            return "[" + ",".join(map(_canonical, value)) + "]"
        case Mapping():
            return "{" + ",".join(sorted(f"{_canonical(k)}:{_canonical(v)}" for k, v in value.items())) + "}"
        case Set():
            return "<" + ",".join(sorted(map(_canonical, value))) + ">"
        case bytes():
            return f"x{value.hex()}"
        case Decimal() | UUID() | PurePath() | date() | time() | timedelta():
            return json.dumps(str(value))
        case BaseModel():
            return _canonical(dict(value))
        case _ if dataclasses.is_dataclass(type(value)):
            return _canonical({each.name: getattr(value, each.name) for each in dataclasses.fields(value)})
    raise TypeError(
        f"an argument of type {type(value).__name__} cannot be compared with that of a repeat; "
        "pass data, and let the function get clients and connections from its closure or its object"
    )
