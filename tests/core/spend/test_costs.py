"""What calls cost."""

import pytest
from support.sdks import Sdk, close, done, step

import tryspan
from tryspan import Fallback, Price, Retry
from tryspan.testing import faults, replies

PRICES = {"m": Price(input=1, output=10)}
MILLION = 1_000_000


@pytest.mark.parametrize("stream", [False, True])
async def test_records_operations_and_spans_have_the_cost(sdk, stream):
    sdk.provider.script(faults.overloaded(), *[replies.text("Hello", usage=(2000, 100))] * 2)
    client = sdk.wrap(prices=PRICES)
    with tryspan.operation() as operation:
        record = await sdk.record(client, stream)
        await sdk.ask(client, stream)
    assert (record.cost, record.cost_estimated, operation.cost) == (pytest.approx(0.003), False, pytest.approx(0.006))
    assert [each.cost for each in record.attempts] == [0, record.cost]
    sdk.spans.assert_call(cost=record.cost, attempts=2)


async def test_an_unknown_price_is_none_and_so_is_a_sum_that_has_one(chat):
    chat.provider.script("Hello", "Hello", faults.invalid_request(), faults.invalid_request())
    client = chat.wrap(prices=PRICES)
    with tryspan.operation() as operation:
        assert operation.cost == 0
        costs = [(await chat.record(client, model=model)).cost for model in ("m", "new", "m", "new")]
    assert costs == [pytest.approx(2e-5), None, 0, None] and operation.cost is None


async def test_the_model_that_answered_is_priced(chat):
    chat.provider.script(faults.overloaded(), replies.text("Hello", usage=(100_000, 0)))
    fallback = Fallback(Sdk("anthropic", chat.sync, chat.provider, chat.spans).bare(), model="claude-sonnet-4-6")
    record = await chat.record(chat.wrap(retry=Retry(max_attempts=1), fallbacks=[fallback]), model="no-price")
    assert record.cost == pytest.approx(0.3)


@pytest.mark.parametrize("ending", ["left", "cut"])
async def test_a_stream_with_no_final_usage_is_estimated(sdk, ending):
    text = "word " * 30
    sdk.provider.script(text if ending == "left" else faults.cut_stream(text, after=26))
    client = sdk.wrap(prices={"m": Price(input=0, output=MILLION)})
    with tryspan.operation() as operation:
        stream = await sdk.started(client)
        for _ in range(25):
            await step(stream)
        if ending == "cut":
            with pytest.raises(sdk.APIError):
                await step(stream)
        await close(stream)
    (record,) = operation.calls
    assert 26 <= record.cost <= 39 and record.cost_estimated
    assert record.usage is None or record.usage.output_tokens == 0
    sdk.spans.assert_call(cost=record.cost, attributes={"tryspan.cost_estimated": True})


@pytest.mark.parametrize(
    ("fault", "is_billed"),
    [(faults.cut_stream(), True), (faults.timeout(), True), (faults.connection(), False), (faults.auth(), False)],
)
async def test_a_failed_attempt_costs_its_prompt_if_it_may_have_run(chat, fault, is_billed):
    chat.provider.script(fault)
    record = await chat.record(chat.wrap(prices=PRICES, retry=Retry(max_attempts=1)), True)
    assert (record.cost > 0, record.cost_estimated) == (is_billed, is_billed)


def answer(api, usage):
    if api == "gemini":
        return {"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}], "usageMetadata": usage}
    if api == "anthropic":
        return {"content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn", "usage": usage}
    return {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}], "usage": usage}


IMAGE_OUT = {"candidatesTokenCount": 1000, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1000}]}
AUDIO_IN = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"audio_tokens": 1000}}
CACHED_FOR_AN_HOUR = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
NO_TOKENS = {"input_tokens": 0, "output_tokens": 0}


@pytest.mark.parametrize(
    ("api", "model", "usage", "for_a_million"),
    [
        ("gemini", "gemini-2.5-flash-image", IMAGE_OUT, 30),
        ("chat", "gpt-audio", AUDIO_IN, 32),
        ("anthropic", "claude-sonnet-4-6", {**NO_TOKENS, **CACHED_FOR_AN_HOUR}, 6),
        ("anthropic", "claude-sonnet-4-6", {**NO_TOKENS, "server_tool_use": {"web_search_requests": 1}}, 10),
    ],
)
async def test_the_whole_usage_is_priced(sync, provider, spans, api, model, usage, for_a_million):
    sdk = Sdk(api, sync, provider, spans)
    provider.script(replies.http(json=answer(api, usage)))
    assert (await sdk.record(sdk.wrap(), model=model)).cost == pytest.approx(for_a_million / 1000)


async def test_a_service_tier_and_ones_own_cache_prices(chat):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 600}}
    chat.provider.always(replies.http(json=answer("chat", usage)))
    client = chat.wrap(prices={"m": Price(input=10, output=1, cache_read=1)})
    usual, flex = [(await chat.record(client, model="gpt-5", service_tier=tier)).cost for tier in ("auto", "flex")]
    assert flex == pytest.approx(usual / 2, rel=0.01)
    assert (await chat.record(client)).cost == pytest.approx((400 * 10 + 600) / MILLION)


async def test_images_and_transcriptions(chat):
    details = {"image_tokens": 1000, "text_tokens": 0}
    chat.provider.script(
        replies.http(json={"data": [], "usage": {**NO_TOKENS, "input_tokens": 1000, "input_tokens_details": details}}),
        replies.http(json={"text": "a", "usage": {"type": "duration", "seconds": 60}}),
        replies.http(content=b"sound"),
    )
    client = chat.wrap()
    with tryspan.operation() as operation:
        await done(client.images.generate(model="gpt-image-1", prompt="a"))
        await done(client.audio.transcriptions.create(model="whisper-1", file=b"sound"))
        await done(client.audio.speech.create(model="tts-1", voice="ash", input="a"))
    assert [each.cost for each in operation.calls] == [pytest.approx(0.01), pytest.approx(0.006), None]


def test_a_bad_price_is_named(provider):
    for make, why in [
        (lambda: Price(input=-1), "input must be dollars"),
        (lambda: Price(input="0.5"), "input must be dollars"),
        (lambda: tryspan.wrap(provider.openai(), prices={"m": (1, 2)}), r"prices\['m'\] must be a Price"),
    ]:
        with pytest.raises((TypeError, ValueError), match=why):
            make()
