"""Copying a client for `wrap`. The SDKs' own `copy` runs the constructor again, which loses some settings."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from inspect import isroutine, unwrap
from types import MethodType, NoneType
from typing import Any

from ..http.proxy import unproxied
from ..http.shipped import LIBRARIES, is_shipped
from .patching import HOOKED

_CALLER_OF_WRAP = 5
_PLAIN = str, int, float, NoneType


def duplicate(client: Any) -> Any:
    """A client of the same class and settings, with none of the parts that send through `client`."""
    kind = type(client)
    made = object.__new__(kind)
    if not is_shipped(kind.__init__) and _has_parts_of_its_own(client):
        with suppress(Exception):  # only its constructor can make those again, if it takes the usual arguments
            made = kind.copy(client, http_client=unproxied(client._client))
    fields, later = vars(made), {}
    for name, value in vars(client).items():
        member = getattr(kind, name, None)
        is_cached = isinstance(member, cached_property) and not isinstance(value, _PLAIN)
        if name.startswith("__") or is_cached or _is_a_patch(member, value):
            continue
        if type(value) is MethodType and value.__self__ is client:
            fields[name] = MethodType(value.__func__, made)
        elif not _holds(value, client):
            fields[name] = dict(value) if type(value) is dict else value
        elif name not in fields:
            later[name] = value
    for name, value in later.items():
        fields[name] = type(value)(made) if _is_a_resource(value) else value
    return made


def patches_on(client: Any, owner: Any) -> set[str]:
    """The methods and resources that someone has replaced on `client`, or on its parts, which all hold `owner`."""
    return set(_patches_on(client, owner, "", set()))


def warn_of_lost(patches: set[str]) -> None:
    """A patch on an instance calls that instance's method, so on a copy it would go around the chain."""
    if patches:
        warnings.warn(
            f"tryspan makes a new client, which lacks the patches on {', '.join(sorted(patches))} of the given one. "
            "Apply them to the client that tryspan returns, as in patch(tryspan.wrap(client))",
            stacklevel=_CALLER_OF_WRAP,
        )


def _patches_on(thing: Any, owner: Any, prefix: str, seen: set[int]) -> Iterator[str]:
    seen.add(id(thing))
    kind = type(thing)
    for name, value in list(vars(thing).items()):
        if isinstance(value, _PLAIN) or name.startswith("__"):
            continue
        member, is_the_sdks = getattr(kind, name, None), type(value).__module__.startswith(LIBRARIES)
        if _is_a_patch(member, value):
            if not _is_ours(value):
                yield prefix + name
        elif isinstance(member, cached_property) and is_shipped(unwrap(member.func)) and not is_the_sdks:
            yield prefix + name
        elif is_the_sdks and id(value) not in seen and value is not owner and _holds(value, owner):
            yield from _patches_on(value, owner, f"{prefix}{name.lstrip('_')}.", seen)


def _has_parts_of_its_own(client: Any) -> bool:
    parts = (each for each in vars(client).values() if _holds(each, client))
    return not all(map(_is_a_resource, parts)) or bool(patches_on(client, client))


def _is_a_patch(member: Any, value: Any) -> bool:
    """Of a method: a class may also give a default for an attribute that holds a function."""
    return callable(value) and callable(member) and (isroutine(member) or hasattr(member, "__wrapped__"))


def _is_ours(value: Any) -> bool:
    return type(value) is MethodType and getattr(value.__func__, HOOKED, None) is value.__func__


def _holds(value: Any, owner: Any) -> bool:
    return any(each is owner for each in getattr(value, "__dict__", {}).values())


def _is_a_resource(value: Any) -> bool:
    kind = type(value)
    return is_shipped(kind.__init__) and any(each.__name__.endswith("APIResource") for each in kind.__mro__)
