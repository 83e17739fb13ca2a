"""Reading and writing JSON. In what is read, a value of the wrong type counts as absent."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from jiter import from_json

from .errors import Fault
from .values import Category, Failure, Json

_NAME = re.compile(r"[\w.:/@+=\[\]-]{1,200}", re.ASCII)
_LENIENT = json.JSONDecoder(strict=False)  # models put raw line breaks in strings


def loads(text: bytes) -> Any:
    """Raises ValueError for what is not JSON, or is nested too deep."""
    try:
        return from_json(text)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise
    try:  # the SDKs' parser, which also takes a BOM, and half a surrogate pair at the end of a chunk
        return json.loads(text.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("JSON nested too deep") from None


def dumps(value: Any) -> bytes:
    from pydantic_core import to_json  # here, so that the kernel imports quickly

    try:
        return to_json(value)
    except ValueError:  # half a surrogate pair, which only an escape can carry
        return json.dumps(value).encode()


def as_dict(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_dicts(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_name(value: Any) -> str:
    """An ID or a code that is fit for a span or a log line. Prose is not: it may quote the prompt."""
    text = str(value) if type(value) is int else as_text(value)
    return text if _NAME.fullmatch(text) else ""


def as_index(value: Any) -> int:
    return value if type(value) is int else 0


def as_arguments(value: Any) -> str:
    """Tool arguments as text, also from a server that sends them as an object."""
    return value if type(value) is str else "" if value is None else json.dumps(value, ensure_ascii=False)


def as_object(arguments: Any) -> Json | None:
    """Tool arguments as an object, from text or from one. None if they say something, but are no object."""
    if type(arguments) is str:
        try:
            arguments = _LENIENT.decode(arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return None
    return arguments if type(arguments) is dict else None if arguments else {}


class JsonPieces:
    """Follows JSON text that comes in pieces, to escape what `as_object` lets pass."""

    _in_string = _after_backslash = False

    def strict(self, piece: str) -> str:
        chars = []
        for char in piece:
            chars.append(f"\\u{ord(char):04x}" if self._in_string and char < " " else char)
            self._in_string ^= char == '"' and not self._after_backslash
            self._after_backslash = char == "\\" and not self._after_backslash
        return "".join(chars)


def as_count(value: Any) -> int:
    """A number of tokens."""
    if type(value) is int and 0 <= value < 2**53:
        return value
    if value is None:
        return 0
    if re.fullmatch(r"[0-9]{1,15}(\.0*)?", str(value)):
        return int(float(value))
    raise Fault(Failure(Category.PROTOCOL, "the reported usage is impossible"))


def dig(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = as_dict(value).get(name)
    return value


def nested(value: Any, *fields: str) -> Iterator[Json]:
    """The object or objects in `value`, and those that they hold under any of `fields`, at any depth."""
    for each in value if type(value) is list else (value,):
        if type(each) is dict:
            yield each
            for name in fields:
                if name in each:
                    yield from nested(each[name], *fields)


def is_filled(value: Any) -> bool:
    """Servers written in Go send an object of blank fields where others send null."""
    return any(value.values()) if type(value) is dict else bool(value)
