"""A token bucket for each account, with OpenAI's headers, and batches of calls to meet it."""

import asyncio

from tryspan import Retry
from tryspan.testing import faults, replies


class Limited:
    def __init__(self, rate=20, burst=10, *, stated=None, account=lambda key: key, latency=0.05, dead=()):
        """`stated` is the limit in the headers: a minute's worth by default, and 0 for no such headers."""
        self.rate, self.burst, self.account, self.latency, self.dead = rate, burst, account, latency, dead
        self.stated = rate * 60 if stated is None else stated
        self.buckets, self.refused = {}, 0

    def __call__(self, request):
        if request.key in self.dead:
            return faults.auth().replace(latency=0.01)
        account = self.account(request.key)
        level, at = self.buckets.get(account, (self.burst, request.at))
        level = min(self.burst, level + (request.at - at) * self.rate)
        allowed = level >= 1 - 1e-9
        level -= allowed
        self.buckets[account] = level, request.at
        self.refused += not allowed
        headers = {
            "x-ratelimit-limit-requests": str(self.stated),
            "x-ratelimit-remaining-requests": str(int(level)),
            "x-ratelimit-reset-requests": f"{(self.burst - level) / self.rate * 1000:.0f}ms",
        }
        step = replies.text("Hello", latency=self.latency) if allowed else faults.rate_limited((1 - level) / self.rate)
        return step.replace(headers=headers if self.stated else {}, latency=step.latency or 0.01)


async def batch(sdk, calls, at_once, client=None, **options):
    """The records of the calls."""
    room, client = asyncio.Semaphore(at_once), client or sdk.wrap(**{"retry": Retry(max_attempts=4), **options})

    async def one(number):
        async with room:
            return await sdk.record(client, user=str(number))

    return await asyncio.gather(*map(one, range(calls)))


def right(records):
    return sum(record.text == "Hello" for record in records)
