import json
import re
from pathlib import Path

import pytest
from opentelemetry.instrumentation import httpx as httpx_instrumentation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from support.loopback import serve
from support.sdks import KEYS, OWN_KEY, PROMPT, close, done, httpx, step

import tryspan
from tryspan import Retry
from tryspan.telemetry.attributes import USAGE_NAMES
from tryspan.telemetry.metrics import HISTOGRAMS
from tryspan.testing import faults, replies

USAGE = {
    "prompt_tokens": 1_000_000,
    "completion_tokens": 100_000,
    "prompt_tokens_details": {"cached_tokens": 400_000},
    "completion_tokens_details": {"reasoning_tokens": 7},
}
CHOICE = {"message": {"content": "Hi"}, "finish_reason": "stop"}
ANSWER = {"id": "c-1", "model": "gpt-4o-2024-08-06", "choices": [CHOICE], "usage": USAGE}


@pytest.fixture
def meters():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)

    def read():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name.removeprefix("gen_ai.client."): metric.data.data_points for metric in scope.metrics}

    provider.read = read
    return provider


async def test_the_call_span_follows_the_conventions(chat):
    chat.provider.script(replies.http(json=ANSWER))
    fields = {"temperature": 1, "max_completion_tokens": 9, "stop": "END", "n": 1, "seed": 0, "user": "private"}
    with tryspan.operation(id="t"):
        await chat.ask(chat.wrap(), model="gpt-4o", response_format={"type": "json_object"}, **fields)
    (call,) = chat.spans.calls
    assert (call.name, call.span.kind) == ("chat gpt-4o", SpanKind.CLIENT)
    assert dict(call.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.request.temperature": 1.0,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.request.seed": 0,
        "gen_ai.output.type": "json",
        "gen_ai.response.id": "c-1",
        "gen_ai.response.model": "gpt-4o-2024-08-06",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 1_000_000,
        "gen_ai.usage.output_tokens": 100_000,
        "gen_ai.usage.cache_read.input_tokens": 400_000,
        "gen_ai.usage.reasoning.output_tokens": 7,
        "gen_ai.usage.cost": pytest.approx(0.6 * 2.5 + 0.4 * 1.25 + 0.1 * 10),
        "server.address": "api.openai.com",
        "server.port": 443,
        "tryspan.operation.id": "t",
        "tryspan.state": "completed",
        "tryspan.attempts": 1,
        "tryspan.request.id": "req_1",
    }


async def test_a_failed_attempt_is_named_and_the_wait_is_a_gap(sdk):
    sdk.provider.script(faults.overloaded(retry_after=20), replies.text("Hi", latency=3))
    await sdk.ask(sdk.wrap(), True)
    (call,) = sdk.spans.calls
    first, second = call.attempts
    assert (first.name, first.span.status.status_code, second.name) == (
        "attempt: overloaded",
        StatusCode.ERROR,
        "attempt",
    )
    assert first.duration < 5 and 20 <= second.start - first.start < 25
    assert call.attributes["gen_ai.response.time_to_first_chunk"] == pytest.approx(23)
    assert not [name for attempt in call.attempts for name in attempt.attributes if name.startswith("gen_ai.")]


async def test_calls_nest_under_the_current_span_which_a_stream_leaves_alone(chat):
    chat.provider.script("one two")
    with chat.spans.provider.get_tracer("app").start_as_current_span("request") as parent, tryspan.operation():
        stream = await chat.create(chat.wrap(), True)
        while await step(stream):
            assert get_current_span() is parent
    assert chat.spans.calls[0].span.parent.span_id == parent.get_span_context().span_id


async def test_the_span_of_an_httpx_instrumentor_sits_under_the_attempt(chat):
    instrumentor = getattr(httpx_instrumentation, f"{httpx.__name__.upper()}ClientInstrumentor")()
    chat.provider.script(faults.overloaded(), "Hello")
    instrumentor.instrument(tracer_provider=chat.spans.provider)
    try:
        with serve(lambda http: http.play(chat.provider)) as server:
            client = chat.wrap_at(server.url, retry=Retry(initial_backoff=0))
            await chat.ask(client, True)
            await close(client)
    finally:
        instrumentor.uninstrument()
    parents = [span.parent.span_id for span in chat.spans.spans if span.name == "POST"]
    assert parents == [attempt.span.context.span_id for attempt in chat.spans.calls[0].attempts]


async def test_metrics(chat, meters):
    broken = {
        **ANSWER,
        "choices": [{**CHOICE, "finish_reason": "error"}],
        "usage": {"prompt_tokens": 5, "completion_tokens": 2},
    }
    chat.provider.script(replies.http(json=broken), replies.text("a b c", usage=(7, 3)), faults.not_found(), "")
    chat.provider.script(replies.text("a b c", usage=(1, 1), interval=1))
    client = chat.wrap(meter_provider=meters)
    for _ in range(2):
        await chat.record(client)
    await done(client.embeddings.create(model="e", input="a"))
    await chat.ask(client, True)
    found = meters.read()

    def by(label, name, field="value"):
        totals = {}
        for point in found[name]:
            totals[point.attributes.get(label)] = totals.get(point.attributes.get(label), 0) + getattr(point, field)
        return totals

    assert by("tryspan.state", "tryspan.attempts") == {"failed": 2, "completed": 3}
    assert by("tryspan.error.category", "tryspan.retries") == {"server_error": 1}
    assert by("gen_ai.token.type", "tryspan.wasted_tokens") == {"input": 5, "output": 2}
    assert by("gen_ai.token.modality", "inference.usage.input_tokens") == {"unknown": 13}
    assert by("error.type", "inference.duration", "count") == {None: 2, "not_found": 1}
    assert by("error.type", "inference.operation.output_tokens", "sum") == {None: 4, "not_found": 0}
    assert by("gen_ai.request.model", "embeddings.operation.input_tokens", "sum") == {"e": 10}
    assert found["inference.time_to_first_chunk"][0].sum == pytest.approx(2)
    assert found["inference.duration"][0].explicit_bounds[-1] == 81.92


def test_a_global_meter_provider_can_be_set_late(provider, meters, monkeypatch):
    provider.always("Hi")
    clients = [tryspan.wrap(provider.openai()), tryspan.wrap(provider.openai(), meter_provider=meters)]
    monkeypatch.setattr("opentelemetry.metrics._internal._METER_PROVIDER", meters)
    for client in clients:
        client.responses.create(model="m", input="?")
    assert meters.read()["tryspan.attempts"][0].value == 2


def test_labels_are_bounded(provider, meters):
    provider.always("Hi")
    client = tryspan.wrap(provider.openai(), meter_provider=meters)
    for n in range(130):
        client.responses.create(model=f"model-{n}", input="?")
    points = meters.read()["tryspan.attempts"]
    assert (len(points), sum(point.value for point in points)) == (101, 130)


async def test_one_log_line_for_each_retry_and_each_failed_call(chat, caplog):
    chat.provider.script(faults.auth(), faults.overloaded(), faults.not_found())
    with tryspan.operation(id="a\nb"):
        await chat.record(chat.wrap(keys=KEYS))
    lines = [record.getMessage() for record in caplog.records if record.name == "tryspan"]
    assert [line.split(":")[0] for line in lines] == ["retrying", "retrying", "call failed"]
    assert all("\n" not in line and f"request.id='req_{n}'" in line for n, line in enumerate(lines, 1))


async def test_content_is_captured_on_request(sdk):
    sdk.provider.script(replies.tool_call("f", {"a": 1}, id="c", text=f"Your key is {OWN_KEY}"))
    record = await sdk.record(sdk.wrap(capture_content=True), True)
    found = sdk.spans.calls[0].attributes
    assert json.loads(found["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": PROMPT}]}
    ]
    assert json.loads(found["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": f"Your key is <{record.attempts[0].key_id}>"},
        {"type": "tool_call", "id": "c", "name": "f", "arguments": '{"a": 1}'},
    ]


@pytest.mark.parametrize(
    ("value", "option", "on"), [("span_only", None, True), ("EVENT_ONLY", None, False), ("SPAN_ONLY", False, False)]
)
async def test_captured_content_is_bounded_and_follows_the_environment(chat, monkeypatch, value, option, on):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", value)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "user", "content": "x" * 9999}] * 50 + [
        {"role": "tool", "tool_call_id": "c", "content": [image]}
    ]
    chat.provider.script("Hi")
    await chat.ask(chat.wrap(capture_content=option), extra_body={"messages": messages})
    captured = chat.spans.calls[0].attributes.get("gen_ai.input.messages")
    assert bool(captured) == on
    if on:
        assert len(captured) <= 32_768
        assert json.loads(captured)[-1]["parts"] == [
            {"type": "tool_call_response", "id": "c", "response": [{"type": "image_url"}]}
        ]


def test_the_docs_list_every_attribute_and_metric():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(tryspan.__file__).parent.rglob("*.py"))
    names = set(re.findall(r'"((?:gen_ai|tryspan|http|server|error)\.[a-z_.]+[a-z])"', source))
    names -= set(re.findall(r'ContextVar\(\s*"([^"]+)"', source))
    names -= {"error.code"}  # a path into JSON
    names |= {f"gen_ai.client.{name}" for name in HISTOGRAMS}
    names |= {f"{prefix}.usage.{name}" for name in USAGE_NAMES for prefix in ("gen_ai", "gen_ai.client.inference")}
    page = (Path(__file__).parents[2] / "docs/telemetry.md").read_text(encoding="utf-8")
    assert names == set(re.findall(r"`((?:gen_ai|tryspan|http|server|error)\.[a-z_.]+)`", page))
