"""Taking plain data around the SDKs' walk of a request, and around their encoder."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from inspect import iscoroutinefunction
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from pydantic_core import PydanticSerializationError, to_json
from typing_extensions import is_typeddict

from ...core.values import Json
from .rewiring import Swap


def _sdk_of(member: Any) -> Any:
    return import_module(member.__module__.partition(".")[0])


class _NotPlainError(Exception):
    pass


def _plain_copy(value: Any) -> Any:
    """Only of what no walk changes, and what every JSON encoder spells alike."""
    kind = type(value)
    if kind is dict:
        copy = value.copy()
        for name, each in value.items():
            if type(name) is not str:
                raise _NotPlainError
            if type(each) is not str:
                copy[name] = _plain_copy(each)
        return copy
    if kind is list:
        return [each if type(each) is str else _plain_copy(each) for each in value]
    if value is None or kind is str or kind is bool:
        return value
    if (kind is int or kind is float) and (not value or 1e-4 <= abs(value) < 1e16):  # outside, an exponent is written
        return value
    raise _NotPlainError


class _Sorted:
    """A request's fields, with the plain data copied, and the `rest` set apart for the SDK's walk."""

    def __init__(self, given: Json) -> None:
        self.body = given
        self.rest: Json = {}
        self._places: dict[str, list[int]] = {}
        for name, value in given.items():
            if type(value) is list:
                items = given[name] = value.copy()
                if odd := [place for place in range(len(items)) if not _copy_at(items, place)]:
                    self.rest[name], self._places[name] = [items[place] for place in odd], odd
            elif not _copy_at(given, name):
                self.rest[name] = value
        if self.rest:  # a field such as `type` can say how another one is sent
            self.rest |= {name: value for name, value in given.items() if type(value) is str}

    def joined(self, walked: Json) -> Json:
        for name, places in self._places.items():
            for place, item in zip(places, walked.pop(name), strict=True):
                self.body[name][place] = item
        return self.body | walked


def _copy_at(container: Any, place: int | str) -> bool:
    try:
        container[place] = _plain_copy(container[place])
    except (_NotPlainError, RecursionError):
        return False
    return True


def around_the_walk(applies: Callable[..., bool]) -> Swap:
    """`applies` takes the arguments of the walk, and says whether it would leave plain data as it is."""

    def swap(slowly: Any) -> Any:
        not_given = _sdk_of(slowly).NotGiven, _sdk_of(slowly).Omit

        def sort(data: Any, *args: Any, **kwargs: Any) -> _Sorted | None:
            if type(data) is not dict:
                return None
            given = {name: value for name, value in data.items() if not isinstance(value, not_given)}
            return _Sorted(given) if applies(given, *args, **kwargs) else None

        def walk(data: Any, *args: Any, **kwargs: Any) -> Any:
            if (fields := sort(data, *args, **kwargs)) is None:
                return slowly(data, *args, **kwargs)
            return fields.joined(slowly(fields.rest, *args, **kwargs)) if fields.rest else fields.body

        async def walk_async(data: Any, *args: Any, **kwargs: Any) -> Any:
            if (fields := sort(data, *args, **kwargs)) is None:
                return await slowly(data, *args, **kwargs)
            return fields.joined(await slowly(fields.rest, *args, **kwargs)) if fields.rest else fields.body

        return walk_async if iscoroutinefunction(slowly) else walk

    return swap


def hints_change_nothing(given: Json, expected_type: Any = None, *others: Any, **unknown: Any) -> bool:
    """For the walk that follows the type hints of a request."""
    return not (others or unknown) and all(_is_sent_as_given(expected_type, name) for name in given)


def is_a_body(_given: Json, *others: Any, **options: Any) -> bool:
    """For the walk that goes by the values alone."""
    return not others and options == {"location": "body"}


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


def around_the_encoder(slowly: Any) -> Any:
    def encode(value: Any, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs):
            try:
                return to_json(_plain_copy(value))
            except (_NotPlainError, RecursionError, ValueError, PydanticSerializationError):
                pass
        return slowly(value, *args, **kwargs)

    return encode


def around_the_options(kind: Any) -> Any:
    """Copies blank options, where the SDK works out each default anew."""
    blank, not_given = kind.construct(method="", url=""), _sdk_of(kind).NotGiven
    mutable = {name: value for name, value in vars(blank).items() if type(value) in (dict, list)}

    def construct(**given: Any) -> Any:
        fields = {name: value.copy() for name, value in mutable.items()} | given
        for name, value in given.items():
            if name not in vars(blank) or (type(value) is not dict and hasattr(value, "items")):
                return kind.construct(**given)
            if type(value) is dict:
                fields[name] = {key: each for key, each in value.items() if not isinstance(each, not_given)}
        options = blank.__copy__()
        vars(options).update(fields)
        options.model_fields_set.update(given)
        return options

    return SimpleNamespace(construct=construct)
