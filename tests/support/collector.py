"""OTLP receivers on loopback that keep what they decode, and programs run against them."""

import gzip
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.loopback import free_port, serve

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/jaeger.py"
PROTOCOLS = HTTP, GRPC = "http/protobuf", "grpc"
_REQUESTS = {"traces": ExportTraceServiceRequest, "metrics": ExportMetricsServiceRequest}
_SERVICES = {"traces": "trace.v1.TraceService", "metrics": "metrics.v1.MetricsService"}
_CODES = {401: grpc.StatusCode.UNAUTHENTICATED, 404: grpc.StatusCode.UNIMPLEMENTED, 503: grpc.StatusCode.UNAVAILABLE}


def python(*arguments, **variables):
    """A new process, since the global providers can be set only once. Warnings are errors there too."""
    command = [sys.executable, *["-O"] * sys.flags.optimize, "-W", "error", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)


def values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Collector:
    """Answers each signal with an HTTP status or its gRPC equivalent, or with "silence"."""

    def __init__(self, protocol, traces=200, metrics=200):
        self.protocol, self.answers = protocol, {"traces": traces, "metrics": metrics}
        self.received = {"traces": [], "metrics": []}
        self.headers, self.paths = {}, {}
        self.url = f"http://127.0.0.1:{free_port()}"  # refuses connections, unless it is started
        self._stopping = threading.Event()

    @property
    def variables(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol}

    @property
    def spans(self):
        spans = (span for each in self.received["traces"] for scope in each.scope_spans for span in scope.spans)
        return sorted(spans, key=lambda span: span.start_time_unix_nano)

    @property
    def metrics(self):
        scopes = (scope for each in self.received["metrics"] for scope in each.scope_metrics)
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def services(self, signal):
        return {values(each.resource.attributes)["service.name"] for each in self.received[signal]}

    @contextmanager
    def started(self):
        with serve(self._http) if self.protocol == HTTP else self._grpc() as server:
            self.url = server.url
            try:
                yield self
            finally:
                self._stopping.set()

    def _take(self, signal, body, headers):
        self.headers[signal] = {name.lower(): value for name, value in headers}
        if self.answers[signal] == "silence":
            self._stopping.wait()
            return 503
        if self.answers[signal] == 200:
            request = _REQUESTS[signal].FromString(body)
            self.received[signal] += request.resource_spans if signal == "traces" else request.resource_metrics
        return self.answers[signal]

    def _http(self, request):
        signal = "metrics" if "metrics" in request.path else "traces"
        self.paths[signal] = request.path
        body = gzip.decompress(request.content) if request.headers["content-encoding"] == "gzip" else request.content
        request.head(self._take(signal, body, request.headers.items()), {"content-type": "application/x-protobuf"})
        request.piece(b"")

    @contextmanager
    def _grpc(self):
        def service(signal):
            def export(body, context):
                if (status := self._take(signal, body, context.invocation_metadata())) != 200:
                    context.abort(_CODES[status], f"not for {self.headers[signal]}")
                return b""

            name = f"opentelemetry.proto.collector.{_SERVICES[signal]}"
            return grpc.method_handlers_generic_handler(name, {"Export": grpc.unary_unary_rpc_method_handler(export)})

        with ThreadPoolExecutor(8) as threads:
            server = grpc.server(threads, list(map(service, _SERVICES)))
            server.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            server.start()
            try:
                yield server
            finally:
                server.stop(0).wait()
