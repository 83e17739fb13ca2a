"""A fallback's own client makes the request again, up to `send`, with its URL, headers and signature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.call import Call
from ..http.proxy import CAPTURING, Captured, Guard
from ..middlewares.fallbacks import Fallback
from .seam import Seam, seam_of


class Rerouter:
    def __init__(self, seam: Seam) -> None:
        self._seam = seam
        self._clients: dict[int, Any] = {}

    def add(self, first: Any, fallback: Fallback, guard_for: Callable[[Any, bool], Guard]) -> None:
        client = fallback.client
        if client is not None:
            if seam_of(client) is not self._seam:
                raise TypeError(f"a fallback must be a client of {self._seam.package} too")
            self._seam.check(client)
            if self._seam.kind_of(client) != self._seam.kind_of(first):
                raise TypeError(f"a fallback must be {self._seam.kind_of(first)}, like the wrapped client")
        if fallback.model and "/deployments/" in self._seam.describe(client or first)[1]:
            raise TypeError("this client's URL names a deployment, which model= cannot change; use a client for each")
        guard = guard_for(first if client is None else client, bool(fallback.pool))
        if client is not None:
            self._clients[id(fallback)] = self._seam.guarded(client, guard)

    async def __call__(self, call: Call, fallback: Fallback) -> Call:
        token = CAPTURING.set(True)
        try:
            sending = self._seam.resend(self._clients.get(id(fallback)), call, fallback.model or call.model)
            if not call.blocking:
                await sending
        except Captured as captured:
            return captured.call
        finally:
            CAPTURING.reset(token)
        raise RuntimeError("the fallback's client answered without sending a request")
