"""A target's answer, given to the caller in the caller's own API."""

from __future__ import annotations

import os
from collections.abc import Iterator
from io import StringIO

from ...core.call import Call, Reply
from ...core.errors import Fault
from ...core.json_values import as_object, dumps
from ...core.values import Category, Failure, Json, Outcome, State
from ...middlewares.stream_guard import GuardedBody
from ...streams.choice import PartialToolCall
from ...streams.events import Kind
from .api import OUR_MARK
from .conversation import Conversation, is_portable_id
from .streams import RewrittenBody
from .writer import Writer

_NOT_AN_OBJECT = Failure(Category.PROTOCOL, "the arguments of a tool call are not a JSON object")
_NOTHING_LEFT = Failure(Category.PROTOCOL, "the answer is only an image or audio, which has no translation")
_CHANGED = Failure(Category.PROTOCOL, "the provider changed a tool call that it had begun to send")
_ABOUT_THE_BYTES = ("content-length", "content-encoding", "content-type", "transfer-encoding")


def translated_reply(call: Call, conversation: Conversation, reply: Reply) -> Reply:
    """`call` is the caller's own. One that asked for JSON gets none of the model's commentary before it."""
    attempt, body = reply.attempt, reply.body
    outcome = body.outcome() if isinstance(body, GuardedBody) else reply.outcome or Outcome(State.COMPLETED)
    model = outcome.model or (attempt and attempt.call.model) or ""
    kind: type[Writer] = call.dialect.writer  # type: ignore[attr-defined]
    writer = kind(call.request.body or {}, OUR_MARK + os.urandom(12).hex(), model, call.clock.time_ns() // 10**9)
    headers = {name: value for name, value in reply.headers.items() if name not in _ABOUT_THE_BYTES}
    headers["content-type"] = "text/event-stream" if body else "application/json"
    if attempt and attempt.request_id:
        headers[writer.request_id_header] = attempt.request_id
    ids, wants_json = _CallIds(conversation.call_ids), conversation.prompt.output is not None
    if isinstance(body, GuardedBody):
        return reply.replace(headers=headers, body=_TranslatedBody(body, call, writer, ids, wants_json))
    if flaw := _flaw_of(outcome):
        return call.failed(reply.replace(headers=headers, content=b""), flaw)
    outcome = ids.given_to(_answer_only(outcome) if wants_json else outcome)
    return reply.replace(headers=headers, content=dumps(writer.write(outcome)), outcome=outcome)


def _answer_only(outcome: Outcome) -> Outcome:
    return outcome.replace(text=outcome.text[outcome.answer_start :], answer_start=0)


def _flaw_of(outcome: Outcome) -> Failure | None:
    """Why the translation of a target's completed answer would not be a completed answer."""
    if outcome.state is not State.COMPLETED:
        return None
    if outcome.has_media and not (outcome.text or outcome.tool_calls):
        return _NOTHING_LEFT
    calls = (each for each in outcome.tool_calls if each.is_function)
    return _NOT_AN_OBJECT if any(as_object(each.arguments) is None for each in calls) else None


class _CallIds:
    """A tool call keeps its ID if every API would take it back, and otherwise gets a new one."""

    def __init__(self, used: set[str]) -> None:
        self._used, self._given = set(used), dict[int, str]()

    def of(self, position: int, own: str) -> str:
        if position not in self._given:
            is_fit = own not in self._used and is_portable_id(own)
            self._given[position] = own if is_fit else f"call_{os.urandom(12).hex()}"
            self._used.add(self._given[position])
        return self._given[position]

    def given_to(self, outcome: Outcome) -> Outcome:
        """Without what only the target's own API has: reasoning, and calls of its built-in tools."""
        numbered = enumerate(outcome.tool_calls)
        calls = [each.replace(id=self.of(at, each.id)) for at, each in numbered if each.name and each.is_function]
        return outcome.replace(tool_calls=tuple(calls), reasoning="")


class _Tail:
    """Reads what has been added to a buffer since the last time."""

    def __init__(self, buffer: StringIO) -> None:
        self.buffer, self.position = buffer, 0

    def read(self) -> str:
        buffer = self.buffer
        if buffer.tell() == self.position:
            return ""
        buffer.seek(self.position)
        piece = buffer.read()
        self.position += len(piece)
        return piece


class _TranslatedBody(RewrittenBody):
    """Follows what the state machine has made of the stream, so that the target's quirks are already dealt with."""

    def __init__(self, inner: GuardedBody, call: Call, writer: Writer, ids: _CallIds, wants_json: bool) -> None:
        super().__init__(inner, call)
        self._wants_json = wants_json
        self._writer, self._ids, self._said = writer, ids, inner.said
        self._texts = (Kind.TEXT, _Tail(self._said.text)), (Kind.REFUSAL, _Tail(self._said.refusal))
        self._open: Kind | None = None
        self._tools_done = self._checked = 0
        self._arguments = _Tail(StringIO())
        writer.usage = inner.outcome().usage
        self.ready += writer.start()

    def outcome(self) -> Outcome:
        outcome = _answer_only(self.inner.outcome()) if self._wants_json else self.inner.outcome()
        return outcome if outcome.state is State.RUNNING else self._ids.given_to(outcome)

    def take(self, frame: bytes) -> bool:
        is_last, tools = not frame or (self.inner.ended and not self.inner.failure), self._said.tools
        if self._wants_json:
            said, text = self._said, self._texts[0][1]
            text.position = said.text.tell() if said.is_commenting else max(text.position, said.answer_start)
        while self._open is not Kind.TOOL or self._go_on_with(tools[self._tools_done], is_last):
            for kind, tail in self._texts:
                if piece := tail.read():
                    if self._open is not kind:
                        self._open = kind
                        self.ready += self._writer.open(kind)
                    self.ready += self._writer.add(piece)
            if len(tools) == self._tools_done or not self._begin(tools[self._tools_done], is_last):
                break
        if is_last:
            self.ready += self._ending(self.outcome())
        return is_last

    def in_callers_terms(self, failure: Failure) -> Failure:
        if failure.detail is None:
            return failure
        return failure.replace(detail=self._writer.error(failure.category, failure.message)[1])

    def _begin(self, tool: PartialToolCall, is_last: bool) -> bool:
        """Whether to go on. A name is known to be whole only once the arguments have begun."""
        so_far = tool.arguments.getvalue()
        start = so_far.find("{") if so_far.lstrip()[:1] == "{" else -1
        if tool.name and tool.is_function and (is_last or start >= 0):
            self._open, self._arguments, self._checked = Kind.TOOL, _Tail(tool.arguments), 0
            self._arguments.position = len(so_far) if start < 0 else start
            self.ready += self._writer.open(Kind.TOOL, self._ids.of(self._tools_done, tool.id), tool.name)
            return True
        self._tools_done += is_last
        return is_last

    def _go_on_with(self, tool: PartialToolCall, is_last: bool) -> bool:
        """Whether the call is over. Blocks follow one another, so whatever else has come waits for that."""
        if piece := self._arguments.read():
            self.ready += self._writer.add(piece)
        has_more = len(self._said.tools) > self._tools_done + 1
        has_more = has_more or any(tail.buffer.tell() > tail.position for _, tail in self._texts)
        if not is_last:
            size = self._arguments.position
            if not (has_more and tool.closed and size >= 2 * self._checked):  # doubling keeps the time linear
                return False
            self._checked = size
            if not tool.is_whole():
                return False
        if rest := self._rest_of(tool):
            self.ready += self._writer.add(rest)
        self._open, self._tools_done = None, self._tools_done + 1
        return True

    def _rest_of(self, tool: PartialToolCall) -> str:
        """A provider may send the arguments once more as a whole, and they may then have grown."""
        block, whole = self._writer.blocks[-1], tool.call().arguments.lstrip()
        whole = "{}" if as_object(whole) == {} and whole[:1] != "{" else whole  # such as null
        if block.name == tool.name and whole.startswith(sent := block.text):
            return whole[len(sent) :]
        if block.name == tool.name and as_object(whole) == as_object(block.text) is not None:
            return ""
        raise Fault(_CHANGED)

    def _ending(self, outcome: Outcome) -> Iterator[Json | None]:
        sent = [(block.name, as_object(block.text)) for block in self._writer.of_kind(Kind.TOOL)]
        if flaw := _flaw_of(self.inner.outcome()):
            raise Fault(flaw)
        if sent != [(each.name, as_object(each.arguments)) for each in outcome.tool_calls]:
            raise Fault(_CHANGED)
        return self._writer.finish(outcome.state, outcome.usage)
