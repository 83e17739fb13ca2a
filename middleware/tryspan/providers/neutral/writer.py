"""Writing an answer in one API's format, whole or as the events of a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ...core.json_values import as_object
from ...core.values import Category, Json, Outcome, State, Usage
from ...streams.events import Kind

Events = Iterable[Json | None]
"""None is the mark that ends a stream, in an API that has one."""


@dataclass
class Block:
    """A run of text, refusal or reasoning, or one tool call."""

    kind: Kind
    index: int
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def arguments(self) -> Json:
        """For an API that sends them as an object, and so cannot send broken ones."""
        return as_object(self.text) or {}


class Writer:
    """One answer. For a stream call `start`, then `open` and `add` for each block, and then `finish`."""

    request_id_header: ClassVar = "x-request-id"
    keep_alive: ClassVar = b": keep-alive\n\n"

    def __init__(self, request: Json, tag: str, model: str, created: int) -> None:
        """`tag` makes the IDs of this answer differ from those of any other."""
        self.request, self.tag, self.model, self.created = request, tag, model, created
        self.blocks: list[Block] = []
        self.state = State.RUNNING
        self.usage: Usage | None = None

    def write(self, outcome: Outcome, *, keeps_empty_text: bool = False) -> Json:
        """The whole answer at once."""
        texts = (Kind.REASONING, outcome.reasoning), (Kind.TEXT, outcome.text), (Kind.REFUSAL, outcome.refusal)
        said = [(kind, "", "", text) for kind, text in texts if text]
        said += [(Kind.TOOL, call.id, call.name, call.arguments) for call in outcome.tool_calls]
        said = said or [(Kind.TEXT, "", "", "")] * keeps_empty_text
        self.blocks = [Block(kind, index, id, name, [text]) for index, (kind, id, name, text) in enumerate(said)]
        self.state, self.usage = outcome.state, outcome.usage
        return self.whole()

    def open(self, kind: Kind, id: str = "", name: str = "") -> Iterator[Json | None]:
        """End the latest block and begin another."""
        if self.blocks:
            yield from self.closed(self.blocks[-1])
        self.blocks.append(Block(kind, len(self.blocks), id, name))
        yield from self.opened(self.blocks[-1])

    def add(self, piece: str) -> Events:
        """Add to the latest block."""
        block = self.blocks[-1]
        block.pieces.append(piece)
        return (event,) if (event := self.delta(block, piece)) else ()

    def finish(self, state: State, usage: Usage | None) -> Iterator[Json | None]:
        self.state, self.usage = state, usage
        if self.blocks:
            yield from self.closed(self.blocks[-1])
        yield from self.ending()

    def of_kind(self, kind: Kind) -> list[Block]:
        return [block for block in self.blocks if block.kind is kind]

    # For each API to fill in

    def whole(self) -> Json:
        raise NotImplementedError

    def start(self) -> Events:
        return ()

    def opened(self, block: Block) -> Events:
        return ()

    def delta(self, block: Block, piece: str) -> Json | None:
        """None if this API has no event for that."""
        raise NotImplementedError

    def closed(self, block: Block) -> Events:
        return ()

    def ending(self) -> Events:
        raise NotImplementedError

    def to_embed(self) -> list[tuple[object, int]]:
        """Each input of a request for embeddings, with the dimensions that it asks for, or 0."""
        raise NotImplementedError

    def vectors(self, vectors: Sequence[Sequence[float]], usage: Usage) -> Json:
        """The reply to such a request."""
        raise NotImplementedError

    def error(self, category: Category, message: str) -> tuple[int, Json]:
        """The status and the body by which this API reports such a failure."""
        raise NotImplementedError

    def error_event(self, category: Category, message: str) -> Json:
        return self.error(category, message)[1]
