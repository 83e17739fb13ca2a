"""Telling a library's own code from someone's patch or override of it, which no shortcut may go around."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

LIBRARIES = "openai.", "anthropic.", "google.genai.", "httpx.", "httpx2."
_OURS = __name__.partition(".")[0] + "."
_TRUSTED = *LIBRARIES, _OURS


def is_shipped(function: Any, packages: str | tuple[str, ...] = LIBRARIES) -> bool:
    """By the module that it runs in, since a patch copies the name and the `__module__` of what it replaces."""
    if type(function) is MethodType:
        function = function.__func__
    return type(function) is FunctionType and function.__globals__.get("__name__", "").startswith(packages)


def runs_as_shipped(instance: Any, *names: str) -> bool:
    """Whether nothing but tryspan's own hooks stands between these methods and the library's code."""
    own = vars(instance)
    kind: Any = type(instance)
    for scope, name in _places_of(kind, names):
        if name in scope and not (is_shipped(scope[name], _TRUSTED) or _is_our_patch(scope[name])):
            return False
    return all(is_shipped(own[name], _TRUSTED) for name in own.keys() & names)


@lru_cache(maxsize=256)
def _places_of(kind: Any, names: tuple[str, ...]) -> list[tuple[Mapping[str, Any], str]]:
    """Live views of the classes where a patch can be: all up to the last that defines the name."""
    places = []
    for name in names:
        defining = [position for position, each in enumerate(kind.__mro__) if name in vars(each)]
        places += [(vars(each), name) for each in kind.__mro__[: defining[-1] + 1 if defining else 1]]
    return places


def _is_our_patch(member: Any) -> bool:
    return is_shipped(getattr(member, "_self_wrapper", None), _OURS) and is_shipped(member.__wrapped__)
