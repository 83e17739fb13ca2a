"""A scripted transport for a `Chain`, with no SDK and no HTTP client."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from ..core.body import Body
from ..core.call import Call, Reply
from ..core.errors import Fault
from ..core.values import Category, Failure
from .playback import Playback
from .script import Script


class ScriptedTransport(Script):
    """Give the chain this transport's `clock` too."""

    async def __call__(self, call: Call) -> Reply:
        request, key = call.request, call.credential.secret if call.credential else None
        url, content = call.target.origin + request.path, request.content
        with _as_faults():
            playback = await self.play(
                request.method, url, content, request.headers, key, call.time_left(), call.blocking
            )
        return Reply(playback.status, playback.headers, body=_ScriptedBody(playback, call))


class _ScriptedBody(Body):
    def __init__(self, playback: Playback, call: Call) -> None:
        self._playback, self._call = playback, call

    async def read(self, until: float = inf) -> bytes:
        with _as_faults():
            return await self._playback.read(min(until, self._call.deadline) - self._call.clock.now())

    def abort(self) -> None:
        self._playback.closed = True


@contextmanager
def _as_faults() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Fault(Failure(Category.TIMEOUT, "scripted silence")) from None
    except EOFError:
        raise Fault(Failure(Category.STREAM_INTERRUPTED, "scripted cut")) from None
    except ConnectionError as error:
        sent = not isinstance(error, ConnectionRefusedError)
        raise Fault(Failure(Category.CONNECTION, "scripted connection failure", sent=sent)) from None
