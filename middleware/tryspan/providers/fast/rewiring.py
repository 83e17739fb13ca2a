"""Running an SDK's own method, with all its checks, while a helper that it calls is swapped for a quicker one.

The method is copied along with the names that it uses, so the SDK itself stays as it is for every other client.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ...http.origins import is_shipped
from ..seam import Hook

Swap = Callable[[Any], Any]
"""Takes what a name means to the SDK, and gives its stand-in."""


def rewired(**swaps: Swap) -> Hook:
    """Names that the method does not use are left out."""
    copies: dict[FunctionType, _Copy] = {}

    def hook(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_shipped(original):
            return original(*args, **kwargs)
        copy = copies.get(original.__func__)
        if copy is None or copy.is_outdated():
            copy = copies[original.__func__] = _Copy(original.__func__, swaps)
        return copy.run(instance, *args, **kwargs)

    return hook


class _Copy:
    def __init__(self, function: FunctionType, swaps: dict[str, Swap]) -> None:
        self._swaps = swaps
        self._modules: dict[str, dict[str, Any]] = {}
        self._taken: list[tuple[dict[str, Any], str, Any]] = []
        self.run = self._rewire(function)

    def is_outdated(self) -> bool:
        """Someone has patched one of the names, or undone a patch."""
        for module, name, value in self._taken:  # noqa: SIM110 (twice as fast as `any`)
            if module.get(name) is not value:
                return True
        return False

    def _rewire(self, function: FunctionType) -> FunctionType:
        theirs, closure = function.__globals__, function.__closure__
        if is_shipped(decorated := getattr(function, "__wrapped__", None)):
            inner = CellType(self._rewire(decorated))  # type: ignore[arg-type]
            closure = closure and tuple(inner if cell.cell_contents is decorated else cell for cell in closure)
        dunders = {name: value for name, value in theirs.items() if name.startswith("__")}
        ours = self._modules.setdefault(theirs["__name__"], dunders)
        for name in _names_in(function.__code__):
            if name in theirs and name not in ours:
                value = ours[name] = theirs[name]
                self._taken.append((theirs, name, value))
                ours[name] = self._stand_in(name, value)
        code = function.__code__.replace()  # the interpreter keeps in the code what it has learnt about the names
        copy = FunctionType(code, ours, function.__name__, function.__defaults__, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _stand_in(self, name: str, value: Any) -> Any:
        if name in self._swaps:
            return self._swaps[name](value) if is_shipped(value) or isinstance(value, type | ModuleType) else value
        may_use_a_helper = type(value) is FunctionType and self._swaps.keys() & value.__globals__.keys()
        return self._rewire(value) if may_use_a_helper and is_shipped(value) else value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
