"""`Fallback` describes one target that a call may move to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, field
from typing import Any

from ...core.credentials import Credential, pool_of
from ...core.errors import Skipped
from ...core.json_values import dumps, loads
from ...core.limits import Limits
from ...core.options import check_type, is_async
from ...core.values import Json


@dataclass(frozen=True)
class Fallback:
    """Another model of the same client, or another client, which may be of another provider."""

    client: Any = field(default=None, repr=False)
    _: KW_ONLY
    model: str | None = None
    keys: InitVar[Iterable[str] | None] = None
    on_context_length: bool = False
    """Also take a request that was too long for the targets before."""
    pace: Limits | None = None
    """A `Pace` with this target's stated limits."""
    api: str | None = None
    """For a client that speaks several. None: the caller's own if it can, and otherwise its usual one."""
    edit: Callable[[Json], Json] | None = field(default=None, repr=False)
    """Gives the body that this target is sent, from the one that it would have been sent."""
    assume_stateless: bool = False
    """No later request will name this call's answer by its ID, so another API may give it."""
    pool: tuple[Credential, ...] = field(init=False, default=())

    def __post_init__(self, keys: Iterable[str] | None) -> None:
        check_type("model", self.model, str)
        check_type("on_context_length", self.on_context_length, bool, optional=False)
        check_type("pace", self.pace, Limits)
        check_type("api", self.api, str)
        check_type("assume_stateless", self.assume_stateless, bool, optional=False)
        if self.edit is not None and (not callable(self.edit) or is_async(self.edit)):
            raise TypeError("edit must be a plain function that takes a body and returns one")
        if isinstance(self.client, str):
            raise TypeError("a Fallback takes a client first; for a model, write Fallback(model=...)")
        if self.client is None and not (self.model or self.api or self.edit):
            raise ValueError("a Fallback needs a client, a model or both")
        object.__setattr__(self, "pool", () if keys is None else pool_of(keys))

    def edited(self, body: Json) -> Json:
        if self.edit is None:
            return body
        try:
            edited = self.edit(loads(dumps(body)))  # a copy, which it may change in place
        except Exception as error:
            raise Skipped(f"edit failed with {type(error).__name__}") from None
        if not isinstance(edited, dict):
            raise Skipped(f"edit returned {type(edited).__name__}, and not the body")
        return edited


def require_no_lost_middleware(of_fallback: Mapping[str, Any], of_client: Mapping[str, Any]) -> None:
    """Both are the options of `wrap`. A fallback's own chain does not run, and its middleware may be redacting."""
    for option in ("middleware", "attempt_middleware"):
        if any(each not in (of_client.get(option) or ()) for each in of_fallback.get(option) or ()):
            raise TypeError(
                f"a fallback was wrapped with its own {option}, which would not run. Give that to the client that "
                "has the fallback, or give the bare client and change its requests with Fallback(edit=...)"
            )
