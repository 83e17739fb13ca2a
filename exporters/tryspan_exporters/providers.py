"""`configure` joins the application's providers, or sets the global ones, and gives them exporters."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry import metrics, trace
from opentelemetry.metrics._internal import _ProxyMeterProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tryspan.core.options import check_type

from . import settings
from .loading import setting_up
from .notices import warn_once
from .senders import SpanSender, metric_reader
from .settings import Destination
from .sigterm import flush_on_sigterm
from .waterfall import WaterfallExporter

_added: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()
_lock = threading.Lock()


def configure(
    *,
    console: bool = False,
    service_name: str | None = None,
    endpoint: str | None = None,
    protocol: str | None = None,
    headers: Mapping[str, str] | None = None,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> None:
    """Send traces and metrics as the OTEL_* variables say, by default over OTLP. A keyword wins over its variable.

    `console=True` draws each call as a waterfall, and sends OTLP only where an endpoint is set. A provider that is
    given, or already global, is joined. A second call adds only what the first did not. What is still queued is sent
    at exit, and before SIGTERM ends the process.
    """
    for name, value in {"service_name": service_name, "endpoint": endpoint, "protocol": protocol}.items():
        check_type(name, value, str)
    check_type("headers", headers, Mapping)
    check_type("tracer_provider", tracer_provider, trace.TracerProvider)
    check_type("meter_provider", meter_provider, metrics.MeterProvider)
    if settings.disabled():
        return

    # Everything is read first, so that a bad keyword leaves nothing half set up.
    keywords = settings.Keywords(console, endpoint, protocol, headers)
    for_traces, for_metrics = keywords.destinations("traces"), keywords.destinations("metrics")
    processors: dict[str, Callable[[], object]] = {
        to.purpose: partial(SpanSender, to) for to in for_traces if to.exporter != "console"
    }
    if console or any(to.exporter == "console" for to in for_traces):
        processors["waterfalls"] = lambda: SimpleSpanProcessor(WaterfallExporter())

    with _lock, setting_up("telemetry"):
        tracers = tracer_provider or trace.get_tracer_provider()
        resource = _resource(tracers, service_name)
        with setting_up("traces"):
            if isinstance(tracers, trace.ProxyTracerProvider) and processors:
                trace.set_tracer_provider(tracers := TracerProvider(resource=resource))
            for what, make in processors.items():
                _add(tracers, "add_span_processor", what, make)
        if for_metrics:
            with setting_up("metrics"):
                _add_metrics(meter_provider or metrics.get_meter_provider(), for_metrics, resource)
        if for_traces or for_metrics:
            flush_on_sigterm()


def _add_metrics(meters: metrics.MeterProvider, destinations: list[Destination], resource: Resource) -> None:
    makers = {to.purpose: partial(metric_reader, to) for to in destinations}
    if not isinstance(meters, _ProxyMeterProvider):
        for what, make in makers.items():
            _add(meters, "add_metric_reader", what, make)
        return
    MeterProvider([], resource, shutdown_on_exit=False)  # if its variables are bad, fail before a reader starts
    readers = {}
    for what, make in makers.items():
        with setting_up(what):
            readers[what] = make()
    if readers:
        # No exit hook of its own, which would run before the one that stops both signals at once.
        meters = MeterProvider(list(readers.values()), resource, shutdown_on_exit=False)
        metrics.set_meter_provider(meters)
        _added[meters] = set(readers)


def _resource(tracers: trace.TracerProvider, service_name: str | None) -> Resource:
    """That of a provider that we join, so that traces and metrics name the same service."""
    if not isinstance(tracers, TracerProvider):
        return Resource.create({SERVICE_NAME: service_name} if service_name else {})
    if service_name and service_name != (name := tracers.resource.attributes.get(SERVICE_NAME)):
        warn_once("service_name", f"service_name is ignored: the existing tracer provider is named {name!r}.")
    return tracers.resource


def _add(provider: object, method: str, what: str, make: Callable[[], object]) -> None:
    added = _added.setdefault(provider, set())
    if what in added:
        return
    if add := getattr(provider, method, None):
        with setting_up(what):
            add(make())
            added.add(what)
    else:
        kind = type(provider).__name__
        warn_once(what, f"{what} are not set up: the application's {kind} has no {method}(). It keeps its exporters.")
