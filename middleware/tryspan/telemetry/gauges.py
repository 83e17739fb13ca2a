"""The facts of `tryspan.status` as gauges, summed over the clients that call each server."""

from __future__ import annotations

import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from opentelemetry import metrics

from ..core.chain import Chain
from ..core.values import Json

_Targets = list[tuple[object, Json]]
"""The status of each target at one server, after a name that copies of a client have in common."""
_Points = list[tuple[int, Json]]
"""Values, each with any labels besides those of the server."""
_Read = Callable[[_Targets], _Points]


def _breaker_open(targets: _Targets) -> _Points:
    return [(int(any(each["breaker"] == "open" for _, each in targets)), {})]


def _queued(targets: _Targets) -> _Points:
    return [(sum(each["queued"] for each in dict(targets).values()), {})]  # copies report the same calls


def _keys(targets: _Targets) -> _Points:
    """A key counts once, and as benched if any target has benched it."""
    keys = [(key["id"], key["state"]) for _, each in targets for key in each["keys"]]
    states = dict(keys) | {key: state for key, state in keys if state != "ok"}
    return [(count, {"tryspan.key.state": state}) for state, count in {"ok": 0, **Counter(states.values())}.items()]


_GAUGES = {
    "tryspan.breaker.open": (_breaker_open, "1", "1 while calls to the server find it down"),
    "tryspan.queued": (_queued, "{call}", "Calls that wait for a limit or for the end of an outage"),
    "tryspan.keys": (_keys, "{key}", "Keys in each state"),
}
_CHAINS: weakref.WeakKeyDictionary[Chain, metrics.MeterProvider | None] = weakref.WeakKeyDictionary()
_LOCK = threading.RLock()


def watch(chain: Chain, provider: metrics.MeterProvider | None) -> None:
    """With None, for whichever provider is the global one."""
    with _LOCK:
        _CHAINS[chain] = provider


def create(meter: metrics.Meter, provider: metrics.MeterProvider) -> None:
    for name, (read, unit, description) in _GAUGES.items():
        meter.create_observable_gauge(name, [partial(_observe, read, weakref.ref(provider))], unit, description)


def _observe(
    read: _Read, provider: weakref.ref[metrics.MeterProvider], _options: metrics.CallbackOptions
) -> Iterator[metrics.Observation]:
    for (vendor, server, port), targets in _by_server(provider()).items():
        labels: Json = {"gen_ai.provider.name": vendor, "server.address": server, "server.port": port}
        yield from (metrics.Observation(value, {**labels, **more}) for value, more in read(targets))


def _by_server(provider: metrics.MeterProvider | None) -> dict[tuple[str, str, int], _Targets]:
    with _LOCK:
        chains = [chain for chain, own in _CHAINS.items() if (own or metrics.get_meter_provider()) is provider]
    by_server: dict[tuple[str, str, int], _Targets] = defaultdict(list)
    for chain in chains:
        for index, each in enumerate(chain.health()):
            by_server[each["provider"], each["server"], each["port"]].append(((chain.store, index), each))
    return by_server
