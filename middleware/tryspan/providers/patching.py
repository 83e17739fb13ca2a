"""Putting hooks around an SDK's methods: on one client for `wrap`, and on its class for `instrument`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, wraps
from inspect import iscoroutinefunction
from threading import Event
from types import FunctionType, MethodType
from typing import Any

import wrapt

from ..http.shipped import is_shipped

HOOKED = "__tryspan_hooked__"
Hook = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Goes around a method: takes the bound original, the instance, and the arguments."""
Patch = tuple[type, str, object]
"""A class, the name of a member, and what to put there."""


def hooked(instance: Any, members: Callable[[type], Mapping[str, Any]]) -> Any:
    """Give `instance` these methods of its own. Its class stays, since the SDKs treat a subclass differently."""
    if not is_hooked(instance):
        kind: Any = type(instance)
        methods = {name: MethodType(each, instance) for name, each in _members_of(kind, members).items()}
        vars(instance).update(methods, **{HOOKED: True})
    return instance


def subclassed(instance: Any, members: Callable[[type], Mapping[str, Any]]) -> Any:
    """As `hooked`, for special methods, which only a class can have. It keeps the name."""
    if not is_hooked(instance):
        instance.__class__ = _subclass(instance.__class__, members)
    return instance


def is_hooked(instance: Any) -> bool:
    return getattr(instance, HOOKED, False) is True


@cache
def _members_of(kind: type, members: Callable[[type], Mapping[str, Any]]) -> Mapping[str, Any]:
    found = members(kind)
    for each in found.values():
        setattr(each, HOOKED, each)  # itself, since a patch of it copies its attributes
    return found


@cache
def _subclass(base: type, members: Callable[[type], Mapping[str, Any]]) -> type:
    fields = {"__module__": base.__module__, "__doc__": base.__doc__, HOOKED: True, **members(base)}
    return type(base)(base.__name__, (base,), fields)


def inherited(base: type, name: str, instance: Any) -> Any:
    """What `super()` would give, whoever has patched `base` meanwhile, and be it with a mock."""
    member = getattr(base, name)
    return member.__get__(instance, base) if hasattr(type(member), "__get__") else member


def around(base: type, name: str, hook: Hook) -> Any:
    """A method that runs `hook` around the one that `base` has at the time."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return hook(inherited(base, name, self), self, args, kwargs)

    return _looking_like(getattr(base, name), method)


def _looking_like(model: Any, method: Any) -> Any:
    async def awaited(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    made = wraps(model)(awaited if iscoroutinefunction(model) else method)
    made.__wrapped__ = getattr(model, "__wrapped__", model)  # other tools look one level deep for an `async def`
    return made


def members_for(base: type, hooks: Mapping[str, Hook]) -> dict[str, Any]:
    """`around` for each of those methods that `base` has."""
    return {name: around(base, name, hook) for name, hook in hooks.items() if hasattr(base, name)}


def patch(kind: type, name: str, hook: Hook, retired: Event, adopt: Callable[[Any], bool] | None = None) -> Patch:
    """For `instrument`: run `hook` around a method. With `adopt`, only on the unwrapped instances that it accepts.

    `kind` may also be a module. The first argument of its function then counts as the instance.
    """
    owner = next(each for each in getattr(kind, "__mro__", [kind]) if name in vars(each))

    def wrapper(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            ours = not retired.is_set() and (adopt is None or (not is_hooked(instance) and adopt(instance)))
        except TypeError as reason:
            ours = False
            warnings.warn(f"{reason}. It works as it did, with no retries or spans from tryspan", stacklevel=1)
        return hook(original, instance, args, kwargs) if ours else original(*args, **kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(MethodType(member, self), self, args, kwargs)

    member = vars(owner)[name]
    # Someone else's patch must stay visible to the shortcuts, which step aside for it.
    is_plain = type(member) is FunctionType and is_shipped(member)
    return owner, name, _looking_like(member, method) if is_plain else wrapt.FunctionWrapper(member, wrapper)


def patches_of(kinds: Iterable[type], hooks: Mapping[str, Hook], retired: Event) -> Iterator[Patch]:
    """Of those methods that exist, and once for a method that several kinds inherit."""
    made = (patch(kind, name, hook, retired) for kind in kinds for name, hook in hooks.items() if hasattr(kind, name))
    yield from {each[:2]: each for each in made}.values()
