"""Further families from ordinary use, each of which a policy that is tuned to the core families could get wrong."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from .provider import Provider
from .worlds import Group, World, batch_or_service, flawed, jobs

WIDER = Group()
family = WIDER.add


@family
def random_refusals(dice: Random) -> World:
    """The provider is short of capacity. Its 429s say nothing of this client's rate, so slowing down does not help."""
    provider = Provider(
        dice.choice(["openai", "silent"]), refusal_rate=dice.uniform(0.05, 0.4), retry_after=dice.choice([0, 0, 1, 3])
    )
    return batch_or_service(dice, provider)


@family
def concurrency_limit(dice: Random) -> World:
    """Room comes when a request ends, not as time passes."""
    slots = dice.choice([2, 5, 16])
    provider = Provider("silent", dice.choice([1, 4, 12]), max_concurrent=slots, retry_after=dice.choice([0, 1]))
    return World(provider, jobs(200), workers=slots * dice.choice([2, 4]))


@family
def small_burst(dice: Random) -> World:
    """The limit is kept by the second, while the headers, if any, show a minute's worth to spare."""
    rate = dice.choice([1, 5, 10])
    provider = Provider(
        dice.choice(["openai", "silent"]),
        dice.choice([0.5, 2]),
        {"requests": rate * 60},
        per_second=rate,
        burst=dice.choice([2, 5]),
        retry_after=dice.choice([0, 1]),
    )
    return World(provider, jobs(250), workers=dice.choice([10, 40]))


@family
def shared_account(dice: Random) -> World:
    """A key that is refused speaks for all, and turning to the next only spends attempts."""
    keys = tuple(f"sk-key-number-{number}" for number in range(dice.choice([2, 4, 8])))
    limit = dice.choice([60, 120])
    provider = Provider(dice.choice(["openai", "openai", "silent"]), limits={"requests": limit}, one_account=True)
    return World(provider, jobs(limit * 3), workers=dice.choice([10, 40]), keys=keys)


@family
def mixed_sizes(dice: Random) -> World:
    """A huge prompt's 429 asks for a wait that small ones do not need, and small ones can starve it."""
    if dice.random() < 0.5:
        provider = Provider(limits={"requests": 5000, "tokens": 90_000})
    else:
        provider = Provider("anthropic", limits={"requests": 4000, "input-tokens": 90_000, "output-tokens": 90_000})
    work = flawed(dice, jobs(200), dice.uniform(0.03, 0.1), tokens=dice.choice([20_000, 50_000]))
    if dice.random() < 0.5:
        return World(provider, work, workers=dice.choice([8, 30]))
    return World(provider, work, per_second=dice.choice([0.5, 1]), patience=60)


@family
def poisoned_batch(dice: Random) -> World:
    """Runs of 500s look like an outage, but the calls that wait for it to end hold every worker."""
    work = flawed(dice, jobs(250), dice.uniform(0.1, 0.8), flaw="poison")
    return World(Provider(latency=dice.choice([1, 4])), work, workers=dice.choice([4, 16, 50]))


@family
def slow_outage(dice: Random) -> World:
    """Requests hang, or fail after very varied times: a probe may never return, and errors outlast the outage."""
    provider = Provider(outage=(10, 10 + dice.uniform(10, 60)), outage_kind=dice.choice(["hang", "slow"]))
    patience = dice.choice([10, 20, 60])
    if dice.random() < 0.5:
        return World(provider, jobs(250), workers=dice.choice([8, 20]), patience=patience)
    return World(provider, jobs(250), per_second=2, patience=patience, leaves_after=dice.choice([60, 120]))


@family
def flapping(dice: Random) -> World:
    """Probes that come ever further apart miss the spells in which the provider is up."""
    provider = Provider(latency=1, outage=(5, 5 + dice.uniform(1, 8)), up_for=dice.uniform(4, 15))
    return batch_or_service(dice, provider)


@family
def late_start(dice: Random) -> World:
    """The provider is down at first, as when a local server starts with the program. It looks like a wrong URL."""
    provider = Provider(latency=1, outage=(0, dice.uniform(1, 8)), outage_kind=dice.choice(["503", "refused"]))
    return batch_or_service(dice, provider, 200)


@family
def single_worker(dice: Random) -> World:
    """A plain loop. No other call can probe, succeed or show that the trouble is over."""
    troubles = [
        {"outage": (20, 20 + dice.uniform(3, 40))},
        {"error_rate": dice.uniform(0.2, 0.5)},
        {"refusal_rate": dice.uniform(0.1, 0.3)},
        {"style": "silent", "limits": {"requests": 20}},
    ]
    work = flawed(dice, jobs(120), dice.choice([0, 0.1]), flaw="poison")
    return World(Provider(latency=1, **dice.choice(troubles)), work, workers=1)


@family
def poor_fallback(dice: Random) -> World:
    """The first provider's trouble is brief, and the fallback is worse. A call that moves for good is lost."""
    trouble = dice.choice([{"outage": (5, 5 + dice.uniform(2, 10))}, {"limits": {"requests": 90}}, {"error_rate": 0.3}])
    fallbacks = [
        Provider(outage=(0, 1e9), outage_kind=dice.choice(["503", "refused"])),
        Provider(dead_keys=frozenset(World.keys)),
        Provider(limits={"requests": 10}),
    ]
    world = batch_or_service(dice, Provider(**trouble), 200)
    return replace(world, per_second=2, fallback=dice.choice(fallbacks), fallback_is_sound=False)


@family
def impatient_callers(dice: Random) -> World:
    """The client keeps its timeout of 10 minutes, and callers cancel in seconds. A queue serves them too late."""
    trouble = dice.choice([{"limits": {"requests": 60}}, {"outage": (10, 10 + dice.uniform(5, 30))}])
    return World(Provider(**trouble), jobs(350), per_second=dice.uniform(1.5, 3), leaves_after=dice.choice([5, 10, 20]))


@family
def raised_limit(dice: Random) -> World:
    """What was learned about the limit stops being true."""
    style, raised = dice.choice(["openai", "azure", "silent"]), (dice.uniform(60, 150), dice.choice([3, 10]))
    return World(Provider(style, limits={"requests": 60}, raised=raised), jobs(400), workers=dice.choice([10, 40]))


@family
def waves(dice: Random) -> World:
    """Calls fan out at once, with lulls between. The limit can take most waves whole, and an even pace is too slow."""
    # Not `silent`: only endless asking finds the end of its window as soon as the tireless client does.
    provider = Provider(dice.choice(["openai", "anthropic"]), limits={"requests": 120})
    wave, patience = dice.choice([30, 60]), dice.choice([20, 60])
    return World(provider, jobs(360), per_second=dice.uniform(0.8, 1.6), patience=patience, wave=wave)
