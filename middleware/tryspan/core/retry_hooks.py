"""What a client's own SDK wants to know, and to decide, about the retries that the chain makes in its place."""

from __future__ import annotations

from math import inf
from typing import Any


class RetryHooks:
    def prepare(self, call: Any) -> Any:
        """`call`, as it is to enter the chain."""
        return call

    def refuses(self, call: Any, reply: Any) -> bool:
        """Whether a rule of the user's, on the client, says not to retry this."""
        return False

    def backoff(self, call: Any, reply: Any, retries_taken: int) -> float | None:
        """The wait that a rule of the user's gives, if there is one."""
        return None

    def rate_limit_time_left(self, call: Any) -> float:
        """For how much longer the call may wait for a rate limit."""
        return inf

    def lifts_max_wait(self) -> bool:
        """Whether that time is the only limit on such a wait."""
        return False

    async def announce(self, call: Any, reply: Any, seconds: float) -> None:
        """The failed `reply` is to be retried in `seconds`."""

    async def wait(self, call: Any, seconds: float) -> None:
        """The wait before the next request."""
        await call.sleep(seconds)
