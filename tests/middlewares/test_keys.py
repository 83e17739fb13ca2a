import asyncio

import pytest
from support.sdks import KEYS, OWN_KEY, Sdk, done

import tryspan
from tryspan import Retry
from tryspan.core.credentials import Credential
from tryspan.testing import faults, replies


async def test_a_server_error_keeps_the_key(chat):
    chat.provider.script(faults.auth(), faults.server_error(), faults.connection(), "Hello")
    await chat.ask(chat.wrap(keys=KEYS))
    assert chat.keys_used == [0, 1, 1, 1]


async def test_a_key_fault_benches_for_five_minutes(chat):
    client = chat.wrap(keys=KEYS[:2], retry=Retry(max_attempts=1))
    chat.provider.script(faults.auth(), "a", faults.rate_limited(), faults.rate_limited(), "b")
    await chat.ask(client)
    chat.provider.clock.advance(290)
    await chat.record(client)
    chat.provider.clock.advance(11)
    assert await chat.ask(client) == "b"
    assert chat.keys_used == [0, 1, 1, 1, 0]


async def test_a_permission_fault_holds_for_one_model(chat):
    client = chat.wrap(keys=KEYS[:2])
    chat.provider.script(faults.permission(), faults.auth(), "Hello")
    await chat.record(client, model="a")
    await chat.ask(client, model="b")
    assert chat.keys_used == [0, 1, 0]


async def test_with_every_key_benched_the_longest_benched_is_tried(chat):
    client = chat.wrap(keys=KEYS[:3])
    chat.provider.always(faults.auth().replace(latency=1))
    for _ in range(3):
        assert (await chat.record(client)).stop_reason == "keys_exhausted"
    assert chat.keys_used == [0, 1, 2, 0, 1]


async def test_when_all_are_limited_the_first_to_be_free_is_waited_for(chat):
    chat.provider.script(faults.rate_limited(3), faults.rate_limited(3600), faults.auth(), "Hello")
    await chat.ask(chat.wrap(keys=KEYS[:3]))
    assert (chat.keys_used, chat.gaps) == ([0, 1, 2, 0], [0, 0, pytest.approx(3)])


@pytest.mark.parametrize("deadline", [None, 100])
async def test_one_429_does_not_hold_up_the_next_call(chat, deadline):
    client = chat.wrap(retry=Retry(max_attempts=1, deadline=deadline))
    chat.provider.script(faults.rate_limited(3600), "Hello")
    await chat.record(client)
    assert await chat.ask(client) == "Hello"
    assert chat.gaps == [0]


async def test_calls_that_start_together_spread_over_unproven_keys(provider, spans):
    sdk = Sdk("chat", False, provider, spans)
    provider.always(replies.text("Hello", latency=1))
    client = sdk.wrap(keys=KEYS)
    await asyncio.gather(*(sdk.ask(client) for _ in range(10)))
    assert sorted(sdk.keys_used) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_response_is_continued_with_the_key_that_made_it(sync, provider, spans, stream):
    sdk = Sdk("responses", sync, provider, spans)
    client = sdk.wrap(keys=KEYS)
    provider.script("first", faults.rate_limited(), "other", faults.rate_limited(), "second")
    await sdk.ask(client, stream)
    await sdk.ask(client)
    await sdk.ask(client, previous_response_id="resp_1")
    assert sdk.keys_used == [0, 0, 1, 0, 0]


async def test_other_endpoints_use_the_first_key_with_no_fault(chat):
    client, files = chat.wrap(keys=KEYS), replies.http(json={"data": []})
    chat.provider.script(faults.auth(), faults.rate_limited(), "Hello", faults.rate_limited(), files)
    await chat.ask(client)
    await done(client.files.list())
    assert chat.keys_used == [0, 1, 2, 1, 1]


async def test_the_pool_stays_with_the_clients_own_key_and_origin(chat):
    chat.provider.always("Hello")
    client = chat.wrap(keys=KEYS)
    await chat.ask(client.with_options(api_key="sk-other"))
    await chat.ask(client.with_options(base_url="https://elsewhere.example/v1"))
    await chat.ask(client.with_options(base_url="http://api.openai.com/v1"))
    await chat.ask(client, extra_headers={"Authorization": "Bearer sk-per-call"})
    await chat.ask(client.with_options(timeout=5))
    assert chat.keys_used == ["sk-other", OWN_KEY, OWN_KEY, "sk-per-call", 0]


def test_keys_are_refused_for_a_client_that_fetches_its_own(provider):
    with pytest.raises(ValueError, match="keys cannot be used"):
        tryspan.wrap(provider.openai(api_key=lambda: "token"), keys=KEYS)


@pytest.mark.parametrize("echo", ["ab/cd+ef=0123456", r"ab\/cd+ef\u003d0123456", "ab%2Fcd%2Bef%3D0123456"])
def test_an_escaped_echo_is_scrubbed(echo):
    key = Credential("ab/cd+ef=0123456")
    assert key.scrub_text(f"api_key:{echo}.") == f"api_key:<{key.id}>."


@pytest.mark.parametrize("stream", [False, True])
async def test_a_key_echoed_inside_a_200_or_a_header_is_scrubbed(sdk, stream):
    sdk.provider.script(faults.error_in_stream("Some text", category="auth").replace(headers={"x-request-id": OWN_KEY}))
    with pytest.raises(sdk.APIError, match="was revoked") as caught:
        await sdk.ask(sdk.wrap(), stream)
    assert OWN_KEY not in str(caught.value) + repr(vars(caught.value)) + sdk.spans.waterfall()
