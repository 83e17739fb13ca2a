"""Checks for options. An error names the option, and shows its value only if that is a number."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction


def check_number(name: str, value: object, *, optional: bool = True, unit: str = "a number of seconds") -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be {unit}, not {type(value).__name__}")
    if not value >= 0:  # also true of NaN
        raise ValueError(f"{name} must be {unit}, 0 or more, not {value}")


def check_count(name: str, value: object, *, optional: bool = True) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < 1:
        raise ValueError(f"{name} must be 1 or more, not {value}")


def check_type(name: str, value: object, kind: type, *, optional: bool = True) -> None:
    if not (isinstance(value, kind) or (value is None and optional)):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def is_async(function: object) -> bool:
    """Also of an object whose `__call__` is a coroutine function."""
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f"this needs tryspan's {extra!r} extra, tryspan[{extra}], which is not installed ({error})"
        raise ImportError(message, name=error.name) from error
