"""`tryspan.status`, its gauges, and what someone on call sees in logs and in the waterfall."""

import asyncio
import json

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from support.sdks import KEYS, MESSAGES, Sdk

import tryspan
from tryspan import Fallback, Price, Retry
from tryspan.telemetry.costs import MAX_SERIES
from tryspan.testing import faults, replies


def states(client, index=0):
    return [key["state"] for key in tryspan.status(client)["targets"][index]["keys"]]


def points(reader, name, label=None):
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    (metric,) = [each for each in scope.metrics if each.name == name]
    return {point.attributes.get(label or "server.address"): point.value for point in metric.data.data_points}


async def test_keys_have_the_category_that_benched_them_until_that_is_over(sdk):
    sdk.provider.script(faults.auth(), faults.quota_exhausted(), faults.rate_limited(retry_after=30), "Hello")
    client = sdk.wrap(keys=KEYS[:4])
    assert states(client) == ["ok"] * 4
    record = await sdk.record(client)
    assert states(client) == ["auth", "quota_exhausted", "rate_limited", "ok"]
    (target,) = json.loads(shown := json.dumps(tryspan.status(client)))["targets"]
    assert [key["id"] for key in target["keys"]] == [each.key_id for each in record.attempts]
    assert (target["provider"], target["breaker"], target["queued"]) == (record.provider, "closed", 0)
    assert "sk-test" not in shown and len(sdk.provider.requests) == 4
    sdk.provider.clock.advance(301)
    assert states(client) == ["ok"] * 4


async def test_a_lone_key_shows_its_last_refusal(chat):
    chat.provider.script(faults.auth(), "Hello")
    client = chat.wrap()
    assert [(await chat.record(client)) and states(client) for _ in range(2)] == [["auth"], ["ok"]]


async def test_each_target_has_its_breaker_and_the_gauges_agree(chat):
    reader, claude = InMemoryMetricReader(), Sdk("anthropic", chat.sync, chat.provider, chat.spans).bare()
    chat.provider.always(lambda request: faults.overloaded() if request.model == "m" else "Hello")
    fallbacks = [Fallback(model="small"), Fallback(claude, model="spare", keys=KEYS[:2])]
    client = chat.wrap(fallbacks=fallbacks, meter_provider=MeterProvider([reader]))
    for _ in range(3):
        await chat.ask(client)
    targets = tryspan.status(client)["targets"]
    assert [(each["server"], each["breaker"], len(each["keys"])) for each in targets] == [
        ("api.openai.com", "open", 1),
        ("api.openai.com", "closed", 1),
        ("api.anthropic.com", "closed", 2),
    ]
    assert points(reader, "tryspan.breaker.open") == {"api.openai.com": 1, "api.anthropic.com": 0}
    assert points(reader, "tryspan.keys") == {"api.openai.com": 1, "api.anthropic.com": 2}
    chat.provider.clock.advance(61)
    assert tryspan.status(client)["targets"][0]["breaker"] == "closed"


async def test_a_queue_shows_in_the_status_the_gauge_and_the_waterfall(provider, spans):
    sdk, reader = Sdk("chat", False, provider, spans), InMemoryMetricReader()
    provider.always(replies.text("Hello", latency=10))
    client = sdk.wrap(pace=tryspan.Pace(max_concurrent=1), meter_provider=MeterProvider([reader]))
    copy = tryspan.with_options(client, retry=Retry(deadline=99))
    calls = asyncio.gather(*(sdk.ask(each) for each in (client, copy, copy)))
    await provider.clock.pause(1)
    assert tryspan.status(client)["targets"][0]["queued"] == points(reader, "tryspan.queued")["api.openai.com"] == 2
    await calls
    assert f"|{'.' * 20}{'=' * 10}| 200 completed" in spans.waterfall() and "after 20.00s queued" in spans.waterfall()


def test_the_neutral_client_and_a_bare_one(fake_llm):
    fake_llm.script(faults.auth(), "Hello")
    with tryspan.Client(api="anthropic", api_keys=KEYS[:2], model="m") as client:
        client.chat(MESSAGES)
        assert states(client) == ["auth", "ok"]
    with pytest.raises(TypeError, match="not a bare OpenAI"):
        tryspan.status(fake_llm.openai())


async def test_cost_is_split_by_an_attribute_with_bounded_labels(chat, monkeypatch):
    monkeypatch.setattr("tryspan.telemetry.costs.MAX_SERIES", min(MAX_SERIES, 2))
    reader = InMemoryMetricReader()
    chat.provider.always(replies.text("Hello", usage=(1, 0)))
    client = chat.wrap(prices={"m": Price(input=1e6)}, cost_by="tenant", meter_provider=MeterProvider([reader]))
    for tenant in "abacd":
        with tryspan.operation(attributes={"tenant": tenant, "user": "u"}):
            await chat.ask(client)
    await chat.ask(client)
    assert points(reader, "tryspan.cost", "tenant") == {"a": 2, "b": 1, "_OTHER": 2, None: 1}


@pytest.mark.parametrize(
    ("last", "event"),
    [
        (replies.truncated("a"), "answer truncated"),
        (replies.refusal(), "answer refused"),
        (faults.auth(), "call failed"),
    ],
)
async def test_a_log_line_leads_to_its_trace(chat, caplog, last, event):
    chat.provider.script(faults.overloaded(), last)
    with tryspan.operation(prompt_version="v3", attributes={"ten\nant": "a\nb"}):
        record = await chat.record(chat.wrap())
    assert [each.message.partition(":")[0] for each in caplog.records] == ["retrying", event]
    for each in caplog.records:
        wanted = {"trace_id": record.trace_id, "tryspan.prompt.version": "v3", "ten\nant": "a\nb"}
        assert wanted.items() <= each.tryspan.items() and record.trace_id in each.message and "\n" not in each.message


async def test_a_keys_function_that_has_given_nothing_shows_no_key(chat):
    client = chat.wrap(keys=list)
    assert (await chat.record(client)).stop_reason == "keys_exhausted"
    assert states(client) == []  # and not the client's own, which is never sent


def test_the_gauge_counts_the_keys_of_a_copy_with_another_pool(provider):
    reader = InMemoryMetricReader()
    client = tryspan.wrap(provider.openai(), keys=KEYS[:2], meter_provider=MeterProvider([reader]))
    copy = tryspan.with_options(client, keys=KEYS[1:])
    assert points(reader, "tryspan.keys", "tryspan.key.state") == {"ok": 5} and len(states(copy)) == 4
