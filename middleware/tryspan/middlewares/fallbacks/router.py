"""A `Router` makes the request that each target of a call is sent."""

from __future__ import annotations

from ...core.call import Call
from ...core.errors import Skipped
from ...core.json_values import dumps
from .fallback import Fallback


class Router:
    """This one knows only other models at the same URL. Those of `wrap` and `Client` know other clients too."""

    def first(self, call: Call) -> Call:
        """What the call's own target is sent. Raises `Skipped` if that cannot honour it."""
        return call

    def translates(self, call: Call, fallback: Fallback) -> bool:
        return False

    def check(self, call: Call, fallback: Fallback, *, thoroughly: bool = False) -> None:
        """Raise `Skipped` if `fallback` cannot take the call. Unless `thoroughly`, `move` may yet find the same."""
        if call.dialect.needs_provider_state(call.request.body or {}):
            raise Skipped("the request names something that only the first provider has")
        if call.dialect.operation == "embeddings" and fallback.model not in (None, call.model):
            raise Skipped("the vectors of another model would not be comparable")

    async def move(self, call: Call, fallback: Fallback) -> Call:
        """The call as the fallback's client would make it. Raises `Skipped` if it cannot."""
        if fallback.client is not None or fallback.api:
            raise TypeError("a Chain of your own falls back to other models only")
        body = fallback.edited({**(call.request.body or {}), "model": fallback.model or call.model})
        return call.replace(request=call.request.replace(body=body, content=dumps(body)))
