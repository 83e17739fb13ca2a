"""Running an SDK's own method, with all its checks, while a helper that it calls is swapped for a quicker one.

The method is copied along with the names of its module, so the SDK itself stays as it is for every other client.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from types import CellType, FunctionType, MethodType
from typing import Any

from ..base import SEAMS, Hook

Swap = Callable[[Any], Any]
"""Takes what a name means to the SDK, and gives its stand-in."""
_PACKAGES = tuple(f"{package}." for package in SEAMS)


def rewired(**swaps: Swap) -> Hook:
    """Names that the method's module does not have are left out."""

    @lru_cache(maxsize=64)
    def copy_of(function: FunctionType) -> Any:
        return _rewire(function, swaps, {})

    def hook(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(original) is MethodType and (copy := copy_of(original.__func__)):
            return copy(instance, *args, **kwargs)
        return original(*args, **kwargs)

    return hook


def _rewire(function: Any, swaps: dict[str, Swap], modules: dict[str, dict[str, Any]]) -> FunctionType | None:
    """None for someone else's patch, which must run as it is. `modules` holds the names that have been copied."""
    if type(function) is not FunctionType or not function.__globals__.get("__name__", "").startswith(_PACKAGES):
        return None
    theirs, module = function.__globals__, function.__globals__["__name__"]
    if decorated := getattr(function, "__wrapped__", None):
        inner = _rewire(decorated, swaps, modules)
        cells = (CellType(inner) if cell.cell_contents is decorated else cell for cell in function.__closure__ or ())
        return inner and _copy(function, theirs, tuple(cells))
    if module not in modules:
        ours = modules[module] = theirs.copy()
        for name, value in ours.items():
            if name in swaps:
                ours[name] = swaps[name](value)
            elif type(value) is FunctionType and swaps.keys() & value.__globals__.keys():  # it may call the helper
                ours[name] = _rewire(value, swaps, modules) or value
    return _copy(function, modules[module], function.__closure__)


def _copy(function: FunctionType, names: dict[str, Any], closure: tuple[CellType, ...] | None) -> FunctionType:
    code = function.__code__.replace()  # the interpreter keeps what it has learnt about the names in the code
    copy = FunctionType(code, names, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy
