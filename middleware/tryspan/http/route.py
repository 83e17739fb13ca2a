"""What a request's URL says about it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..core.call import Call
from ..core.dialect import BaseDialect
from ..core.json_values import loads
from ..core.request import Request, Target
from ..core.values import Json


class Route(NamedTuple):
    method: str
    path: str
    target: Target
    dialect: BaseDialect
    unread: BaseDialect
    """For a request whose body is not a JSON object."""
    read_only: bool = False
    model: str | None = None
    stream: bool = False

    def body_of(self, content: bytes) -> Json | None:
        try:
            body = loads(content) if self.dialect.operation else None
        except ValueError:
            return None
        return body if type(body) is dict else None

    def call(self, body: Json | None, content: bytes, native: Any = None, stream: bool = False, **fields: Any) -> Call:
        """`stream` counts only for an endpoint that is not inference: the others say it themselves."""
        if body is None:
            request = Request(self.method, self.path, None, {}, content, native, None, stream, self.read_only)
            return Call(request, self.unread, self.target, **fields)
        request = Request(self.method, self.path, body, {}, content, native, self.model, self.stream)
        return Call(request, self.dialect, self.target, **fields)
