"""The facts of `tryspan.status` as gauges, summed over the clients that call each server."""

from __future__ import annotations

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from opentelemetry import metrics

from ..core.chain import Chain
from ..core.values import Json

_GAUGES = {
    "tryspan.breaker.open": ("1", "1 while calls to the server find it down"),
    "tryspan.queued": ("{call}", "Calls that wait for a limit or for the end of an outage"),
    "tryspan.keys": ("{key}", "Keys in each state"),
}
_CHAINS: weakref.WeakKeyDictionary[Chain, metrics.MeterProvider | None] = weakref.WeakKeyDictionary()
_LOCK = threading.RLock()


def watch(chain: Chain, provider: metrics.MeterProvider | None) -> None:
    """With None, for whichever provider is the global one."""
    with _LOCK:
        _CHAINS[chain] = provider


def create(meter: metrics.Meter, provider: metrics.MeterProvider) -> None:
    for name, (unit, description) in _GAUGES.items():
        meter.create_observable_gauge(name, [partial(_observe, name, weakref.ref(provider))], unit, description)


def _observe(
    name: str, provider: weakref.ref[metrics.MeterProvider], _options: metrics.CallbackOptions
) -> Iterator[metrics.Observation]:
    for (vendor, server, port), targets in _by_server(provider()).items():
        labels: Json = {"gen_ai.provider.name": vendor, "server.address": server, "server.port": port}
        if name == "tryspan.keys":
            keys = {(key["id"], key["state"]) for each in targets for key in each["keys"]}
            benched = {key: state for key, state in keys if state != "ok"}
            counts = Counter({"ok": 0, **Counter({**dict(keys), **benched}.values())})
            yield from (metrics.Observation(n, {**labels, "tryspan.key.state": state}) for state, n in counts.items())
        elif name == "tryspan.queued":
            yield metrics.Observation(sum(each["queued"] for each in targets), labels)
        else:
            yield metrics.Observation(int(any(each["breaker"] == "open" for each in targets)), labels)


def _by_server(provider: metrics.MeterProvider | None) -> dict[tuple[str, str, int], list[Json]]:
    with _LOCK:
        chains = [chain for chain, own in _CHAINS.items() if (own or metrics.get_meter_provider()) is provider]
    # Copies of a client share a store, and so would report the same calls.
    targets = {
        (chain.store, index, each["server"], each["port"]): each
        for chain in chains
        for index, each in enumerate(chain.health())
    }
    by_server = defaultdict(list)
    for each in targets.values():
        by_server[each["provider"], each["server"], each["port"]].append(each)
    return by_server
