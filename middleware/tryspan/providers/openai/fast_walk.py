"""Taking plain data around the SDK's walk of a request, which follows type hints in Python and changes none of it.

On a long conversation the walk is most of the SDK's time. Private names used: `maybe_transform` and its async twin, in
the modules behind two resources. Their stand-ins act only within a wrapped client's `create` or `parse`.
"""

from __future__ import annotations

import marshal
from collections.abc import Mapping
from functools import cache, wraps
from inspect import iscoroutinefunction
from typing import Any, get_args, get_type_hints

import openai
from typing_extensions import is_typeddict

from ...core.values import Json
from ...http.shipped import is_shipped
from ..fast.scope import IS_WRAPPED, in_wrapped_client
from ..patching import Hook

_NOT_GIVEN = openai.NotGiven, openai.Omit
_SCALARS = str, int, float, bool, type(None)


def use_fast_walk(module: Any) -> None:
    for name in ("maybe_transform", "async_maybe_transform"):
        if is_shipped(walk := getattr(module, name, None)):
            setattr(module, name, _around(walk))


RESOURCE_HOOKS: Mapping[str, Hook] = dict.fromkeys(("create", "parse"), in_wrapped_client)


def _around(original: Any) -> Any:
    def walk(data: Any, *args: Any, **kwargs: Any) -> Any:
        if (fields := _split_fields(data, *args, **kwargs)) is None:
            return original(data, *args, **kwargs)
        return fields.joined(original(fields.rest, *args, **kwargs)) if fields.rest else fields.body

    async def walk_async(data: Any, *args: Any, **kwargs: Any) -> Any:
        if (fields := _split_fields(data, *args, **kwargs)) is None:
            return await original(data, *args, **kwargs)
        return fields.joined(await original(fields.rest, *args, **kwargs)) if fields.rest else fields.body

    return wraps(original)(walk_async if iscoroutinefunction(original) else walk)


def _split_fields(data: Any, expected_type: Any = None, *others: Any, **unknown: Any) -> _Fields | None:
    if not IS_WRAPPED.get() or type(data) is not dict or others or unknown:
        return None
    given = {name: value for name, value in data.items() if type(value) not in _NOT_GIVEN}
    return _Fields(given) if all(_is_sent_as_given(expected_type, name) for name in given) else None


class _Fields:
    """A request's fields, with the plain data copied, and the `rest` set apart for the SDK's walk."""

    def __init__(self, given: Json) -> None:
        self.body = given
        self.rest: Json = {}
        self._places: dict[str, list[int]] = {}
        for name, value in given.items():
            if type(value) in _SCALARS:
                continue
            if type(value) in (list, dict) and (copy := _plain_copy(value)) is not None:
                given[name] = copy
            elif type(value) is list:  # such as a conversation with the SDK's own messages in it
                items = given[name] = [_plain_copy(item) for item in value]
                odd = self._places[name] = [place for place, item in enumerate(items) if item is None]
                self.rest[name] = [value[place] for place in odd]
            else:
                self.rest[name] = value
        if self.rest:  # a field such as `type` can say how another one is sent
            self.rest |= {name: value for name, value in given.items() if type(value) is str}

    def joined(self, walked: Json) -> Json:
        for name, places in self._places.items():
            for place, item in zip(places, walked.pop(name), strict=True):
                self.body[name][place] = item
        return self.body | walked


def _plain_copy(value: Any) -> Any:
    """None unless it is made of built-in types alone. marshal checks and copies that many times faster than a loop."""
    try:
        return marshal.loads(marshal.dumps(value))
    except ValueError:
        return None


@cache
def _is_sent_as_given(params: Any, field: str) -> bool:
    """Whether nothing under this field is renamed or reformatted on its way out."""
    try:
        variants, seen = get_args(params) or [params], set()
        todo = [get_type_hints(each, include_extras=True)[field] for each in variants]
        while todo:
            hint = todo.pop()
            if type(hint).__name__ == "PropertyInfo" and (hint.alias or hint.format):
                return False
            todo += get_args(hint)
            is_alias = type(hint).__name__ == "TypeAliasType"
            if (is_alias or is_typeddict(hint)) and hint not in seen:  # either may contain itself
                seen.add(hint)
                todo += [hint.__value__] if is_alias else get_type_hints(hint, include_extras=True).values()
    except (TypeError, AttributeError, KeyError, NameError):
        return False
    return True
