"""What the kernel and the middlewares ask about an API. `tryspan.Dialect` adds the reading of replies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

from .prompt import Prompt
from .values import Failure, Json, Outcome

MAX_CHARS = 256
_MAX_ITEMS = 16


class Watcher:
    """Follows the events of one stream that is passed on unguarded."""

    outcome: Outcome
    """If it is `running` when the stream ends, the stream was cut."""
    failure: Failure | None = None
    """As things stand. A later event may take it back."""

    def see(self, event: Json) -> None:
        raise NotImplementedError


class BaseDialect:
    operation = ""
    """The GenAI operation name. Empty for an endpoint that is not inference."""
    guarded = False
    """Its streams have an end that `StreamGuard` can check."""
    reads_replies = False
    """It is not inference, and yet `read_whole` is to be asked."""
    parameters: ClassVar[Mapping[str, tuple[str, type]]] = {}
    """For a field of the request, the span attribute that shows it and the type that it must have."""

    def __repr__(self) -> str:
        return type(self).__name__

    @property
    def uses_a_model(self) -> bool:
        """Its requests cost money."""
        return bool(self.operation) or self.reads_replies

    # The request

    def has_side_effects(self, body: Json) -> bool:
        return False

    def may_be_queued(self, body: Json) -> bool:
        """It asks for a reply before the answer is finished."""
        return False

    def held_by_account(self, body: Json) -> Iterator[object]:
        """The IDs in it of what one account holds, such as a file or an earlier response. Only strings count."""
        return iter(())

    def needs_provider_state(self, body: Json) -> bool:
        """It names something that only this provider has, so no other could answer it."""
        return any(self.held_by_account(body))

    def stores_reply(self, body: Json) -> bool:
        """A later request may name this one's reply by its ID."""
        return False

    def choices(self, body: Json) -> int:
        return 1

    def asking_for_usage(self, body: Json) -> Json | None:
        """The fields to set so that the stream reports usage. None if it will anyway."""
        return None

    @cached_property
    def _parameters_by_field(self) -> dict[str, list[tuple[str, str, type]]]:
        by_field: dict[str, list[tuple[str, str, type]]] = {}
        for path, (name, kind) in self.parameters.items():
            by_field.setdefault(path.partition(".")[0], []).append((path, name, kind))
        return by_field

    def parameters_in(self, body: Json) -> Iterator[tuple[str, Any]]:
        """Those of `parameters` that the request has, by the name of their attribute."""
        for path, name, kind in (each for field in body for each in self._parameters_by_field.get(field, ())):
            value: Any = body.get(path)
            if value is None and "." in path:
                outer, _, inner = path.partition(".")
                value = body.get(outer)
                for step in inner.split(".") if value else ():
                    value = value.get(step) if type(value) is dict else None
            if value is None:
                continue
            if kind is list:
                items = value if type(value) is list else [value]
                yield name, [item[:MAX_CHARS] for item in items[:_MAX_ITEMS] if type(item) is str]
            elif kind is str and type(value) is str:
                is_format = name == "gen_ai.output.type"
                yield name, ("json" if "json" in value else "text") if is_format else value[:MAX_CHARS]
            elif value == 1 and name == "gen_ai.request.choice.count":
                continue
            elif kind is not str and type(value) in (int, float) and abs(value) < 2**63:
                yield name, kind(value)

    def prompt(self, body: Json) -> Prompt:
        """The request in the neutral form."""
        return Prompt()

    # The reply

    def request_id(self, headers: Mapping[str, str]) -> str | None:
        raise NotImplementedError

    def request_id_in_body(self, outcome: Outcome, failure: Failure | None) -> str | None:
        return failure.request_id if failure else None

    def requests_left(self, headers: Mapping[str, str]) -> int | None:
        """The provider's own count, for this key and model."""
        return None

    def with_retry_hints(self, failure: Failure, headers: Mapping[str, str], now: float) -> Failure:
        """`failure`, with what the headers say about trying again. `now` is the wall clock, in seconds."""
        raise NotImplementedError

    def read_error(self, status: int, headers: Mapping[str, str], content: bytes) -> Failure:
        raise NotImplementedError

    def read_whole(self, content: bytes, body: Json | None = None) -> tuple[Outcome, Failure | None]:
        """The outcome of a 200 that is not streamed. `body` is the request's."""
        raise NotImplementedError

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json] | None:
        """For genai-prices to read the details: its names for the provider and the API, and a reply with this usage."""
        return None

    def watcher(self, headers: Mapping[str, str]) -> Watcher | None:
        """For a stream that has no one end, and so cannot be guarded."""
        return None

    def is_whole(self, text: bytes) -> bool:
        """Whether a piece of JSON is all there."""
        raise NotImplementedError
