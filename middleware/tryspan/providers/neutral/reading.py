"""What the readers of requests share. A reader never raises: what it cannot put in the `Prompt`, it notes there."""

from __future__ import annotations

import mimetypes
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...core.json_values import as_dict, as_name, as_text
from ...core.prompt import Foreign, Function, Media, Part, Prompt, Text
from ...core.values import Json

PDF = "application/pdf"
_MAX_OBSTACLES = 8


class Fields:
    """The fields of one kind of object. Any other, unless it is null, is meaning that would be lost."""

    def __init__(self, read: str, *, hints: str = "", defaults: Mapping[str, Any] | None = None) -> None:
        """Names are separated by spaces. A field in `defaults` may have that value and no other."""
        self.read, self.hints, self.defaults = frozenset(read.split()), frozenset(hints.split()), defaults or {}


class RequestReader:
    """Subclass it with `read`, and `part` for one entry of a message's content."""

    def __init__(self) -> None:
        self.prompt = Prompt()

    @classmethod
    def prompt_of(cls, body: Json) -> Prompt:
        reader = cls()
        reader.read(body)
        return reader.prompt

    def read(self, body: Json) -> None:
        raise NotImplementedError

    def part(self, given: Json) -> Part:
        raise NotImplementedError

    def cannot(self, what: str) -> None:
        if len(self.prompt.obstacles) < _MAX_OBSTACLES and what not in self.prompt.obstacles:
            self.prompt.obstacles.append(what)

    def check(self, given: Any, fields: Fields, where: str = "") -> Json:
        """`given` as an object, with its hints and its unknown fields noted."""
        if type(given) is not dict:
            if given is not None:
                self.cannot(where.rstrip("."))
            return {}
        if not fields.read.issuperset(given):
            for name, value in given.items():
                if value is None or name in fields.read:
                    continue
                if name in fields.hints:
                    self.prompt.hints[name] = value
                elif name not in fields.defaults or fields.defaults[name] != value:
                    self.cannot(where + (as_name(name) or "a field"))
        return given

    def objects(self, given: Any, where: str) -> list[Json]:
        found = [each for each in given if type(each) is dict] if type(given) is list else []
        if given and (type(given) is not list or len(found) < len(given)):
            self.cannot(where)
        return found

    def text(self, given: Any, where: str) -> str:
        if given is not None and type(given) is not str:
            self.cannot(where)
        return as_text(given)

    def parts(self, content: Any, read: Callable[[Json], Part] | None = None) -> list[Part]:
        if type(content) is str:
            return [Text(content)] if content else []
        parts: list[Part] = []
        for each in content if type(content) is list else () if content is None else (content,):
            if type(each) is dict:
                parts.append((read or self.part)(each))
            else:
                parts.append(Text(self.text(each, "content")))
        return parts

    def foreign(self, what: str, kind: Any, name: Any = None) -> Foreign:
        self.cannot(f"{what} of type {as_name(kind) or 'unknown'}")
        return Foreign(as_text(kind) or "unknown", as_text(name))

    def function(self, given: Json, schema: Any) -> Function:
        if schema is not None and type(schema) is not dict:
            self.cannot("a tool's schema")
        name, description = as_text(given.get("name")), self.text(given.get("description"), "tools.description")
        return Function(name, description, None if schema is None else as_dict(schema), given.get("strict") is True)

    def media(self, label: str, *, is_image: bool, source: Any, mime_type: Any = "", name: Any = "") -> Media:
        """`source` is a URL, a data URL or bare base64."""
        text, name, mime_type = as_text(source), as_text(name), as_text(mime_type)
        head, data, url = text[:256].lower(), text, ""
        if head.startswith("data:"):
            head, _, data = text.partition(",")
            mime_type = head[5:].partition(";")[0]
            if not head.lower().endswith(";base64"):
                self.cannot(f"{label} that is not base64")
        elif "://" in head:
            data, url = "", text
        mime_type = mime_type.lower() or _guess(name) or _guess(url.partition("#")[0].partition("?")[0])
        if not (data or url):
            self.cannot(f"{label} that the provider holds")
        elif not is_image and mime_type != PDF:
            self.cannot(f"{label} that is not known to be a PDF")
        return Media(label, is_image, mime_type.replace("image/jpg", "image/jpeg"), data, url, name)

    def limits(self, max_tokens: Any, stops: Any = None) -> None:
        listed: Iterable[Any] = stops if type(stops) is list else () if stops is None else (stops,)
        self.prompt.stops = [stop for each in listed if (stop := self.text(each, "stop"))]
        if type(max_tokens) is int:
            self.prompt.max_tokens = max_tokens
        elif max_tokens is not None:
            self.cannot("a limit on tokens that is not a whole number")


def _guess(name: str) -> str:
    if name.lower().endswith(".webp"):  # not in the table of Python 3.11
        return "image/webp"
    return (name and mimetypes.guess_type(name)[0]) or ""
