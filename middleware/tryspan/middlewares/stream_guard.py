"""`StreamGuard` holds a stream until its first output, bounds its waits, and lets it end only when it is whole."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, cast

from ..core.body import JudgedBody, StoredBody
from ..core.call import Call, Reply
from ..core.errors import Fault
from ..core.layer import Layer, Next
from ..core.options import check_count, check_number, check_type
from ..core.values import Category, Failure, Outcome, StopReason
from ..streams.machine import Phase
from ..streams.reader import FrameDialect, StreamReader

_USAGE_SECONDS = 10.0  # how long a whole answer waits for the usage that should follow it
_FINISHED = Phase.FINISHED


@dataclass(frozen=True, kw_only=True)
class StreamGuard(Layer):
    first_token_timeout: float | None = None
    idle_timeout: float | None = 1800.0
    require_finish_reason: bool = True
    ask_usage: bool | None = None
    """None: only on hosts that are known to accept the request."""
    hold: Literal["first", "all"] = "first"
    """What is kept from the caller until it has come: the first output, or the whole stream."""
    max_events: int = 1_000_000
    max_text_chars: int = 32_000_000

    place = "StreamGuard"
    judges = True

    def __post_init__(self) -> None:
        check_number("first_token_timeout", self.first_token_timeout)
        check_number("idle_timeout", self.idle_timeout)
        check_type("require_finish_reason", self.require_finish_reason, bool, optional=False)
        check_type("ask_usage", self.ask_usage, bool)
        if self.hold not in ("first", "all"):
            raise ValueError('hold must be "first" or "all"')
        check_count("max_events", self.max_events, optional=False)
        check_count("max_text_chars", self.max_text_chars, optional=False)

    def bounds_silence(self, call: Call) -> bool:
        return self.first_token_timeout is not None and call.stream

    def prepare(self, call: Call) -> Call:
        wanted = call.target.usage_on_request if self.ask_usage is None else self.ask_usage
        if wanted and call.stream and (asking := call.dialect.asking_for_usage(call.request.body or {})):
            call = call.with_body(**asking)
            return call.replace(request=call.request.replace(hides_usage=True))
        return call

    def __call__(self, call: Call, next: Next) -> Awaitable[Reply]:
        return self._guard(self.prepare(call), next) if call.stream and call.dialect.guarded else next(call)

    async def _guard(self, call: Call, next: Next) -> Reply:
        dialect = cast(FrameDialect, call.dialect)
        idle = inf if self.idle_timeout is None else self.idle_timeout
        first_by = call.clock.now() + (idle if self.first_token_timeout is None else self.first_token_timeout)
        reply = await next(call.replace(answer_by=min(call.answer_by, first_by)))
        if reply.failure or (reply.status or 0) >= 300 or not dialect.is_event_stream(reply.headers):
            return reply
        machine = dialect.machine(
            call.request.body or {}, require_reason=self.require_finish_reason, max_chars=self.max_text_chars
        )
        scrub = key.scrub if (key := reply.credential or call.credential) else bytes
        reader = StreamReader(
            dialect, machine, max_events=self.max_events, hide_usage=call.request.hides_usage, scrub=scrub
        )
        body = GuardedBody(call, reply, reader, first_by, idle, idle_at_first=self.first_token_timeout is None)
        holds_all = self.hold == "all"
        if (holds_all or call.repeatable) and (failure := await body.hold(to_the_end=holds_all)):
            return call.failed(reply.replace(outcome=machine.outcome().replace(text=""), content=b""), failure)
        return reply.replace(body=body, content=b"")


class GuardedBody(JudgedBody):
    """Gives one frame for each `read`."""

    def __init__(
        self, call: Call, reply: Reply, reader: StreamReader, first_by: float, idle: float, *, idle_at_first: bool
    ) -> None:
        self.data: Any = None
        """The parsed data of the frame that was read last."""
        self.dialect: Any = call.dialect
        self.said = reader.machine.first
        self._now = call.clock.now
        self._call, self._reply, self._reader = call, reply, reader
        self._body = reply.body or StoredBody(reply.content)
        self._attempt = reply.attempt
        self._cutoff = self._attempt.cutoff if self._attempt else call.deadline
        self._idle, self._idle_at_first = idle, idle_at_first
        # Spent only while waiting for the server, so that a slow reader trips nothing.
        self._silence_left = first_by - call.clock.now()
        self._holding = self._holds_all = self._had_output = self._over = False
        if self._attempt:
            self._attempt.progress = reader.machine.outcome

    def outcome(self) -> Outcome:
        return self._reader.machine.outcome()

    async def hold(self, *, to_the_end: bool) -> Failure | None:
        """Read up to the first output, or to the end. A failure before that is one which the caller need never see."""
        self._holding, self._holds_all = True, to_the_end
        await self.read()
        self._holding = False
        return self.failure

    async def read_ahead(self) -> None:
        frames = []
        with suppress(Fault):
            while raw := await self.read():
                frames.append((raw, self.data))
        self._reader.ready.extend(frames)

    async def read(self, until: float = inf) -> bytes:
        """One loop with few calls in it, since it runs for every chunk."""
        reader = self._reader
        machine, ready = reader.machine, reader.ready
        while not self._over and (self._keeps_holding() if self._holding else not ready):
            try:
                if self._cutoff < inf and self._now() >= self._cutoff:
                    self._over = True
                    reader.broke(Failure(Category.TIMEOUT, "the time for the answer ran out"))
                elif (reader.blocks or await self._receive(until)) and reader.step():
                    if machine.settled or not self._had_output:
                        self._note_progress()
                    else:
                        self._silence_left = self._idle
                if machine.phase is _FINISHED:
                    await self._drain()
                    await self._end(None)
            except Fault as fault:
                await self._end(fault.failure)
        if self._holding:
            return b""
        if ready:
            raw, self.data = ready.popleft()
            return raw
        if self.failure:
            raise Fault(self.failure)
        return b""

    async def close(self) -> None:
        if self._attempt:
            self._attempt.end()
        await self._body.close()

    def abort(self) -> None:
        if self._attempt:
            self._attempt.end()
        self._body.abort()

    def _keeps_holding(self) -> bool:
        said = self.said
        is_unseen = self._call.request.is_translated and not (said.text.tell() or said.refused or said.tools)
        return self._holds_all or not self._had_output or is_unseen

    async def _receive(self, until: float) -> bool:
        """Wait for bytes, and say whether they completed a block."""
        reader, before = self._reader, self._now()
        if before + self._silence_left < until:
            until = before + self._silence_left
        if self._holding and not self._had_output:
            until = min(until, self._call.answer_by)
        try:
            chunk = await self._body.read(until)
        except Fault as fault:
            self._over = True
            reader.broke(fault.failure)
            return False
        if chunk:
            reader.feed(chunk)
        else:
            self._over = True
            reader.end()
        if reader.ready and not self._holding:  # the chunk was text, and has been judged
            self._silence_left = self._idle
            return bool(reader.blocks)
        self._silence_left -= self._now() - before
        return bool(reader.blocks)

    async def _drain(self) -> None:
        """Read on to the end before the last frame goes out: the SDK may close there, and lose the connection."""
        reader = self._reader
        until = self._now() + self._body.linger
        try:
            while reader.blocks or (not self._over and self._now() < until):
                if reader.blocks or await self._receive(until):
                    reader.step()
        except Fault:
            if not self._holding:
                reader.ready.clear()  # without its end mark, the SDK cannot take the stream for finished
            raise

    def _note_progress(self) -> None:
        machine = self._reader.machine
        if machine.chunks and not self._had_output:
            self._had_output = True
            if self._attempt:
                self._attempt.first_output = self._now()
        if machine.settled:
            self._silence_left = min(self._idle, _USAGE_SECONDS)
        elif self._had_output or self._idle_at_first:
            self._silence_left = self._idle

    async def _end(self, failure: Failure | None) -> None:
        self._over, call = True, self._call
        if failure:
            failure = call.with_retry_hints(failure, self._reply).replace(in_stream=True)
            if not self._holding:
                seen = StopReason.OUTPUT_STARTED if call.repeatable else StopReason.UNSAFE_TO_REPEAT
                stop = StopReason.RETRY_DEADLINE_EXHAUSTED if self._now() >= call.deadline else seen
                failure = call.failed(self._reply, failure.replace(stop_reason=stop)).failure
            self.failure = failure
        if not (failure and self._holding):
            self.ended, outcome = True, self.outcome()
            if self._attempt:
                self._attempt.end(outcome, failure)
            if self.on_end:
                self.on_end(outcome, failure)
        await self._body.close()
