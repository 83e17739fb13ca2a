"""Telling a library's own code from someone's patch or override of it, which no shortcut may go around."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

LIBRARIES = "openai.", "anthropic.", "google.genai.", "httpx.", "httpx2."
_OURS = __name__.partition(".")[0] + "."


def is_shipped(function: Any, packages: str | tuple[str, ...] = LIBRARIES) -> bool:
    """By the module that it runs in, since a patch copies the name and the `__module__` of what it replaces."""
    if type(function) is MethodType:
        function = function.__func__
    return type(function) is FunctionType and function.__globals__.get("__name__", "").startswith(packages)


def runs_as_shipped(instance: Any, *names: str) -> bool:
    """Whether nothing but tryspan's own hooks stands between these methods and the library's code."""
    scopes = [vars(each) for each in (instance, *type(instance).__mro__)]
    members = (scope[name] for name in names for scope in scopes if name in scope)
    return all(is_shipped(member, (*LIBRARIES, _OURS)) or _is_our_patch(member) for member in members)


def _is_our_patch(member: Any) -> bool:
    return is_shipped(getattr(member, "_self_wrapper", None), _OURS) and is_shipped(member.__wrapped__)
