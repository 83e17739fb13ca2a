"""`configure()` against receivers on loopback. Every scenario is a process, and they run side by side."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from textwrap import dedent

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.metrics import MeterProvider
from support.collector import EXAMPLE, GRPC, HTTP, PROTOCOLS, Collector, python, values

import tryspan_exporters
from tryspan_exporters import loading, notices, settings

SECRET = "s3cret"
PRELUDE = """
import atexit, os, sys, time
atexit.register(lambda: print("exit", time.monotonic() - ended))  # the first hook runs last
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from tryspan_exporters import InMemoryExporter, configure

def work(name="work", spans=1, tracers=trace):
    for _ in range(spans):
        tracers.get_tracer("test").start_span(name).end()
    metrics.get_meter("test").create_counter(name).add(1)

def call():
    with trace.get_tracer("test").start_as_current_span("chat m", attributes={"tryspan.attempts": 0}):
        work()
"""
SCENARIOS = {}


def scenario(name, code, protocol=HTTP, *, answers=(200, 200), **variables):
    """`answers=None` leaves nothing listening. In a variable, {url} and {address} are the collector's."""

    def run():
        collector = Collector(protocol, *answers or ())
        with collector.started() if answers else nullcontext():
            collector.address = collector.url.removeprefix("http://")
            own = {key: value.format(url=collector.url, address=collector.address) for key, value in variables.items()}
            program = [code] if code == EXAMPLE else ["-c", f"{PRELUDE}{dedent(code)}\nended = time.monotonic()"]
            collector.process = python(*program, **collector.variables | own)
        return collector

    SCENARIOS[name] = run
    return name


@pytest.fixture(scope="module")
def runs():
    with ThreadPoolExecutor(8) as threads:
        yield {name: threads.submit(run) for name, run in SCENARIOS.items()}
        threads.shutdown(cancel_futures=True)


@pytest.fixture
def run(request, runs):
    """The scenario's collector, once its process has ended."""
    collector = runs[request.param].result()
    assert collector.process.returncode == 0, collector.process.stderr
    collector.out, collector.err = collector.process.stdout, collector.process.stderr
    collector.names = [span.name for span in collector.spans]
    return collector


def given(*names):
    return pytest.mark.parametrize("run", names, indirect=True)


def exit_delays(run):
    return [float(line.split()[1]) for line in run.out.splitlines() if line.startswith("exit ")]


examples = given(*(scenario(f"example, {protocol}", EXAMPLE, protocol) for protocol in PROTOCOLS))


@examples
def test_the_example_arrives_as_one_tree_with_typed_attributes(run):
    operation, call, *attempts = run.spans
    failures = ["auth", "rate_limited", "stream_interrupted"]
    assert run.names[1:] == ["chat gpt-4o-mini", *(f"attempt: {each}" for each in failures), "attempt"]
    assert [span.parent_span_id for span in run.spans] == [b"", operation.span_id, *[call.span_id] * 4]
    assert [span.status.code for span in run.spans] == [0, 0, *[Status.STATUS_CODE_ERROR] * 3, 0]
    assert call.kind == Span.SPAN_KIND_CLIENT
    assert {values(span.attributes)["tryspan.operation.id"] for span in run.spans} == {"ticket-42"}
    assert [values(span.attributes)["http.response.status_code"] for span in attempts] == [401, 429, 200, 200]
    assert attempts[2].start_time_unix_nano - attempts[1].end_time_unix_nano > 0.5e9
    assert f"/trace/{call.trace_id.hex()}" in run.out
    assert run.err == ""


@examples
def test_the_examples_metrics_arrive_and_no_key_or_prompt_does(run):
    assert sum(point.as_int for point in run.metrics["tryspan.attempts"].sum.data_points) == 4
    (duration,) = run.metrics["gen_ai.client.inference.duration"].histogram.data_points
    assert (duration.count, values(duration.attributes)["gen_ai.request.model"]) == (1, "gpt-4o-mini")
    assert run.services("traces") == run.services("metrics") == {"support-bot"}
    assert not [word for word in ("sk-the", "refund") if word in str(run.received)]


FLOOD = """
    configure()
    start = time.monotonic()
    work(spans=300)
    print("work", time.monotonic() - start)
"""
JOINED = """
    trace.set_tracer_provider(TracerProvider())
    configure()
    work()
"""
BY_HAND = """
    configure()
    work()
    ended = time.monotonic()
    assert not trace.get_tracer_provider().force_flush(100)
    trace.get_tracer_provider().shutdown()
    metrics.get_meter_provider().shutdown()
    sys.exit()
"""
FORKED = """
    import warnings
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    configure()
    {}
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    work("child")
"""
SILENT = ("silence", "silence")
WITH_SECRETS = {
    "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://me:{SECRET}@{{address}}/{SECRET}?token={SECRET}",
    "OTEL_EXPORTER_OTLP_HEADERS": f"x-key={SECRET}",
}
SMALL_QUEUE = {"OTEL_BSP_MAX_QUEUE_SIZE": "20", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "5"}
REASONS = {
    scenario("refused", "configure(); work()", answers=None, **WITH_SECRETS): "ConnectionRefusedError",
    scenario("refused, grpc", JOINED, GRPC, answers=None): "gRPC UNAVAILABLE",
    scenario("silent, joined", JOINED, answers=SILENT): "not done 2 s after",
    scenario("silent, shut down by hand, grpc", BY_HAND, GRPC, answers=SILENT): "not done 2 s after",
    scenario("silent, forked", FORKED.format(""), answers=SILENT): "not done 2 s after",
    scenario("silent, full queue", FLOOD, answers=SILENT, **SMALL_QUEUE): "queue of spans is full",
    scenario("timeout", JOINED, answers=SILENT, OTEL_EXPORTER_OTLP_TIMEOUT=" 1 "): "(time",
    scenario("busy", "configure(); work()", answers=(503, 503), **WITH_SECRETS): "HTTP 503",
    scenario(
        "denied, grpc", "configure(); work()", GRPC, answers=(401, 401), OTEL_EXPORTER_OTLP_HEADERS=f"x-key={SECRET}"
    ): "gRPC UNAUTHENTICATED",
    scenario(
        "no metrics at their own endpoint",
        "configure(); work()",
        answers=(200, 404),
        OTEL_EXPORTER_OTLP_METRICS_ENDPOINT="{url}/metrics",
    ): "HTTP 404",
}


@pytest.mark.parametrize(("run", "reason"), REASONS.items(), indirect=["run"])
def test_a_failing_collector_is_reported_once_and_delays_exit_little(run, reason):
    (report,) = run.err.splitlines()
    assert f"collector at {run.address} " in report
    assert reason.lower() in report.lower()
    assert SECRET not in report
    (delay,) = exit_delays(run)
    assert delay < 3.8  # 2 s for each signal in turn would be 4


@given("silent, full queue")
def test_a_silent_collector_delays_no_span(run):
    assert float(run.out.split()[1]) < 5  # one export takes 10


@given(*(scenario(f"jaeger, {each}", "configure(); work(spans=700)", each, answers=(200, 404)) for each in PROTOCOLS))
def test_a_backend_for_traces_alone_gets_every_batch_without_complaint(run):
    assert (len(run.spans), run.err) == (700, "")
    assert "metrics" in run.headers


@given(
    *(
        scenario(f"forked, {each}", FORKED.format("work('parent'); trace.get_tracer_provider().force_flush()"), each)
        for each in PROTOCOLS
    )
)
def test_a_forked_child_sends_its_own_spans_and_metrics(run):
    assert run.names == ["parent", "child"]
    assert "child" in run.metrics
    assert "tryspan" not in run.err


@given(
    scenario(
        "twice, joined",
        """
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        tracers = TracerProvider(resource=Resource({"service.name": "app"}))
        own, reader = InMemoryExporter(), InMemoryMetricReader()
        tracers.add_span_processor(SimpleSpanProcessor(own))
        trace.set_tracer_provider(tracers)
        metrics.set_meter_provider(MeterProvider([reader]))
        configure(service_name="other")
        configure(service_name="other")
        work()
        assert len(own.spans) == 1 and reader.get_metrics_data()
        """,
    )
)
def test_it_joins_the_applications_providers_once(run):
    assert (run.names, run.services("traces")) == (["work"], {"app"})
    assert run.err.count("service_name is ignored") == 1
    if hasattr(MeterProvider, "add_metric_reader"):
        assert len(run.received["metrics"]) == 1
    else:
        assert run.err.count("OTLP metrics are not set up") == 1


@given(
    scenario(
        "variables",
        "configure(); configure(); work()",
        OTEL_SERVICE_NAME="shop",
        OTEL_SDK_DISABLED=" False",
        OTEL_TRACES_EXPORTER="OTLP ",
        OTEL_METRICS_EXPORTER="",
        OTEL_EXPORTER_OTLP_PROTOCOL="",
        OTEL_EXPORTER_OTLP_COMPRESSION="GZIP",
        OTEL_EXPORTER_OTLP_ENDPOINT=" {url}/base/ ",
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="{url}/as-typed",
        OTEL_EXPORTER_OTLP_METRICS_ENDPOINT="",
        OTEL_EXPORTER_OTLP_HEADERS="X-Key=Bearer%20a, x-team = b c,",
        OTEL_EXPORTER_OTLP_TRACES_HEADERS="x-key=own",
    )
)
def test_variables_are_read_as_people_type_them(run):
    assert run.paths == {"traces": "/as-typed", "metrics": "/base/v1/metrics"}
    assert [(each["x-key"], each.get("x-team")) for each in map(run.headers.get, ["traces", "metrics"])] == [
        ("own", None),
        ("Bearer a", "b c"),
    ]
    assert run.headers["traces"]["content-encoding"] == "gzip"
    assert run.services("traces") == run.services("metrics") == {"shop"}
    assert (run.names, len(run.received["metrics"]), run.err) == (["work"], 1, "")


@given(
    scenario(
        "keywords",
        """
        own = TracerProvider()
        configure(endpoint=os.environ["URL"], protocol="gRPC", headers={"X-Key": "k"}, tracer_provider=own)
        work("own", tracers=own)
        work("global")
        """,
        GRPC,
        URL="{url}",
        OTEL_EXPORTER_OTLP_ENDPOINT="not a URL",
        OTEL_EXPORTER_OTLP_PROTOCOL=HTTP,
        OTEL_METRICS_EXPORTER=" None",
    )
)
def test_keywords_win_and_metrics_can_be_off(run):
    assert (run.names, run.headers["traces"]["x-key"], run.metrics, run.err) == (["own"], "k", {}, "")


@given(
    scenario(
        "added later",
        """
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        configure()
        trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
        work()
        """,
    )
)
def test_a_processor_that_the_application_adds_later_is_flushed_at_exit(run):
    assert '"name": "work"' in run.out


@given(
    scenario(
        "open stream",
        """
        import tryspan
        from tryspan.testing import FakeLLM
        configure()
        provider = FakeLLM()
        provider.script("one two three")
        stream = tryspan.wrap(provider.openai()).responses.create(model="m", input="?", stream=True)
        """,
    )
)
def test_a_stream_that_is_still_open_at_exit_is_exported_as_cancelled(run):
    assert [values(span.attributes)["tryspan.state"] for span in run.spans] == ["cancelled"] * 2


@given(scenario("console", "configure(console=True); configure(console=True); call()", OTEL_TRACES_EXPORTER="none"))
def test_the_console_draws_each_call_once_beside_otlp(run):
    assert (run.out.count("chat m"), run.names, list(run.metrics)) == (1, [], ["work"])


@given(
    scenario(
        "console alone",
        "configure(console=True); print('opentelemetry.exporter.otlp' in sys.modules); call()",
        OTEL_EXPORTER_OTLP_ENDPOINT="",
    )
)
def test_the_console_without_an_endpoint_sends_nothing(run):
    assert run.out.startswith("False\nchat m")


@given(scenario("disabled", "configure(console=True); print(trace.get_tracer_provider())", OTEL_SDK_DISABLED="TRUE "))
def test_a_disabled_sdk_is_left_alone(run):
    assert "ProxyTracerProvider" in run.out


@given(scenario("phoenix", "configure(); work()", answers=(200, 405)))
def test_a_405_for_metrics_is_no_loss(run):
    assert (run.names, "metrics" in run.headers, run.err) == (["work"], True, "")


def unserved(name, value, *, says=None, traces=True, metrics=True):
    run = scenario(f"{name}={value}", "configure(); configure(); work()", **{name: value})
    return pytest.param(run, says or name, traces, metrics, id=run)


@pytest.mark.parametrize(
    ("run", "says", "traces", "metrics"),
    [
        unserved("OTEL_SDK_DISABLED", "yes"),
        unserved("OTEL_TRACES_EXPORTER", "absent,otlp"),
        unserved("OTEL_METRICS_EXPORTER", "absent", metrics=False),
        unserved("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        unserved("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://me:{SECRET}/@127.0.0.1:1", traces=False),
        unserved("OTEL_EXPORTER_OTLP_HEADERS", f"a=b,Authorization: Bearer {SECRET}", says="Header format invalid"),
        unserved("OTEL_BSP_MAX_QUEUE_SIZE", "-1", says="could not set up OTLP traces", traces=False),
        unserved("OTEL_SPAN_EVENT_COUNT_LIMIT", "many", says="could not set up traces", traces=False),
        unserved("OTEL_METRICS_EXEMPLAR_FILTER", "some", says="could not set up metrics", metrics=False),
    ],
    indirect=["run"],
)
def test_what_cannot_be_served_warns_once_and_the_rest_arrives(run, says, traces, metrics):
    (report,) = run.err.splitlines()
    assert says in report
    assert SECRET not in report
    assert (run.names == ["work"], "work" in run.metrics) == (traces, metrics)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (ValueError(f"OTEL_SOME_LIMIT cannot be {SECRET}"), "ValueError, OTEL_SOME_LIMIT"),
        (OSError(errno.EADDRINUSE, SECRET), os.strerror(errno.EADDRINUSE)),
    ],
)
def test_a_failed_set_up_gives_its_reason_and_no_value(monkeypatch, caplog, error, reason):
    monkeypatch.setattr(notices, "_given", {})
    with loading.setting_up("metrics"):
        raise error
    (report,) = caplog.messages
    assert f"could not set up metrics ({reason})." in report


# A package with a span exporter, and with a reader that is scraped, as that of Prometheus is.
PLUGINS = """
    import pathlib, tempfile
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    class Scraped(InMemoryMetricReader):
        def __init__(self):
            super().__init__()
            readers.append(self)

    readers = []
    with tempfile.TemporaryDirectory() as folder:
        (info := pathlib.Path(folder, "plugins-1.dist-info")).mkdir()
        (info / "METADATA").write_text("Name: plugins")
        (info / "entry_points.txt").write_text('''
            [opentelemetry_traces_exporter]
            zipkin = __main__:ConsoleSpanExporter
            [opentelemetry_metrics_exporter]
            prometheus = __main__:Scraped
        ''')
        sys.path.insert(0, folder)
        configure()
        configure()
    work()
    (reader,) = readers
    print("scraped", reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].name)
"""


@given(scenario("plugins", PLUGINS, OTEL_TRACES_EXPORTER="zipkin,otlp_proto_http", OTEL_METRICS_EXPORTER="prometheus"))
def test_any_installed_exporter_is_loaded_by_its_name(run):
    assert (run.out.count('"name": "work"'), run.out.count("scraped work")) == (1, 1)
    assert (run.names, run.metrics, run.err) == (["work"], {}, "")


@given(
    scenario(
        "untidy, grpc",
        "before = dict(os.environ); configure(headers={'X-Key': 'k'}); assert os.environ == before; work()",
        GRPC,
        OTEL_EXPORTER_OTLP_HEADERS="x-key=old,x-team=b",
        OTEL_EXPORTER_OTLP_COMPRESSION="",
        OTEL_EXPORTER_OTLP_TIMEOUT=" ",
        OTEL_METRICS_EXEMPLAR_FILTER="always_off ",
    )
)
def test_empty_variables_are_unset_and_the_keywords_headers_add_to_the_variables(run):
    assert (run.names, list(run.metrics), run.err) == (["work"], ["work"], "")
    assert (run.headers["traces"]["x-key"], run.headers["traces"]["x-team"]) == ("k", "b")


@pytest.mark.parametrize(
    ("name", "value"), [("protocol", "http"), ("endpoint", "127.0.0.1:1"), ("endpoint", f"http://me:{SECRET}/@[::1]")]
)
def test_a_bad_keyword_raises(monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", Collector(HTTP).url)
    with pytest.raises(ValueError, match=f"^{name} must") as caught:
        tryspan_exporters.configure(**{name: value})
    assert SECRET not in f"{caught.value} {caught.value.__context__}"


def test_default_endpoints_and_the_forms_of_a_grpc_one():
    def endpoint(url, protocol):
        (to,) = settings.Keywords(endpoint=url, protocol=protocol).destinations("traces")
        return to.options["endpoint"]

    assert endpoint(None, None) == "http://localhost:4318/v1/traces"
    assert endpoint(None, GRPC) == "http://localhost:4317"
    assert endpoint("collector:4317", GRPC) == "collector:4317"
    with pytest.raises(ValueError, match="credentials in headers"):
        endpoint(f"https://me:{SECRET}@collector:4317", GRPC)


def test_importing_the_package_loads_no_sdk():
    code = "import sys, tryspan_exporters; print([name for name in sys.modules if 'opentelemetry' in name])"
    assert python("-c", code).stdout == "[]\n"
    assert all(callable(getattr(tryspan_exporters, name)) for name in tryspan_exporters.__all__)
    assert not hasattr(tryspan_exporters, "misspelt")
