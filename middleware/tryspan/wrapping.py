"""`wrap` puts the usual chain around an SDK client, and `with_options` changes it for a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .core.call import Reply
from .core.chain import Chain
from .core.clock import Clock
from .core.credentials import Credential
from .core.journal import Listener
from .core.layer import Middleware
from .core.options import check_type
from .core.store import Store
from .core.values import Category
from .middlewares.breaker import Breaker
from .middlewares.classify import Classify
from .middlewares.fallbacks import Fallback, Fallbacks
from .middlewares.hedge import Hedge
from .middlewares.keys import Keys
from .middlewares.pace import Pace
from .middlewares.retry import Retry
from .middlewares.stream_guard import StreamGuard
from .telemetry.logs import Logs
from .telemetry.metrics import Metrics
from .telemetry.tracing import Tracing

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from .http.proxy import Guard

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
    keys: Iterable[str] | None = None,
    retry: Retry | Middleware | None = None,
    stream: StreamGuard | None = None,
    pace: Pace | None = _PACE,
    breaker: Breaker | None = _BREAKER,
    fallbacks: Iterable[Fallback] | None = None,
    hedge: Hedge | None = None,
    state: str | None = None,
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

    earlier = seam_of(client).guard_of(client)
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


def usual_chain(options: Mapping[str, Any], fallbacks: Fallbacks | None, blocking: bool, store: Store | None) -> Chain:
    """`store` is that of an earlier chain, to go on from."""
    from .http.transport import send

    retry = options["retry"]
    if retry is not None and (isinstance(retry, type) or not callable(retry)):
        raise TypeError(f"retry must be a Retry, or a middleware that takes (call, next), not {type(retry).__name__}")
    if options["hedge"] and blocking:
        raise TypeError("hedge needs an async client: a sync one cannot have two requests under way")
    if store is None and options["state"] is not None:
        from .core.shared_store import ChainStore

        store = ChainStore(options["state"])
    policies = [
        fallbacks,
        Retry() if retry is None else retry,
        options["hedge"],
        options["breaker"],
        Keys(options["keys"]),
        options["pace"],
    ]
    middlewares = [
        Tracing(tracer_provider=options["tracer_provider"], capture_content=options["capture_content"]),
        Metrics(meter_provider=options["meter_provider"]),
        Logs(),
        *(options["middleware"] or ()),
        *(each for each in policies if each is not None),
        *(options["attempt_middleware"] or ()),
        options["stream"] or StreamGuard(),
        Classify(),
    ]
    listeners, classify = options["listeners"] or (), options["classify"]
    return Chain(middlewares, send, listeners=listeners, classify=classify, clock=options["clock"], store=store)


def _wrapped(client: C, changes: Mapping[str, Any], earlier: Guard | None = None) -> C:
    from .http.proxy import Guard
    from .providers.reroute import SdkRouter
    from .providers.seam import seam_of

    options = all_options(changes, earlier.options if earlier else DEFAULTS)
    seam = seam_of(client)
    seam.check(client)
    router = SdkRouter(client, options)
    fallbacks = Fallbacks(options["fallbacks"] or (), router)
    store = earlier.chain.store if earlier and earlier.options["state"] == options["state"] else None
    chain = usual_chain(options, fallbacks if fallbacks.fallbacks else None, seam.kind_of(client) == "sync", store)

    def guard_for(each: Any, pooled: bool) -> Guard:
        seam = seam_of(each)
        provider, base_url, key = seam.describe(each)
        if pooled and key is None:
            raise ValueError("keys cannot be used with a client that signs its requests or fetches its own tokens")
        home = (seam.route_of("GET", base_url, provider).target.origin, Credential(key).id) if key else None
        return Guard(seam, chain, provider, home, options=options)

    for fallback in fallbacks.fallbacks:
        router.add(fallback, guard_for)
    guard = guard_for(client, changes.get("keys") is not None)
    if earlier:  # a copy that has left the pool, with another key or URL, must not find its way back in
        guard = earlier.replace(chain=chain, options=options, home=guard.home if "keys" in changes else earlier.home)
    wrapped: C = seam.guarded(client, guard)
    return wrapped
