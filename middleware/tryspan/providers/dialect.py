"""What a dialect answers, and the answers for an endpoint that is not inference. Dialects keep no state."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar

from ..core.dialect import BaseDialect
from ..core.errors import Fault
from ..core.json_values import as_dicts, as_name, as_text, is_filled, loads
from ..core.values import Category, Failure, Json, Outcome, State, Usage
from ..streams.events import END_MARK, Event, Kind, Reason
from ..streams.machine import Machine
from ..streams.sse import UNFRAMED, Framing
from .failures import failure_of, with_retry_hints
from .messages import messages_of, parts_of

_REQUEST_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
    "x-ds-trace-id",
    "x-generation-id",
    "mistral-correlation-id",
)
_REQUESTS_LEFT_HEADERS = (
    "x-ratelimit-remaining-requests",
    "anthropic-ratelimit-requests-remaining",
    "x-ratelimit-remaining-req-minute",
)
_MAX_REASON_CHARS = 512  # past any name, so that a cut word is still refused
_TOOL_SECRETS = ("headers", "authorization", "server_url", "mcpServers")


def failed(failure: Failure) -> Event:
    return Kind.FAILED, failure, 0


def unreadable(message: str) -> Event:
    return failed(Failure(Category.PROTOCOL, message))


class Dialect(BaseDialect):
    """Subclass it for an API that tryspan does not know, and give an instance to `register_dialect`."""

    framing: type[Framing] = Framing
    reasons: ClassVar[Mapping[str, State | Category]] = {}
    """The finish reasons that do not mean `completed`."""

    def __init_subclass__(cls) -> None:
        if "frame_events" in vars(cls) and "guarded" not in vars(cls):
            cls.guarded = True  # or its cut streams would pass for whole

    # The request

    def prompt(self, body: Json) -> tuple[Any, Any, Any]:
        """The system instructions, the messages and the tools, as they were sent."""
        return None, None, None

    def prompt_parts(self, body: Json) -> tuple[list[Json], list[Json], list[Json]]:
        instructions, messages, tools = self.prompt(body)
        # A remote tool's definition can hold the headers and tokens for its server.
        shown = [{name: tool[name] for name in tool if name not in _TOOL_SECRETS} for tool in as_dicts(tools)]
        return parts_of(instructions), messages_of(messages), shown

    # The reply

    def is_event_stream(self, headers: Mapping[str, str]) -> bool:
        """For inference, whatever the headers say: a reply that is no stream must fail, and not pass unchecked."""
        return True

    def request_id(self, headers: Mapping[str, str]) -> str | None:
        for name in _REQUEST_ID_HEADERS:
            if name in headers:
                return as_name(headers[name]) or None
        return None

    def requests_left(self, headers: Mapping[str, str]) -> int | None:
        for name in _REQUESTS_LEFT_HEADERS:
            if name in headers and (count := headers[name][:15]).isdecimal():
                return int(count)
        return None

    def with_retry_hints(self, failure: Failure, headers: Mapping[str, str], now: float) -> Failure:
        return with_retry_hints(failure, headers, now)

    def read_error(self, status: int, headers: Mapping[str, str], content: bytes) -> Failure:
        try:
            payload = loads(content)
        except ValueError:
            is_page = content.lstrip()[:1] == b"<"
            if is_page:
                return failure_of(None, status, headers).replace(from_intermediary=True)
            payload = {"error": content[:1000].decode(errors="replace")}
        return failure_of(payload, status, headers)

    def read_whole(self, content: bytes) -> tuple[Outcome, Failure | None]:
        """The outcome of a 200, by the same machine that judges streams."""
        machine = Machine(self._usage_if_possible, require_reason=False)
        try:
            data = loads(content)
        except ValueError:
            data = None
        try:
            machine.accept(self._error_in(data) or [*self.whole_events(data), END_MARK])
        except Fault as fault:
            return machine.outcome().replace(text=""), fault.failure
        return machine.outcome(), None

    def read_frame(self, name: bytes, text: bytes, opening: bool) -> tuple[Any, list[Event]]:
        """The parsed data and its events; none for a keep-alive. `opening`: there has been no output yet."""
        if text[:6] == b"[DONE]":
            return None, [END_MARK]
        try:
            data = loads(text)
        except ValueError:
            if name != b"error":
                return None, [unreadable("an event of the stream is not JSON")]
            data = {"error": text.decode(errors="replace")}
        if name == b"error":
            return data, [failed(failure_of(data))]
        if events := self._error_in(data):
            return data, events
        if name == UNFRAMED:
            return data, [unreadable("the server sent one whole reply, and not the stream that was asked for")]
        return data, self.frame_events(data, opening)

    def is_whole(self, text: bytes) -> bool:
        """Whether the data of an unfinished frame is all there."""
        with suppress(ValueError):
            return text.strip() == b"[DONE]" or type(loads(text)) in (dict, list)
        return False

    def is_usage_only(self, data: Any) -> bool:
        return False

    def shows_failure(self, data: Any) -> bool:
        """Whether the SDK hands this failing event to the caller, who then sees it before the exception."""
        return False

    def whole_events(self, data: Json) -> list[Event]:
        """What a whole reply says, from `started` on."""
        return [started(data)]

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        """What one event of a stream says. `opening`: there has been no output yet, so `started` is allowed."""
        raise NotImplementedError

    def usage(self, raw: Json) -> Usage | None:
        """Raises `Fault` if the numbers are impossible."""
        return None

    def reason(self, word: Any, choice: int = 0) -> Event:
        return Kind.REASON, _reason(self, as_text(word)[:_MAX_REASON_CHARS]), choice

    def _error_in(self, data: Any) -> list[Event]:
        first = data[0] if type(data) is list and data else data
        if type(first) is dict:
            nested = "error" in first and is_filled(first["error"])
            if nested or first.get("object") == "error" or first.get("type") == "error":
                return [failed(failure_of(data))]
        return [] if type(data) is dict else [unreadable("the server answered 200, but not with a JSON object")]

    def _usage_if_possible(self, raw: Json) -> Usage | None:
        """A reply that arrived whole is not thrown away for its usage."""
        try:
            return self.usage(raw)
        except Fault:
            return None


@lru_cache(maxsize=256)
def _reason(dialect: Dialect, word: str) -> Reason:
    word = as_name(word.replace(": ", ":"))  # as in "content_filter: PROHIBITED_CONTENT"
    meanings = (dialect.reasons[part] for part in word.lower().split(":") if part in dialect.reasons)
    return Reason(word, next(meanings, State.COMPLETED))


def started(data: Json, id_field: str = "id", model_field: str = "model") -> Event:
    return Kind.STARTED, (as_name(data.get(id_field)), as_name(data.get(model_field))), 0


def usage_events(raw: Any) -> list[Event]:
    return [(Kind.USAGE, raw, 0)] if raw and type(raw) is dict else []
