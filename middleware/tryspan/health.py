"""`tryspan.status`: what a client knows of its targets just now. It sends nothing, and shows no key."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from .core import takeover
from .core.chain import Chain
from .core.credentials import Credential
from .core.outage import is_down
from .core.request import Target
from .core.store import Store
from .core.traffic import Traffic, all_traffic
from .core.values import Json
from .middlewares.breaker import Breaker
from .middlewares.keys import Keys
from .middlewares.keys.pool import bench_of


class TargetSetup(NamedTuple):
    """One of a client's targets, as `wrap` was given it."""

    target: Target
    model: str | None
    own_key: Credential | None


def status(client: Any) -> Json:
    """A dict that is ready for JSON. docs/load.md describes it."""
    from .providers.seam import seam_of

    chain = getattr(client, "__tryspan_chain__", None)
    if chain is None and (wiring := seam_of(client).wiring_of(client)):
        chain = wiring.chain
    if chain is None:
        raise TypeError(f"status takes a client from tryspan.wrap, not a bare {type(client).__name__}")
    return {"targets": chain.health()}


def health_of(chain: Chain, setups: Iterable[TargetSetup]) -> list[Json]:
    """With no `setups`, as under `instrument`, the targets are those that have been called."""
    test = takeover.current
    store = chain.store if test.stores is None else test.stores.get(chain.store) or Store()
    traffic = all_traffic(store)
    seen = {each.target.origin: TargetSetup(each.target.replace(keys=()), None, None) for each in traffic}
    return [_health(chain, store, setup, traffic) for setup in list(setups) or seen.values()]


def _keys_of(chain: Chain, setup: TargetSetup) -> tuple[Credential, ...]:
    """The target's pool, or else its client's own key."""
    pool = setup.target.keys
    if pool is None and (layer := next((each for each in chain.middlewares if isinstance(each, Keys)), None)):
        if layer.has_source:  # the client's own is never sent, also while the function has given none
            return layer.pool
        pool = layer.pool
    return pool or ((setup.own_key,) if setup.own_key else ())


def _health(chain: Chain, store: Store, setup: TargetSetup, traffic: list[Traffic]) -> Json:
    target = setup.target
    here = [each for each in traffic if each.target.origin == target.origin]
    own = [each for each in here if (each.model == setup.model if setup.model else each.target.index == target.index)]
    peek = partial(store.peek, takeover.current.clock or chain.clock, target.origin)
    has_breaker = any(isinstance(each, Breaker) for each in chain.middlewares)
    is_open = has_breaker and any(peek(partial(is_down, each.endpoint)) for each in own)
    keys, states = _keys_of(chain, setup), []
    for key in keys:
        state, seconds = peek(partial(bench_of, key, [each.model for each in own]))
        last = max((each for each in here if each.last_key == key.id), key=lambda each: each.last_ended, default=None)
        refusal = last.last_refusal if last and len(keys) < 2 else None  # a lone key is never benched
        states.append({"id": key.id, "state": state or refusal or "ok", "seconds_left": round(seconds, 3)})
    return {
        "provider": target.provider,
        "server": target.host,
        "port": target.port,
        "model": setup.model,
        "breaker": "open" if is_open else "closed",
        "queued": sum(len(each.waiting) for each in own),
        "under_way": sum(each.count for each in own),
        "keys": states,
    }
