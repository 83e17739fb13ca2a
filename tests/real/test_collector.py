"""The example's trace through the real collector, on the project's own file, into Jaeger 2.

build_collector.sh builds the two programs.
"""

import json
import socket
import subprocess
from urllib.parse import urlencode

import pytest
import yaml
from support.collector import EXAMPLE, GRPC, PROTOCOLS, ROOT, python
from support.components import get, program, running, until_it_works
from support.loopback import free_port

pytestmark = pytest.mark.real
CONFIG, COMPOSE = ROOT / "otel-collector.yaml", ROOT / "examples/compose.yaml"


def address():
    return f"127.0.0.1:{free_port()}"


def jaeger_config(otlp, query):
    """Its built-in set-up, without the listeners that nothing here needs. Those have fixed ports."""
    return {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": otlp}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 100}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": {"endpoint": query},
                "grpc": {"endpoint": address()},
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }


class Path:
    """What came of running the example once."""

    def __init__(self, query, trace_id, log):
        self.query, self.trace_id, self.log = query, trace_id, log
        self.spans = until_it_works(self._whole_trace)
        self.tags = [{tag["key"]: (tag["type"], tag["value"]) for tag in span["tags"]} for span in self.spans]

    def ask(self, path):
        return json.loads(get(f"http://{self.query}/api/{path}"))["data"]

    def _whole_trace(self):
        spans = self.ask(f"traces/{self.trace_id}")[0]["spans"]
        assert len(spans) == 6
        return sorted(spans, key=lambda span: span["startTime"])


@pytest.fixture(scope="module", params=PROTOCOLS)
def path(request, tmp_path_factory):
    folder, query = tmp_path_factory.mktemp("collector"), address()
    at = {name: address() for name in ("OTLP_GRPC_ADDRESS", "OTLP_HTTP_ADDRESS", "JAEGER_ADDRESS")}
    (folder / "jaeger.yaml").write_text(yaml.safe_dump(jaeger_config(at["JAEGER_ADDRESS"], query)))
    endpoint = at["OTLP_GRPC_ADDRESS" if request.param == GRPC else "OTLP_HTTP_ADDRESS"]
    with running(program("jaeger"), "--config", folder / "jaeger.yaml", OTEL_TRACES_SAMPLER="always_off"):
        until_it_works(lambda: get(f"http://{query}/api/services"))
        with (folder / "log").open("w") as log, running(program("otelcol"), "--config", CONFIG, log=log, **at):
            until_it_works(lambda: socket.create_connection(endpoint.split(":")).close())
            variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{endpoint}"}
            example = python(EXAMPLE, OTEL_EXPORTER_OTLP_PROTOCOL=request.param, **variables)
            assert example.returncode == 0 and not example.stderr, example.stderr
            yield Path(query, example.stdout.partition("/trace/")[2].split()[0], folder / "log")


def test_the_tree_shows_which_attempts_failed_and_the_waits(path):
    operation, call, *attempts = path.spans
    parents = [[each["spanID"] for each in span["references"]] for span in path.spans]
    assert parents == [[], [operation["spanID"]], *[[call["spanID"]]] * 4]
    names = ["chat gpt-4o-mini", "attempt: auth", "attempt: rate_limited", "attempt: stream_interrupted", "attempt"]
    assert [span["operationName"] for span in path.spans[1:]] == names
    assert [each.get("error") for each in path.tags] == [None, None, *[("bool", True)] * 3, None]
    assert attempts[2]["startTime"] - attempts[1]["startTime"] - attempts[1]["duration"] > 0.5e6


def test_tags_keep_their_types(path):
    _, call, *attempts = path.tags
    assert [each["http.response.status_code"] for each in attempts] == [
        ("int64", code) for code in (401, 429, 200, 200)
    ]
    assert attempts[1]["tryspan.retry.wait"] == ("float64", pytest.approx(0.6))
    assert (call["gen_ai.request.stream"], call["gen_ai.usage.output_tokens"]) == (("bool", True), ("int64", 6))
    assert (call["tryspan.state"], call["tryspan.prompt.version"]) == (("string", "completed"), ("string", "v3"))


@pytest.mark.parametrize(
    ("tag", "value", "is_found"),
    [
        ("tryspan.operation.id", "ticket-42", True),
        ("tryspan.operation.id", "ticket-43", False),
        ("tryspan.request.id", "req_2", True),  # a failed attempt's
        ("tryspan.request.id", "req_4", True),
        ("tryspan.request.id", "req_5", False),
        ("tryspan.error.category", "rate_limited", True),
    ],
)
def test_a_search_by_tag_finds_the_trace(path, tag, value, is_found):
    traces = path.ask("traces?" + urlencode({"service": "support-bot", "tags": json.dumps({tag: value})}))
    assert [trace["traceID"] for trace in traces] == [path.trace_id] * is_found


def test_the_collector_takes_the_metrics_and_has_no_complaint(path):
    def log_with_metrics():
        log = path.log.read_text()
        assert '"data points"' in log
        return log

    assert [line for line in until_it_works(log_with_metrics).splitlines() if line.split("\t")[1:2] != ["info"]] == []


def output_of(name, *arguments):
    return subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=60, check=True).stdout


def test_the_collector_accepts_the_file_and_is_the_version_that_compose_pins():
    output_of("otelcol", "validate", "--config", CONFIG)
    version = output_of("otelcol", "--version").split()[-1]
    assert yaml.safe_load(COMPOSE.read_text())["services"]["collector"]["image"].endswith(f":{version}")


def test_compose_accepts_its_file_and_mounts_the_collectors():
    services = yaml.safe_load(output_of("docker-compose", "-f", COMPOSE, "config"))["services"]
    assert CONFIG.samefile(services["collector"]["volumes"][0]["source"])
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
