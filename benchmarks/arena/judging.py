"""Play a world to each client, and say whether tryspan did harm."""

from __future__ import annotations

import asyncio
import math
import random
from typing import NamedTuple
from unittest.mock import patch

from . import virtual_time
from .clients import CONTENDERS, Contender, wrapped
from .provider import Job, Server
from .virtual_time import now
from .wider_worlds import WIDER
from .worlds import CORE, World

FAMILIES = CORE | WIDER


class Result(NamedTuple):
    lost: int
    requests: int
    most_requests: int
    """For one call, to the first provider."""
    seconds: float
    """A batch's whole time, or the 95th percentile of a service's answered calls."""


async def play(world: World, contender: Contender, seed: int) -> Result:
    main, spare = Server(world.provider, seed), world.fallback and Server(world.fallback, seed + 1)
    ask, answered, waiting = contender(world, main, spare), list[float](), iter(world.jobs)

    async def call(job: Job) -> None:
        start = now()
        try:
            await asyncio.wait_for(ask(job), None if world.workers else world.leaves_after or world.patience)
        except Exception as error:
            if not (isinstance(error, TimeoutError) or hasattr(error, "request")):
                raise  # no error of an SDK: a bug
        else:
            answered.extend([now() - start] * job.answerable)

    async def worker() -> None:
        for job in waiting:
            await call(job)
            await asyncio.sleep(0.001)

    arrivals = random.Random(seed)
    async with asyncio.TaskGroup() as tasks:
        for _ in range(world.workers):
            tasks.create_task(worker())
        for job in () if world.workers else world.jobs:
            if job.id % world.wave == 0:
                await asyncio.sleep(arrivals.expovariate(world.per_second / world.wave))
            tasks.create_task(call(job))
    seconds = now() if world.workers else sorted(answered or [0.0])[int(len(answered) * 0.95)]
    requests = main.requests.total() + (spare.requests.total() if spare else 0)
    return Result(
        sum(job.answerable for job in world.jobs) - len(answered), requests, max(main.requests.values()), seconds
    )


def world_of(name: str, seed: int) -> World:
    return FAMILIES[name](random.Random(f"{name} {seed}"))


def compare(name: str, seed: int, ours: Contender = wrapped) -> dict[str, Result]:
    """Each client's result, by its label. `ours` stands in for tryspan with its defaults."""
    world, contenders = world_of(name, seed), {**CONTENDERS, "tryspan": ours}
    random.seed(seed)  # the SDKs' jitter
    with patch.object(random.SystemRandom, "random", random.Random(seed).random):  # and tryspan's
        return {label: virtual_time.run(play(world, each, seed)) for label, each in contenders.items()}


def harm(world: World, results: dict[str, Result]) -> str:
    """How tryspan did worse than the bare SDK, beyond chance; or nothing."""
    theirs, ours, best = results["SDK"], results["tryspan"], results["tireless"]
    if ours.most_requests > 2 + len(world.keys):
        return f"sent one call {ours.most_requests} times"
    if ours.lost > theirs.lost + 3 + math.sqrt(theirs.lost):
        return f"lost {ours.lost} calls, the SDK {theirs.lost}"
    # Beside a dead or limited fallback, only endless asking makes the tireless client as quick as it is.
    enough = best.seconds if world.fallback and world.fallback_is_sound else max(theirs.seconds, best.seconds)
    if ours.seconds > 1.25 * enough + 5:
        return f"took {ours.seconds:.0f} s where {enough:.0f} s will do"
    return ""
