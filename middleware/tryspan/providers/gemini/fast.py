"""The shortcuts in google-genai's `Models`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import wrapt
from pydantic import BaseModel, ValidationError

from ..fast.rewiring import rewired
from ..seam import Hook


def _around_the_lookup(slowly: Any) -> Any:
    """The SDK lists all the fields of a model for each one that it reads."""

    def value_at(data: Any, keys: list[str], **default: Any) -> Any:
        if len(keys) == 1 and (type(data) is dict or isinstance(data, BaseModel)) and data:
            fields, name = data if type(data) is dict else data.__dict__, keys[0]
            is_path = name == "_self" or name[-1:] == "]"
            if not is_path and (name in fields or (fields is data and not default)):
                return fields.get(name)
        return slowly(data, keys, **default)

    return value_at


class _Reply(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    def _from_response(self, *, response: Any, kwargs: Any) -> Any:
        """Looking for unknown fields to drop takes longer than validating, which refuses them anyway."""
        with suppress(ValidationError):
            whole = {**kwargs, "config": {**kwargs.get("config", {}), "include_all_fields": True}}
            return self.__wrapped__._from_response(response=response, kwargs=whole)
        return self.__wrapped__._from_response(response=response, kwargs=kwargs)


class _Types(wrapt.ObjectProxy):  # type: ignore[type-arg]
    @property
    def GenerateContentResponse(self) -> Any:
        return _Reply(self.__wrapped__.GenerateContentResponse)


MODEL_HOOKS: Mapping[str, Hook] = dict.fromkeys(
    ("_generate_content", "_generate_content_stream"), rewired(getv=_around_the_lookup, types=_Types)
)
