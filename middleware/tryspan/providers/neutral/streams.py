"""A guarded stream that reaches the caller in other bytes than it came in."""

from __future__ import annotations

from collections import deque
from math import inf
from typing import Any, cast

from ...core.body import JudgedBody
from ...core.call import Call, Reply
from ...core.errors import Fault
from ...core.values import Failure, Json, Outcome, StopReason
from ...middlewares.stream_guard import GuardedBody
from ...streams.reader import FrameDialect


class RewrittenBody(JudgedBody):
    """Gives one frame for each `read`, in the framing of the caller's dialect. As it is, it changes only that."""

    def __init__(self, inner: GuardedBody, call: Call) -> None:
        self.inner = inner
        self.dialect: Any = call.dialect
        self.data: Any = None
        """The data of the frame that was read last."""
        self.ready: deque[Json | None] = deque()
        self._encode = cast(FrameDialect, call.dialect).framing.encode

    def in_callers_terms(self, failure: Failure) -> Failure:
        return failure

    def outcome(self) -> Outcome:
        return self.inner.outcome()

    async def read(self, until: float = inf) -> bytes:
        ready = self.ready
        while not (ready or self.ended):
            try:
                if self.take(await self.inner.read(until)):
                    self._end(None)
            except Fault as fault:
                failure = self.in_callers_terms(fault.failure)
                self._end(failure.replace(in_stream=True, stop_reason=failure.stop_reason or StopReason.OUTPUT_STARTED))
        if ready:
            self.data = ready.popleft()
            return self._encode(self.data)
        if self.failure:
            raise Fault(self.failure)
        return b""

    def take(self, frame: bytes) -> bool:
        """Add to `ready` for what `inner` has just given, and say whether that was all."""
        if frame and self.inner.data is not None:
            self.ready.append(self.inner.data)
        return not frame

    async def read_ahead(self) -> None:
        await self.inner.read_ahead()

    async def close(self) -> None:
        await self.inner.close()

    def abort(self) -> None:
        self.inner.abort()

    def _end(self, failure: Failure | None) -> None:
        self.ended, self.failure = True, failure
        if self.on_end:
            self.on_end(self.outcome(), failure)


def reframed_reply(call: Call, reply: Reply) -> Reply:
    """For a target with the caller's API but another framing, as a cloud may have."""
    if not isinstance(reply.body, GuardedBody):
        return reply
    return reply.replace(body=RewrittenBody(reply.body, call))
