"""What an agent sees of a client."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from ..core.values import AttemptRecord, Json, State, ToolCall, Usage
from ..providers.openai.chat import Chat

ChatMessages = Iterable[Any]
CHAT = Chat()


@dataclass(frozen=True)
class ChatResponse:
    content: str = field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    state: State = State.COMPLETED
    request_id: str | None = None
    provider: str = ""
    model: str | None = None
    attempts: tuple[AttemptRecord, ...] = ()
    reasoning: str = field(default="", repr=False)
    """Only where the provider wants it sent back."""
    cost: float | None = None

    @property
    def message(self) -> Json:
        """This answer as the next entry of `messages`."""
        return CHAT.as_message(self.content, self.tool_calls, self.reasoning)


class TextStream(Protocol):
    def __iter__(self) -> Iterator[str]: ...

    @property
    def response(self) -> ChatResponse: ...


class AsyncTextStream(Protocol):
    def __aiter__(self) -> AsyncIterator[str]: ...

    @property
    def response(self) -> ChatResponse: ...


@runtime_checkable
class ChatClient(Protocol):
    """What an agent depends on, so that a test can give it a stand-in."""

    def chat(self, messages: ChatMessages, **kwargs: Any) -> ChatResponse: ...

    def stream_chat(self, messages: ChatMessages, **kwargs: Any) -> TextStream: ...


@runtime_checkable
class AsyncChatClient(Protocol):
    async def chat(self, messages: ChatMessages, **kwargs: Any) -> ChatResponse: ...

    def stream_chat(self, messages: ChatMessages, **kwargs: Any) -> AsyncTextStream: ...
