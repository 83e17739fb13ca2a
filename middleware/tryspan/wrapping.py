"""`wrap` puts the usual chain around an SDK client."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from .core.call import Middleware
from .core.chain import Chain
from .core.clock import Clock
from .core.credentials import Credential
from .core.options import check_type
from .middlewares.breaker import Breaker
from .middlewares.classify import Classify
from .middlewares.fallbacks import Fallback, Fallbacks
from .middlewares.hedge import Hedge
from .middlewares.keys.layer import Keys
from .middlewares.pace.layer import Pace
from .middlewares.retry import Retry
from .middlewares.stream_guard import StreamGuard
from .telemetry.logs import Logs
from .telemetry.metrics import Metrics
from .telemetry.tracing import Tracing

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

C = TypeVar("C")
_PACE, _BREAKER = Pace(), Breaker()


def wrap(
    client: C,
    *,
    keys: Iterable[str] | None = None,
    retry: Retry | None = None,
    stream: StreamGuard | None = None,
    pace: Pace | None = _PACE,
    breaker: Breaker | None = _BREAKER,
    fallbacks: Iterable[Fallback] | None = None,
    hedge: Hedge | None = None,
    state: str | None = None,
    middleware: Iterable[Middleware] | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    capture_content: bool | None = None,
    clock: Clock | None = None,
) -> C:
    """A new client of the same type whose requests pass through tryspan. docs/reference.md has the options.

    The given client is not changed. The two share their connections, so closing either closes both.
    """
    from .http.proxy import Guard
    from .providers.reroute import Rerouter
    from .providers.routes import route_of
    from .providers.seam import seam_of

    seam = seam_of(client)
    seam.check(client)
    rerouter = Rerouter(seam)
    detours = Fallbacks(fallbacks or (), rerouter)
    chain = usual_chain(
        blocking=seam.kind_of(client) == "sync",
        keys=keys,
        retry=retry,
        stream=stream,
        pace=pace,
        breaker=breaker,
        fallbacks=detours,
        hedge=hedge,
        state=state,
        middleware=middleware,
        tracer_provider=tracer_provider,
        meter_provider=meter_provider,
        capture_content=capture_content,
        clock=clock,
    )

    def guard_for(each: Any, pooled: bool) -> Guard:
        provider, base_url, key = seam.describe(each)
        if pooled and key is None:
            raise ValueError("keys cannot be used with a client that signs its requests or fetches its own tokens")
        home = (route_of("GET", base_url, provider).target.origin, Credential(key).id) if key else None
        return Guard(seam, chain, provider, home)

    for fallback in detours.fallbacks:
        rerouter.add(client, fallback, guard_for)
    wrapped: C = seam.guarded(client, guard_for(client, keys is not None))
    return wrapped


def usual_chain(
    *,
    blocking: bool,
    keys: Iterable[str] | None = None,
    retry: Retry | None = None,
    stream: StreamGuard | None = None,
    pace: Pace | None = _PACE,
    breaker: Breaker | None = _BREAKER,
    fallbacks: Fallbacks | None = None,
    hedge: Hedge | None = None,
    state: str | None = None,
    middleware: Iterable[Middleware] | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    capture_content: bool | None = None,
    clock: Clock | None = None,
) -> Chain:
    from .http.transport import send

    check_type("retry", retry, Retry)
    check_type("stream", stream, StreamGuard)
    check_type("pace", pace, Pace)
    check_type("breaker", breaker, Breaker)
    check_type("hedge", hedge, Hedge)
    check_type("state", state, str)
    check_type("middleware", middleware, Iterable)
    check_type("clock", clock, Clock)
    if hedge and blocking:
        raise TypeError("hedge needs an async client: a sync one cannot have two requests under way")
    store = None
    if state is not None:
        from .core.shared_store import ChainStore

        store = ChainStore(state)
    before: list[Middleware] = [
        Tracing(tracer_provider=tracer_provider, capture_content=capture_content),
        Metrics(meter_provider=meter_provider),
        Logs(),
    ]
    after: list[Middleware | None] = [
        fallbacks if fallbacks and fallbacks.fallbacks else None,
        retry or Retry(),
        hedge,
        breaker,
        Keys(keys),
        pace,
        stream or StreamGuard(),
        Classify(),
    ]
    return Chain([*before, *(middleware or ()), *filter(None, after)], send, clock=clock, store=store)
