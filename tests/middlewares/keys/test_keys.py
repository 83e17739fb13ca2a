import asyncio

import pytest
from support.sdks import KEYS, OWN_KEY, Sdk, done

import tryspan
from tryspan import Retry
from tryspan.core.credentials import Credential
from tryspan.core.store import ExpiringTable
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


async def test_a_web_page_with_403_benches_no_key(sdk):
    page = replies.http(403, content=b"<html>Blocked</html>", headers={"content-type": "text/html"})
    sdk.provider.script("Hello", page, "Hello")
    client = sdk.wrap(keys=KEYS)
    assert [(await sdk.record(client)).state for _ in range(3)] == ["completed", "failed", "completed"]
    assert sdk.keys_used == [0, 0, 0]


@pytest.mark.parametrize("fault", [faults.permission(), faults.auth(), faults.quota_exhausted()])
async def test_one_request_that_every_key_refuses_benches_none(chat, fault):
    chat.provider.script(*[fault] * 3, "Hello", faults.rate_limited(30), faults.rate_limited(30), "Hello")
    client = chat.wrap(keys=KEYS[:3])
    await chat.record(client)
    assert [await chat.ask(client) for _ in range(2)] == ["Hello"] * 2
    assert chat.provider.clock.elapsed == 0


async def test_a_refused_request_does_not_bench_the_last_good_key(chat):
    chat.provider.script(faults.auth(), "Hello", faults.permission().replace(latency=1), "Hello")
    client = chat.wrap(keys=KEYS[:2])
    for _ in range(3):
        await chat.record(client)
    assert chat.keys_used == [0, 1, 1, 1]


async def test_a_late_reply_does_not_lift_a_bench(tasks):
    tasks.provider.script("Hello", replies.text("late", latency=5), faults.auth(), "Hello", faults.rate_limited(1))
    tasks.provider.always("Hello")
    client = tasks.wrap(keys=KEYS[:2])
    await tasks.ask(client)
    await asyncio.gather(tasks.ask(client), tasks.ask(client))
    await tasks.ask(client)
    assert tasks.keys_used == [0, 0, 0, 1, 1, 1]


async def test_spent_keys_are_not_hammered(sdk):
    sdk.provider.always(faults.quota_exhausted().replace(latency=0.1))
    client = sdk.wrap(keys=KEYS)
    for _ in range(10):
        await sdk.record(client)
    assert len(sdk.provider.requests) == len(KEYS) + 9


def with_part(role_field, part):
    return {role_field: [{"role": "user", "content": [part]}]}


NAMING = [
    ("chat", with_part("messages", {"type": "file", "file": {"file_id": "file-1"}})),
    ("responses", with_part("input", {"type": "input_file", "file_id": "file-1"})),
    ("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
    ("responses", {"conversation": "conv_1"}),
    ("responses", {"previous_response_id": "resp_0"}),
    ("anthropic", with_part("messages", {"type": "document", "source": {"type": "file", "file_id": "file_1"}})),
    ("anthropic", {"container": "container_1"}),
    ("anthropic", {"thread": {"id": "thread_1"}}),
    ("gemini", {"cachedContent": "cachedContents/c1"}),
    ("gemini", {"contents": [{"parts": [{"fileData": {"fileUri": "https://x.example/v1beta/files/f1"}}]}]}),
]


@pytest.mark.parametrize(("api", "body"), NAMING)
async def test_a_request_that_names_what_an_account_holds_stays_with_its_key(sync, provider, spans, api, body):
    sdk = Sdk(api, sync, provider, spans)
    fields = {"config": {"http_options": {"extra_body": body}}} if api == "gemini" else {"extra_body": body}
    client = sdk.wrap(keys=KEYS[:3])
    provider.script(faults.quota_exhausted(), faults.rate_limited(1), "Hello", "Hello")
    await sdk.ask(client, **fields)
    provider.clock.advance(400)  # the first key is good again, but it is the second that has served this
    await sdk.ask(client, **fields)
    assert sdk.keys_used == [0, 1, 1, 1]


async def test_an_upload_is_used_and_deleted_with_the_key_that_made_it(chat):
    made = replies.http(json={"id": "file-1"})
    chat.provider.script(faults.quota_exhausted(), made, "Hello", made)
    client = chat.wrap(keys=KEYS)
    await done(client.files.create(file=b"data", purpose="user_data"))
    chat.provider.clock.advance(400)
    await chat.ask(client, extra_body=NAMING[0][1])
    await done(client.files.delete("file-1"))
    assert chat.keys_used == [0, 1, 1, 1]


@pytest.mark.parametrize("fields", [{}, {"extra_body": NAMING[0][1]}], ids=["free", "pinned"])
async def test_the_work_of_a_call_grows_in_step_with_the_keys(tasks, monkeypatch, fields):
    keys, looks, seconds_left = [f"sk-test-{number:04}" for number in range(1000)], [], ExpiringTable.seconds_left
    monkeypatch.setattr(
        ExpiringTable, "seconds_left", lambda table, name: looks.append(name) or seconds_left(table, name)
    )
    tasks.provider.always(lambda request: faults.auth() if request.key < keys[500] else "Hello")
    assert await tasks.ask(tasks.wrap(keys=keys), **fields) == "Hello"
    assert len(tasks.provider.requests) == 501 and len(looks) < 10 * len(keys)
