"""The example's trace in a real Jaeger. Version 1.31 has no OTLP, so a Zipkin exporter joins in."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from support.collector import EXAMPLE, HTTP, Collector, python
from support.components import get, program, running, until_it_works
from support.loopback import free_port

pytestmark = pytest.mark.real
LISTENERS = [
    *(f"{name}.host-port" for name in ("query.http-server", "query.grpc-server", "admin.http", "http-server")),
    *(f"collector.{name}.host-port" for name in ("zipkin", "http-server", "grpc-server")),
    *(f"processor.{name}.server-host-port" for name in ("jaeger-binary", "jaeger-compact", "zipkin-compact")),
]
WITH_ZIPKIN = """
import runpy, sys
from opentelemetry import trace
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
import tryspan_exporters

tryspan_exporters.configure(service_name="support-bot")
trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(ZipkinExporter(endpoint=sys.argv[2])))
runpy.run_path(sys.argv[1])
"""


@contextmanager
def jaeger_with_the_example():
    """Gives the URL of the UI and the trace's ID, as the example printed it."""
    at = {name: f"127.0.0.1:{free_port()}" for name in LISTENERS}  # each would default to all interfaces
    at["reporter.grpc.host-port"] = at["collector.grpc-server.host-port"]
    url, zipkin = f"http://{at['query.http-server.host-port']}", f"http://{at['collector.zipkin.host-port']}"
    with running(program("jaeger-all-in-one"), *(f"--{name}={address}" for name, address in at.items())):
        until_it_works(lambda: get(f"{url}/api/services"))
        with Collector(HTTP).started() as collector:
            example = python("-c", WITH_ZIPKIN, EXAMPLE, f"{zipkin}/api/v2/spans", **collector.variables)
        assert example.returncode == 0, example.stderr
        yield url, example.stdout.partition("/trace/")[2].split()[0]


@pytest.fixture(scope="module")
def jaeger():
    pytest.importorskip("opentelemetry.exporter.zipkin.json")
    with jaeger_with_the_example() as (url, trace_id):

        def whole_trace():
            spans = json.loads(get(f"{url}/api/traces/{trace_id}"))["data"][0]["spans"]
            assert len(spans) == 6
            return sorted(spans, key=lambda span: span["startTime"])

        yield url, until_it_works(whole_trace)


def test_the_tree_shows_which_attempts_failed_and_the_waits(jaeger):
    _, spans = jaeger
    operation, call, *attempts = spans
    parents = [[each["spanID"] for each in span["references"]] for span in spans]
    assert parents == [[], [operation["spanID"]], *[[call["spanID"]]] * 4]
    names = ["chat gpt-4o-mini", "attempt: auth", "attempt: rate_limited", "attempt: stream_interrupted", "attempt"]
    assert [span["operationName"] for span in spans[1:]] == names
    tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in spans]
    assert [each.get("error", False) for each in tags] == [False, False, True, True, True, False]
    assert [each["http.response.status_code"] for each in tags[2:]] == ["401", "429", "200", "200"]
    assert (tags[1]["tryspan.state"], tags[1]["gen_ai.request.model"]) == ("completed", "gpt-4o-mini")
    assert attempts[2]["startTime"] - attempts[1]["startTime"] - attempts[1]["duration"] > 0.5e6


@pytest.mark.parametrize(
    ("tag", "value", "found"),
    [
        ("tryspan.operation.id", "ticket-42", True),
        ("tryspan.operation.id", "ticket-43", False),
        ("tryspan.request.id", "req_2", True),  # a failed attempt's
        ("tryspan.request.id", "req_4", True),
        ("tryspan.request.id", "req_5", False),
    ],
)
def test_a_search_by_tag_finds_the_trace(jaeger, tag, value, found):
    url, spans = jaeger
    query = urlencode({"service": "support-bot", "tags": json.dumps({tag: value})})
    traces = json.loads(get(f"{url}/api/traces?{query}"))["data"]
    assert [trace["traceID"] for trace in traces] == [spans[0]["traceID"]] * found
