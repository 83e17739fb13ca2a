"""A stream that is only watched: its bytes pass as they come, nothing is held back, and no wait is cut short."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import inf

from ..core.body import Body, JudgedBody
from ..core.dialect import Watcher
from ..core.errors import Fault, over_limit
from ..core.journal import Attempt
from ..core.json_values import as_dict, loads
from ..core.values import Category, Failure, Outcome, State
from .reader import MAX_BYTES
from .sse import Framing

_CUT = Failure(Category.STREAM_INTERRUPTED, "the stream ended before the work did")


class WatchedBody(JudgedBody):
    """If the work has failed or is unfinished when the bytes end, it raises then."""

    def __init__(self, body: Body, watcher: Watcher, attempt: Attempt | None, scrub: Callable[[bytes], bytes]) -> None:
        self._body, self._watcher, self._attempt, self._scrub = body, watcher, attempt, scrub
        self._framing = Framing()
        self._ahead: deque[bytes] = deque()
        if attempt:
            attempt.progress = self.outcome

    def outcome(self) -> Outcome:
        outcome = self._watcher.outcome
        return outcome.replace(state=State.FAILED) if self.failure else outcome

    async def read(self, until: float = inf) -> bytes:
        chunk = self._ahead.popleft() if self._ahead else await self._receive(until)
        if not chunk and self.failure:
            raise Fault(self.failure)
        return chunk

    async def read_ahead(self) -> None:
        while chunk := await self._receive(inf):
            self._ahead.append(chunk)

    async def close(self) -> None:
        await self._body.close()

    def abort(self) -> None:
        self._body.abort()

    async def _receive(self, until: float) -> bytes:
        if self.ended:
            return b""
        framing, watcher = self._framing, self._watcher
        try:
            chunk = await self._body.read(until)
            for block in framing.split(chunk or b"\n\n"):  # the last event may lack its blank line
                text = framing.frame(block)[2]
                with suppress(ValueError):
                    watcher.see(as_dict(loads(self._scrub(text) if b'"error"' in text else text)))
            if len(framing.pending) > MAX_BYTES:
                raise over_limit("frame_bytes", MAX_BYTES, len(framing.pending))
            if not chunk and watcher.outcome.state is State.RUNNING:
                watcher.failure = watcher.failure or _CUT
        except Fault as fault:
            chunk, watcher.failure = b"", fault.failure
        self.failure = watcher.failure and watcher.failure.replace(in_stream=True)
        if not chunk:
            self.ended = True
            if self._attempt:
                self._attempt.end(self.outcome(), self.failure)
            if self.on_end:
                self.on_end(self.outcome(), self.failure)
        return chunk
