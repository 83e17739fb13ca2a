"""What a call asks for, and of whom. Its model, and whether it may be repeated, follow from the body as it is now."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import Any, Self

from .clock import SYSTEM_CLOCK, Clock
from .credentials import Credential
from .dialect import BaseDialect
from .json_values import dumps
from .limits import Limits
from .values import Failure, Frozen, Json, StopReason

IDEMPOTENCY_HEADER = "idempotency-key"
_NOT_AN_ID = re.compile(r"[a-z_]*|v\d\w*")


@dataclass(frozen=True)
class Request(Frozen):
    method: str
    path: str
    body: Json | None = field(default=None, repr=False)
    """The JSON of an inference request. Other bodies are not read."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Headers to add to those of the client."""
    content: bytes = field(default=b"", repr=False)
    """The bytes that are sent. Empty for an upload, which is not held in memory."""
    native: Any = field(default=None, repr=False)
    """Whatever the transport needs besides."""
    model_in_path: str | None = None
    """Or in a body that is not read otherwise."""
    streams: bool = False
    """The path, or the SDK's method, asks for a stream whatever the body says."""
    safe_to_repeat: bool = False
    """It is not inference, and sending it twice does no more than sending it once."""
    idempotency_key: str | None = field(default=None, repr=False)
    """The one that the client put in its headers."""
    hides_usage: bool = False
    """It was tryspan that asked the stream for its usage, so the caller does not expect that event."""
    is_translated: bool = False
    """The caller speaks another API, and gets only the answer's text, refusal and tool calls."""
    dropped: tuple[str, ...] = ()
    """The hints of the caller's request that this translation of it goes without."""


@dataclass(frozen=True)
class Target(Frozen):
    """Where a request goes."""

    provider: str
    origin: str
    """The scheme, the host and the port."""
    host: str
    port: int
    index: int = 0
    """0 is the wrapped client, 1 the first fallback."""
    keys: tuple[Credential, ...] | None = None
    """None: the chain's pool. Empty: the request keeps the credential that it came with."""
    limits: Limits | None = None
    """None: those of the chain's `Pace`."""
    usage_on_request: bool = False
    """The server is known to accept a request for a stream's usage."""
    renews_token: bool = False
    """After a 401, the next request gets a fresh token."""


@dataclass(frozen=True)
class BaseCall(Frozen):
    """The facts of a `Call`, which is all that its journal and the store need to know."""

    request: Request
    dialect: BaseDialect
    target: Target
    credential: Credential | None = None
    once: bool = False
    """It must not be sent twice, for any reason."""
    hedged: bool = False
    is_probe: bool = False
    """It tests whether an outage is over, so nothing further down holds it back for that outage."""

    timeout: float = inf
    """The client's own, in seconds: the best sign of how long the caller is willing to wait."""
    deadline: float = inf
    """When the whole call must be over, by `clock`."""
    answer_by: float = inf
    """When the first output, or a whole reply, must be in."""
    attempt_timeout: float = inf

    blocking: bool = False
    clock: Clock = field(default=SYSTEM_CLOCK, repr=False)

    @property
    def model(self) -> str | None:
        request = self.request
        model = request.model_in_path or (request.body and request.body.get("model"))
        return model if model and type(model) is str else None

    @property
    def stream(self) -> bool:
        """The caller reads the body as it arrives."""
        body, can_stream = self.request.body, self.dialect.operation != "embeddings"
        return self.request.streams or (body is not None and body.get("stream") is True and can_stream)

    @property
    def repeatable(self) -> bool:
        """Sending it twice does no harm."""
        body = self.request.body
        return self.request.safe_to_repeat if body is None else not self.dialect.has_side_effects(body)

    @property
    def idempotency_key(self) -> str | None:
        """With one, the same account at the same server acts on the same request only once."""
        added = (value for name, value in self.request.headers.items() if name.lower() == IDEMPOTENCY_HEADER)
        return next(added, self.request.idempotency_key) or None

    @property
    def endpoint(self) -> str:
        """A name for what is called on the target's server. Each has a health of its own."""
        request = self.request
        if self.dialect.operation:
            return f"{request.path} {self.model}"
        return f"{request.method} {without_ids(request.path)}"

    def with_body(self, **changes: Any) -> Self:
        """A copy with these fields of the JSON set. A request that is not inference stays as it is."""
        if self.request.body is None:
            return self
        body = {**self.request.body, **changes}
        return self.replace(request=self.request.replace(body=body, content=dumps(body)))

    def with_headers(self, headers: Mapping[str, str]) -> Self:
        return self.replace(request=self.request.replace(headers={**self.request.headers, **headers}))

    def time_left(self) -> float:
        """Seconds in which an answer can still start."""
        return min(self.deadline, self.answer_by) - self.clock.now()

    def reason_not_to_resend(self, failure: Failure) -> StopReason | None:
        """Why the request must not go out again after this failure, with any key or to any target."""
        if not (failure.not_acted_on or self.repeatable or self.idempotency_key):
            return StopReason.UNSAFE_TO_REPEAT
        return StopReason.ATTEMPTS_EXHAUSTED if self.once else None


@lru_cache(maxsize=512)
def without_ids(path: str) -> str:
    return "/".join(part if _NOT_AN_ID.fullmatch(part) else "{id}" for part in path.split("/"))
