"""Quicker paths through two helpers of google-genai, which take half of its time. They act only within a wrapped call.

Private names used: `models.getv` and `GenerateContentResponse._from_response`.
"""

from __future__ import annotations

from contextlib import suppress
from functools import wraps
from typing import Any

from google.genai import models, types
from pydantic import BaseModel, ValidationError

from ...http.exchange import EXCHANGE
from ...http.shipped import is_shipped


def use_fast_helpers() -> None:
    if is_shipped(lookup := getattr(models, "getv", None)):
        vars(models)["getv"] = _fast_lookup(lookup)
    build = vars(types.GenerateContentResponse).get("_from_response")
    if isinstance(build, classmethod) and is_shipped(build.__func__):
        setattr(types.GenerateContentResponse, "_from_response", classmethod(_fast_build(build.__func__)))  # noqa: B010


def _fast_lookup(original: Any) -> Any:
    """The SDK lists all the fields of a model for each one that it reads."""

    @wraps(original)
    def value_at(data: Any, keys: list[str], **default: Any) -> Any:
        if len(keys) == 1 and EXCHANGE.get() and (type(data) is dict or isinstance(data, BaseModel)) and data:
            fields, name = data if type(data) is dict else data.__dict__, keys[0]
            is_path = name == "_self" or name[-1:] == "]"
            if not is_path and (name in fields or (fields is data and not default)):
                return fields.get(name)
        return original(data, keys, **default)

    return value_at


def _fast_build(original: Any) -> Any:
    """Looking for unknown fields to drop takes longer than validating, which refuses them anyway."""

    @wraps(original)
    def build(kind: type, *, response: Any, kwargs: Any) -> Any:
        if EXCHANGE.get():
            with suppress(ValidationError):
                whole = {**kwargs, "config": {**kwargs.get("config", {}), "include_all_fields": True}}
                return original(kind, response=response, kwargs=whole)
        return original(kind, response=response, kwargs=kwargs)

    return build
