"""Reads one stream: bytes go in, and the frames that may reach the caller come out, one step at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from jiter import from_json

from ..core.errors import Fault, over_limit
from ..core.values import Category, Failure, Json
from .events import Event, Kind
from .machine import Machine, Phase
from .sse import UNFRAMED, Framing

MAX_BYTES = 128 * 1024 * 1024
MAX_HELD_BYTES = 256 * 1024 * 1024  # some 300,000 usual events
_FRAME_OVERHEAD = 512  # what a small frame really takes in memory once it is parsed
# Looked up once: in Python 3.11 each look-up of a member is a call, and these run for every chunk.
_NEW, _OPEN, _STARTED, _USAGE, _FAILED = Phase.NEW, Phase.OPEN, Kind.STARTED, Kind.USAGE, Kind.FAILED
_MOST_MISSES = 16
_CUT = Failure(Category.STREAM_INTERRUPTED, "the stream ended in the middle of an event")


class FrameDialect(Protocol):
    """What reading a stream asks of a `tryspan.Dialect`."""

    framing: type[Framing]
    text_head: bytes

    def is_event_stream(self, headers: Mapping[str, str]) -> bool: ...
    def read_frame(self, name: bytes, text: bytes, opening: bool) -> tuple[Any, list[Event]]: ...
    def plain_text(self, data: Any) -> object: ...
    def is_whole(self, text: bytes) -> bool: ...
    def is_usage_only(self, data: Any) -> bool: ...
    def shows_failure(self, data: Any) -> bool: ...
    def machine(self, body: Json, *, require_reason: bool, max_chars: float) -> Machine: ...


class StreamReader:
    """Frames are judged only as the caller asks for them, so that the record says what the caller has seen."""

    def __init__(
        self,
        dialect: FrameDialect,
        machine: Machine,
        *,
        max_events: int,
        hide_usage: bool,
        scrub: Callable[[bytes], bytes],
    ) -> None:
        self.machine = machine
        self.blocks: deque[bytes] = deque()
        """Arrived, and not judged yet."""
        self.ready: deque[tuple[bytes, Any]] = deque()
        """Judged and fit to pass on: the bytes, and their parsed data."""
        self._dialect, self._framing = dialect, dialect.framing()
        self._max_events, self._hide_usage, self._scrub = max_events, hide_usage, scrub
        self._events = 0
        self._text_head, self._plain_text, self._misses = dialect.text_head, dialect.plain_text, 0
        self._held_bytes = 0

    def feed(self, chunk: bytes) -> None:
        framing = self._framing
        if self.machine.is_amid_text and not framing.pending and self._pass_text(chunk):
            return
        self.blocks += framing.split(chunk)
        if framing.pending and len(framing.pending) > MAX_BYTES:
            raise over_limit("frame_bytes", MAX_BYTES, len(framing.pending))

    def _pass_text(self, raw: bytes) -> bool:
        """Take `raw` if it is one event with nothing but more text, as nearly all are. The long way does the same."""
        text = raw.removeprefix(self._text_head)
        if self.ready or len(text) == len(raw) or text[-2:] != b"\n\n" or text.count(b"\n") != 2:
            return False
        try:
            piece = self._plain_text(data := from_json(text))
        except (ValueError, LookupError, TypeError, AttributeError):
            piece = None
        if piece and type(piece) is str and self._events < self._max_events:
            self._events += 1
            self.machine.add_text(piece)
            self.ready.append((raw, data))
            return True
        self._misses += 1
        if self._misses > _MOST_MISSES:  # a stream of another shape is not parsed twice for long
            self._text_head = b""
        return False

    def step(self) -> bool:
        """Judge the next block, and say whether it was a real event and not a keep-alive."""
        block = self.blocks.popleft()
        if self.machine.is_amid_text and self._pass_text(block + b"\n\n"):
            return True
        raw, name, text = self._framing.frame(block)
        data, real = None, False
        if text:
            machine = self.machine
            phase = machine.phase
            self._events += 1
            if self._events > self._max_events:
                raise over_limit("max_events", self._max_events, self._events)
            data, events = self._dialect.read_frame(name, text, phase is _NEW or phase is _OPEN)
            if events:
                last = events[-1][0]
                if last is _FAILED:
                    return self._fail(raw, name, text)
                machine.accept(events)
                real = last is not _STARTED or phase is _NEW
                if last is _USAGE and self._hide_usage and self._dialect.is_usage_only(data):
                    return real
        if raw:
            if self.ready:  # the caller is not reading, so frames are being held
                self._held_bytes += len(raw) + _FRAME_OVERHEAD
                if self._held_bytes > MAX_HELD_BYTES:
                    raise over_limit("held_bytes", MAX_HELD_BYTES, self._held_bytes)
            self.ready.append((raw, data))
        return real

    def end(self) -> None:
        """The body has ended cleanly."""
        tail = bytes(self._framing.pending)
        self._framing.pending.clear()
        if tail.strip():
            _, name, text = self._framing.frame(tail)
            # A last frame may lack its blank line. One that lacks more was cut.
            if not (self._dialect.is_whole(text) or text[:1] == b"<" or (name != UNFRAMED and tail[:1] == b":")):
                return self.broke(_CUT)
            self.blocks.append(tail)
            self.step()
        return self._finish()

    def broke(self, failure: Failure) -> None:
        """The body has ended badly, which is no loss if the answer was whole by then."""
        if self.machine.settled or self.machine.phase is Phase.FINISHED:
            return self._finish()
        if failure.category is Category.CONNECTION:
            failure = failure.replace(category=Category.STREAM_INTERRUPTED)
        return self.machine.accept([(Kind.FAILED, failure, 0)])

    def _finish(self) -> None:
        self.machine.accept([(Kind.FINISHED, False, 0)])

    def _fail(self, raw: bytes, name: bytes, text: bytes) -> bool:
        if self.machine.phase is Phase.FINISHED:
            return False  # noise after a whole answer
        opening = self.machine.phase is not Phase.STREAMING
        data, events = self._dialect.read_frame(name, self._scrub(text), opening)
        if self._dialect.shows_failure(data):
            self.ready.append((self._scrub(raw), data))
        self.machine.accept(events)
        raise Fault(Failure(Category.PROTOCOL, "an event of the stream could not be read"))
