"""`configure` joins the application's providers, or sets the global ones, and gives them exporters."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from opentelemetry import metrics, trace
from opentelemetry.metrics._internal import _ProxyMeterProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tryspan.core.options import check_type

from . import settings
from .notices import warn_once
from .otlp import MetricSender, SpanSender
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
    """Send traces and metrics over OTLP, as the OTEL_* variables say. A keyword wins over its variable.

    `console=True` draws each call as a waterfall, and sends OTLP only where an endpoint is set. A provider that is
    given, or already global, is joined. A second call adds only what the first did not.
    """
    for name, value in {"service_name": service_name, "endpoint": endpoint, "protocol": protocol}.items():
        check_type(name, value, str)
    check_type("headers", headers, Mapping)
    check_type("tracer_provider", tracer_provider, trace.TracerProvider)
    check_type("meter_provider", meter_provider, metrics.MeterProvider)
    if settings.disabled():
        return

    # Everything is read first, so that a bad value leaves nothing half set up.
    exporters = {"traces": settings.exporters("traces", "console"), "metrics": settings.exporters("metrics")}
    to = {
        signal: settings.destination(signal, endpoint, protocol, headers)
        for signal, names in exporters.items()
        if "otlp" in names and (not console or settings.has_endpoint(signal, endpoint))
    }
    console = console or "console" in exporters["traces"]

    with _lock:
        tracers = tracer_provider or trace.get_tracer_provider()
        resource = _resource(tracers, service_name)
        if isinstance(tracers, trace.ProxyTracerProvider) and (console or "traces" in to):
            trace.set_tracer_provider(tracers := TracerProvider(resource=resource))
        if console:
            _add(tracers, "add_span_processor", "waterfalls", lambda: SimpleSpanProcessor(WaterfallExporter()))
        if "traces" in to:
            _add(tracers, "add_span_processor", "OTLP traces", lambda: SpanSender(to["traces"]))
        if "metrics" in to:
            meters = meter_provider or metrics.get_meter_provider()
            if isinstance(meters, _ProxyMeterProvider):
                # No exit hook of its own, which would run before the one that stops both signals at once.
                meters = MeterProvider([MetricSender(to["metrics"])], resource, shutdown_on_exit=False)
                metrics.set_meter_provider(meters)
                _added[meters] = {"OTLP metrics"}
            _add(meters, "add_metric_reader", "OTLP metrics", lambda: MetricSender(to["metrics"]))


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
        add(make())
        added.add(what)
    else:
        kind = type(provider).__name__
        warn_once(what, f"{what} are not set up: the application's {kind} has no {method}(). It keeps its exporters.")
