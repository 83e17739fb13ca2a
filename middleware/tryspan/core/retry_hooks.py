"""What a client's own SDK wants to know, and to decide, about the retries that the chain makes in its place."""

from __future__ import annotations

from math import inf
from typing import Any


class RetryHooks:
    rate_limit_seconds = inf
    """For how long after its start the call may wait for a rate limit."""
    lifts_max_wait = False
    """That time is the only limit on such a wait."""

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
        return float(self.rate_limit_seconds - (call.clock.now() - call.journal.started))

    async def announce(self, call: Any, reply: Any, seconds: float) -> None:
        """The failed `reply` is to be retried in `seconds`."""

    async def wait(self, call: Any, seconds: float) -> None:
        """The wait before the next request."""
        await call.sleep(seconds)
