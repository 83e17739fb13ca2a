"""What a dialect answers, and the answers for an endpoint that is not inference. Dialects keep no state."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from math import inf
from typing import Any, ClassVar

from ..core.dialect import BaseDialect
from ..core.errors import Fault
from ..core.json_values import as_name, as_text, dig, is_filled, loads
from ..core.values import RUNNING, Category, Failure, Json, Outcome, State, Usage
from ..streams.events import END_MARK, Event, Kind, Reason
from ..streams.machine import Machine
from ..streams.plain import plain_outcome
from ..streams.sse import UNFRAMED, Framing
from .failures import failure_of, with_retry_hints
from .neutral.api import Api
from .neutral.writer import Writer
from .reasons import meaning_of

# Of hosts and clouds, each of which serves several APIs.
_REQUEST_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
    "x-ds-trace-id",
    "x-generation-id",
    "mistral-correlation-id",
)
_MAX_REASON_CHARS = 512  # past any name, so that a cut word is still refused


def failed(failure: Failure) -> Event:
    return Kind.FAILED, failure, 0


def unreadable(message: str) -> Event:
    return failed(Failure(Category.PROTOCOL, message))


class Dialect(BaseDialect):
    """Subclass it for an API that tryspan does not know, and give an instance to `register_dialect`."""

    framing: type[Framing] = Framing
    api: ClassVar[Api | None] = None
    """For an API that calls are translated from and to."""
    writer: ClassVar[type[Writer] | None] = None
    text_head = b"data: "
    reasons: ClassVar[Mapping[str, State | Category]] = {}
    """What finish reasons mean, in lower case. One that is not here is judged by the words in it."""
    tool_reasons: ClassVar[tuple[str, ...]] = ()
    """The finish reasons that promise a tool call."""
    requests_left_headers: ClassVar[tuple[str, ...]] = ("x-ratelimit-remaining-requests",)
    expects_output = False
    """An answer with neither output nor usage is a failure."""
    ends_with_usage = False
    """In a stream with no finish reason, usage after all output and then the end mark show that it is whole."""

    def __init_subclass__(cls) -> None:
        if "frame_events" in vars(cls) and "guarded" not in vars(cls):
            cls.guarded = True  # or its cut streams would pass for whole

    # The request

    def continues(self, body: Json) -> bool:
        """It asks for the rest of an answer that an earlier reply began."""
        return False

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
        for name in self.requests_left_headers:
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

    def machine(
        self, body: Json, *, streams: bool = True, require_reason: bool = False, max_chars: float = inf
    ) -> Machine:
        """A judge for the answer to this request."""
        choices = self.choices(body)
        return Machine(
            self.usage,
            choices=choices,
            require_reason=require_reason,
            max_chars=max_chars,
            expects_output=self.expects_output,
            ends_with_usage=self.ends_with_usage,
            ignores_index=streams and choices == 1,
            continues=self.continues(body),
        )

    def read_whole(self, content: bytes, body: Json | None = None) -> tuple[Outcome, Failure | None]:
        """The outcome of a 200, by the same machine that judges streams."""
        body = body or {}
        try:
            data = loads(content)
        except ValueError:
            data = None
        if data is None and content.strip() in (b"", b"null"):  # a busy server's keep-alives, and then nothing
            return RUNNING, Failure(Category.SERVER_ERROR, "the server answered 200, but with nothing")
        try:
            events = self._error_in(data) or [*self.whole_events(data), *self.flaws(data, body), END_MARK]
        except Fault as fault:
            return RUNNING, fault.failure
        if self.choices(body) == 1 and (outcome := plain_outcome(events, self.usage)):
            return outcome, None
        machine = self.machine(body, streams=False)
        try:
            machine.accept(events)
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

    def plain_text(self, data: Any) -> object:
        """The text of an event that starts with `text_head` and says nothing else. It may raise on any other."""
        return None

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

    def flaws(self, data: Json, body: Json) -> list[Event]:
        """The failure of a whole reply that does not give what the request `body` asked for."""
        return []

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        """What one event of a stream says. `opening`: there has been no output yet, so `started` is allowed."""
        raise NotImplementedError

    def usage(self, raw: Json) -> Usage | None:
        """Raises `Fault` if the numbers are impossible, and the answer then has no usage."""
        return None

    def reason(self, word: Any, choice: int = 0) -> Event:
        return Kind.REASON, _reason(self, as_text(word)[:_MAX_REASON_CHARS]), choice

    def _error_in(self, data: Any) -> list[Event]:
        first = data[0] if type(data) is list and data else data
        if type(first) is dict:
            nested = "error" in first and is_filled(first["error"])
            nested = nested or ("base_resp" in first and bool(dig(first, "base_resp.status_code")))  # MiniMax
            if nested or first.get("object") == "error" or first.get("type") == "error":
                return [failed(failure_of(data))]
        return [] if type(data) is dict else [unreadable("the server answered 200, but not with a JSON object")]


@lru_cache(maxsize=256)
def _reason(dialect: Dialect, word: str) -> Reason:
    known = word.lower()
    meaning = dialect.reasons.get(known) or meaning_of(word)
    name = as_name(word.replace(": ", ":"))  # as in "content_filter: PROHIBITED_CONTENT"
    return Reason(name, meaning, known in dialect.tool_reasons)


def started(data: Json, id_field: str = "id", model_field: str = "model") -> Event:
    return Kind.STARTED, (as_name(data.get(id_field)), as_name(data.get(model_field))), 0


def usage_events(raw: Any) -> list[Event]:
    return [(Kind.USAGE, raw, 0)] if raw and type(raw) is dict else []
