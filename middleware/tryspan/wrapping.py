"""`wrap` puts the usual chain around an SDK client, and `with_options` changes it for a copy."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .core.call import Reply
from .core.chain import Chain
from .core.clock import Clock
from .core.credentials import Credential
from .core.journal import Listener
from .core.layer import Middleware
from .core.options import check_type
from .core.spend.limit import SpendLimit
from .core.spend.prices import Price
from .core.values import Category
from .health import TargetSetup, health_of
from .middlewares.breaker import Breaker
from .middlewares.classify import Classify
from .middlewares.fallbacks import Fallback, Fallbacks
from .middlewares.hedge import Hedge
from .middlewares.keys import Keys
from .middlewares.keys.source import KeyFunction
from .middlewares.pace import Pace
from .middlewares.retry import Retry
from .middlewares.stream_guard import StreamGuard
from .telemetry.logs import Logs
from .telemetry.metrics import Metrics
from .telemetry.tracing import Tracing

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from .http.proxy import Wiring

C = TypeVar("C")
_PACE, _BREAKER = Pace(), Breaker()
_TYPES = {
    "stream": StreamGuard,
    "pace": Pace,
    "breaker": Breaker,
    "hedge": Hedge,
    "state": str,
    "clock": Clock,
    **dict.fromkeys(("middleware", "attempt_middleware", "listeners"), Iterable),
}


def wrap(
    client: C,
    *,
    keys: Iterable[str] | KeyFunction | None = None,
    retry: Retry | Middleware | None = None,
    stream: StreamGuard | None = None,
    pace: Pace | None = _PACE,
    breaker: Breaker | None = _BREAKER,
    fallbacks: Iterable[Fallback] | None = None,
    hedge: Hedge | None = None,
    state: str | None = None,
    spend_limit: SpendLimit | Iterable[SpendLimit] | None = None,
    prices: Mapping[str, Price] | None = None,
    cost_by: str | None = None,
    middleware: Iterable[Middleware] | None = None,
    attempt_middleware: Iterable[Middleware] | None = None,
    classify: Callable[[Reply], Category | None] | None = None,
    listeners: Iterable[Listener] | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    capture_content: bool | None = None,
    clock: Clock | None = None,
) -> C:
    """A new client of the same type whose requests pass through tryspan. docs/reference.md has the options.

    The given client is not changed. The two share their connections, so closing either closes both.
    """
    given = locals()
    return _wrapped(client, {name: given[name] for name in DEFAULTS})


DEFAULTS: Mapping[str, Any] = wrap.__kwdefaults__ or {}


def with_options(client: C, **options: Any) -> C:
    """A copy of a wrapped client with these options of `wrap` changed. It keeps the rest, and what is known."""
    if copy := getattr(client, "__tryspan_with_options__", None):
        changed: C = copy(options)
        return changed
    from .providers.seam import seam_of

    earlier = seam_of(client).wiring_of(client)
    if earlier is None or earlier.retired:
        raise TypeError(f"with_options takes a client from tryspan.wrap, not a bare {type(client).__name__}")
    return _wrapped(client, options, earlier)


def all_options(changes: Mapping[str, Any], before: Mapping[str, Any] = DEFAULTS) -> dict[str, Any]:
    """Checked, and with lists copied: `with_options` reads them again."""
    for name, value in changes.items():
        if name not in DEFAULTS:
            raise TypeError(f"there is no option {name!r}; the options are {', '.join(DEFAULTS)}")
        if name in _TYPES:
            check_type(name, value, _TYPES[name])
    copies = {name: tuple(value) for name, value in changes.items() if isinstance(value, Iterator | list)}
    return {**before, **changes, **copies}


def usual_chain(
    options: Mapping[str, Any],
    fallbacks: Fallbacks | None,
    blocking: bool,
    earlier: Chain | None = None,
    changed: Container[str] = (),
    setups: Sequence[TargetSetup] = (),
) -> Chain:
    """It goes on from what the `earlier` chain has learned, where the options for that have not `changed`."""
    from .http.transport import send

    retry = options["retry"]
    if retry is not None and (isinstance(retry, type) or not callable(retry)):
        raise TypeError(f"retry must be a Retry, or a middleware that takes (call, next), not {type(retry).__name__}")
    if options["hedge"] and blocking:
        raise TypeError("hedge needs an async client: a sync one cannot have two requests under way")
    store = earlier.store if earlier and earlier.store.url == options["state"] else None
    known = (
        [each for each in earlier.middlewares if isinstance(each, Keys)] if earlier and "keys" not in changed else ()
    )
    if store is None and options["state"] is not None:
        from .core.shared.chain_store import ChainStore

        store = ChainStore(options["state"])
    policies = [
        fallbacks,
        Retry() if retry is None else retry,
        options["hedge"],
        options["breaker"],
        Keys(known[0] if known else options["keys"], is_paced=options["pace"] is not None),
        options["pace"],
    ]
    middlewares = [
        Tracing(tracer_provider=options["tracer_provider"], capture_content=options["capture_content"]),
        metrics := Metrics(meter_provider=options["meter_provider"], cost_by=options["cost_by"]),
        Logs(),
        *(options["middleware"] or ()),
        *(each for each in policies if each is not None),
        *(options["attempt_middleware"] or ()),
        options["stream"] or StreamGuard(),
        Classify(),
    ]
    passed = {name: options[name] for name in ("classify", "clock", "prices", "spend_limit")}
    chain = Chain(middlewares, send, listeners=options["listeners"] or (), store=store, **passed)
    chain.health = partial(health_of, chain, setups)
    metrics.watch(chain)
    return chain


def _wrapped(client: C, changes: Mapping[str, Any], earlier: Wiring | None = None) -> C:
    from .http.proxy import Wiring
    from .providers.reroute import SdkRouter
    from .providers.seam import seam_of

    options = all_options(changes, earlier.options if earlier else DEFAULTS)
    seam = seam_of(client)
    seam.check(client)
    router = SdkRouter(client, options)
    fallbacks = Fallbacks(options["fallbacks"] or (), router)
    setups = [_setup_of(client, 0, None), *(_setup_of(client, *each) for each in enumerate(fallbacks.fallbacks, 1))]
    blocking, layer = seam.kind_of(client) == "sync", fallbacks if fallbacks.fallbacks else None
    chain = usual_chain(options, layer, blocking, earlier.chain if earlier else None, changes, setups)

    def wiring_for(each: Any, pooled: bool) -> Wiring:
        seam = seam_of(each)
        provider, base_url, key = seam.describe(each)
        if pooled and key is None:
            raise ValueError("keys cannot be used with a client that signs its requests or fetches its own tokens")
        home = (seam.route_of("GET", base_url, provider).target.origin, Credential(key).id) if key else None
        return Wiring(seam, chain, provider, home, options=options)

    for fallback in fallbacks.fallbacks:
        router.add(fallback, wiring_for)
    wiring = wiring_for(client, changes.get("keys") is not None)
    if changes.get("keys") is not None:
        wiring = wiring.replace(pooled_as=(getattr(client, "api_key", None),))
    if earlier:  # a copy with a key or URL of its own stays outside the pool, unless `keys` is given anew
        pool = wiring if "keys" in changes else earlier
        wiring = earlier.replace(chain=chain, options=options, home=pool.home, pooled_as=pool.pooled_as)
    wrapped: C = seam.wrapped(client, wiring)
    return wrapped


def _setup_of(first: Any, index: int, fallback: Fallback | None) -> TargetSetup:
    from .providers.seam import seam_of

    other = fallback and fallback.client
    seam = seam_of(client := first if other is None else other)
    seam.check(client)
    provider, base_url, key = seam.describe(client)
    keys = (fallback and fallback.pool) or (None if other is None else ())
    target = seam.route_of("GET", base_url, provider).target.replace(index=index, keys=keys)
    return TargetSetup(target, fallback.model if fallback else None, Credential(key) if key else None)
