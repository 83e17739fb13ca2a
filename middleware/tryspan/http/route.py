"""What a request's URL says about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..core.call import Call
from ..core.dialect import BaseDialect
from ..core.json_values import as_text, loads
from ..core.request import Request, Target
from ..core.values import Json

_BLANK = Call(Request("", ""), BaseDialect(), Target("", "", "", 0))  # copying it is quicker than making a new one


class Route(NamedTuple):
    method: str
    path: str
    target: Target
    dialect: BaseDialect
    unread: BaseDialect
    """For a request whose body is not a JSON object."""
    safe_to_repeat: bool | Callable[[Json], bool] = False
    """Whether a request that is not inference may be sent twice, or a function that tells from its body."""
    model: str | None = None
    stream: bool = False

    def body_of(self, content: bytes, read: Any = None) -> Json | None:
        """`read` is what `content` reads as, if that is known."""
        if not self.dialect.operation:
            return None
        return read if type(read) is dict else _object_in(content)

    def call(
        self,
        body: Json | None,
        content: bytes,
        native: Any = None,
        stream: bool = False,
        idempotency_key: str | None = None,
        form: Iterable[Any] = (),
        **fields: Any,
    ) -> Call:
        """`stream` counts only for an endpoint that is not inference: the others say it themselves.

        `form` has the fields of a multipart body.
        """
        method, path, safe_to_repeat = self.method, self.path, self.safe_to_repeat
        if body is None:
            safe_to_repeat = safe_to_repeat(_object_in(content) or {}) if callable(safe_to_repeat) else safe_to_repeat
            model = _model_in(content, form) if self.unread.uses_a_model else None
            request = Request(method, path, None, {}, content, native, model, stream, safe_to_repeat, idempotency_key)
            return _BLANK.replace(request=request, dialect=self.unread, target=self.target, **fields)
        request = Request(method, path, body, {}, content, native, self.model, self.stream, False, idempotency_key)
        return _BLANK.replace(request=request, dialect=self.dialect, target=self.target, **fields)


def _model_in(content: bytes, form: Iterable[Any]) -> str | None:
    fields = _object_in(content) or {each.name: getattr(each, "value", None) for each in form}
    return as_text(fields.get("model")) or None


def _object_in(content: bytes) -> Json | None:
    try:
        body = loads(content)
    except ValueError:
        return None
    return body if type(body) is dict else None
