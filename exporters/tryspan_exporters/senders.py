"""The SDK's span batching and periodic metric reading, over a `Link`, with a bound on flush and shutdown."""

from __future__ import annotations

from collections.abc import Sequence

from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricReader,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from .background import Worker, stop
from .link import Link
from .loading import load
from .sdk_logs import diverted
from .settings import Destination


class SpanSender(BatchSpanProcessor):
    def __init__(self, to: Destination) -> None:
        self._link = Link(to, load(to))
        super().__init__(_Spans(self._link))
        self._worker = Worker(super().force_flush, super().shutdown, self._link.late)

    def on_end(self, span: ReadableSpan) -> None:
        with diverted() as records:
            super().on_end(span)
        if any("full" in record.msg for record in records):
            self._link.report("the queue of spans is full")

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        return self._worker.flush_within((30_000 if timeout_millis is None else timeout_millis) / 1000)

    def shutdown(self) -> None:
        stop(self._worker)


def metric_reader(to: Destination) -> MetricReader:
    loaded = load(to)
    return loaded if isinstance(loaded, MetricReader) else _MetricSender(Link(to, loaded))  # Prometheus is a reader


class _MetricSender(PeriodicExportingMetricReader):
    def __init__(self, link: Link) -> None:
        super().__init__(_Metrics(link))
        self._worker = Worker(super().force_flush, super().shutdown, link.late)

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self._worker.flush_within(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        stop(self._worker)


class _Spans(SpanExporter):
    def __init__(self, link: Link) -> None:
        self._link = link

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS if self._link.send(spans) else SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._link.exporter.shutdown()


class _Metrics(MetricExporter):
    def __init__(self, link: Link) -> None:
        # The exporter has read these from their OTEL_* variables.
        super().__init__(link.exporter._preferred_temporality, link.exporter._preferred_aggregation)
        self._link = link

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **_: object) -> MetricExportResult:
        return MetricExportResult.SUCCESS if self._link.send(metrics_data) else MetricExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        self._link.exporter.shutdown()
