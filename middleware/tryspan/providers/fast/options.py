"""Making a request's options from a blank set, where the SDK would deep-copy each of their defaults.

Private name used: `FinalRequestOptions.construct`. Its stand-in acts only within a wrapped client's call.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import wraps
from typing import Any

from ...core.values import Json
from ...http.shipped import is_shipped
from .scope import IS_WRAPPED


def use_fast_options(module: Any) -> None:
    kind: Any = getattr(module, "FinalRequestOptions", object)
    not_given: Any = getattr(module, "NotGiven", None)
    original: Any = getattr(vars(kind).get("construct"), "__func__", None)
    if not (not_given and is_shipped(original)):
        return
    blank = original(kind, method="", url="").__getstate__()
    defaults = blank["__dict__"]

    def made_of(values: Json) -> Any:
        fields = defaults | values
        for name, value in fields.items():
            if hasattr(value, "items") and isinstance(value, Mapping):  # the first test is the quicker
                fields[name] = {key: each for key, each in value.items() if not isinstance(each, not_given)}
        made = object.__new__(kind)
        made.__setstate__(blank | {"__dict__": fields, "__pydantic_fields_set__": set(values)})
        return made

    @wraps(original)
    def construct(cls: type, *args: Any, **values: Any) -> Any:
        is_usual = IS_WRAPPED.get() and cls is kind and not args and values.keys() <= defaults.keys()
        return made_of(values) if is_usual else original(cls, *args, **values)

    sample = {"method": "post", "url": "/", "json_data": {"given": 1, "not": not_given()}, "headers": {}}
    if repr(made_of(sample)) == repr(original(kind, **sample)):
        kind.construct = classmethod(construct)
