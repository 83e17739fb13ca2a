"""`Breaker` notices that a target is down, and then saves the retries for when it is back."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import cached_property

from ..core.call import Call, Reply
from ..core.layer import Layer, Next
from ..core.options import check_count
from ..core.outage import BREAKER, Gate
from ..core.values import StopReason


@dataclass(frozen=True, kw_only=True)
class Breaker(Layer):
    failures: int | None = None
    """How many outage errors in a row open it. None: 5, and more where errors are common among the answers."""

    place = "Breaker"

    def __post_init__(self) -> None:
        check_count("failures", self.failures)

    def __call__(self, call: Call, next: Next) -> Awaitable[Reply]:
        return self._gate(call, next)

    @cached_property
    def _gate(self) -> Gate:
        return Gate(BREAKER, self.failures, StopReason.BREAKER_OPEN)
