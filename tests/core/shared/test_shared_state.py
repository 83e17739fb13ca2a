"""State in a real Valkey or Redis. Each client here has a store of its own, as in another process."""

import asyncio
import json
import socket
import time

import pytest
from support.sdks import KEYS, Sdk
from support.state import ORIGIN, add_user, settle, stored

import tryspan
from tryspan import Breaker, Fallback, Pace, Retry
from tryspan.core.credentials import Credential
from tryspan.core.shared import store as shared
from tryspan.testing import faults, replies

pytestmark = pytest.mark.usefixtures("stores")


async def test_a_benched_key_is_shared_by_its_id_alone(chat, server):
    chat.provider.script(faults.auth(), "one", "two")
    for _ in range(2):
        await chat.ask(chat.wrap(keys=KEYS[:2], state=server.url))
    assert chat.keys_used == [0, 1, 1]
    assert server.admin.keys() == [ORIGIN.encode()] and server.admin.ttl(ORIGIN) > 0
    table = stored(server, ORIGIN)
    assert table[f"fault {chat.spans.calls[0].attempts[0].key_id}"] == "auth" and "sk-test" not in str(table)


async def test_pacing_is_shared(chat, server):
    chat.provider.always("Hello")
    options = {"state": server.url, "pace": Pace(requests_per_minute=1), "retry": Retry(deadline=30)}
    records = [await chat.record(chat.wrap(**options)) for _ in range(2)]
    assert [(each.stop_reason, len(each.attempts)) for each in records] == [(None, 1), ("retry_deadline_exhausted", 0)]


async def test_the_breaker_is_shared(chat, server, monkeypatch):
    monkeypatch.setattr("tryspan.core.outage._LEAST_PROBE_GAP", 60)
    chat.provider.always(lambda request: "Hello" if request.model == "b" else faults.overloaded())
    options = {"retry": Retry(max_attempts=1), "breaker": Breaker(failures=2), "fallbacks": [Fallback(model="b")]}
    for _ in range(3):
        await chat.ask(chat.wrap(state=server.url, **options))
    assert [each.model for each in chat.provider.requests] == ["m", "b", "m", "b", "b"]


async def test_calls_go_on_with_what_was_known_when_the_server_dies(chat, server, caplog):
    chat.provider.script(faults.auth())
    chat.provider.always("Hello")
    client = chat.wrap(keys=KEYS[:2], state=server.url.replace("//", "//default:hunter2@"))
    await chat.ask(client)
    server.kill()
    server.wait()
    assert [await chat.ask(client) for _ in range(3)] == ["Hello"] * 3
    assert chat.keys_used == [0, 1, 1, 1, 1]
    assert caplog.text.count("shared state is unavailable") == 1 and "hunter2" not in caplog.text


async def test_a_silent_server_is_waited_for_once(chat):
    chat.provider.always("Hello")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client, started = chat.wrap(state=f"valkey://127.0.0.1:{silent.getsockname()[1]}"), time.monotonic()
        assert [await chat.ask(client) for _ in range(40)] == ["Hello"] * 40
        assert time.monotonic() - started < 3  # 40 calls that each waited would take over 12 s


async def test_the_server_is_taken_back_and_a_damaged_table_is_replaced(chat, server, stores, monkeypatch):
    monkeypatch.setattr(shared, "_DOWN_SECONDS", 0)
    chat.provider.always("Hello")
    client = chat.wrap(state=server.url)
    stores[0]._went_down("test")
    server.admin.set(ORIGIN, "[1, 2")
    await chat.ask(client)
    settle(*stores)
    await chat.ask(client)
    assert any(name.startswith("rate key_") for name in stored(server, ORIGIN))


def test_a_bad_url_is_refused_and_not_shown(provider):
    with pytest.raises(ValueError, match="state must be a URL") as caught:
        tryspan.wrap(provider.openai(), state="http://:hunter2@host")
    assert "hunter2" not in str(caught.value)


async def test_each_client_keeps_its_own_budget(chat, server, monkeypatch):
    store = shared.shared_store(server.url)
    monkeypatch.setattr(shared, "shared_store", lambda _: store)
    chat.provider.always(lambda request: "Hello" if request.model == "b" else faults.overloaded())
    options = {"state": server.url, "breaker": None, "fallbacks": [Fallback(model="b")]}
    records = [await chat.record(chat.wrap(retry=Retry(max_attempts=4, budget=budget), **options)) for budget in (1, 9)]
    assert [len(record.attempts) for record in records] == [3, 5]


async def test_a_table_in_the_documented_format_is_honoured(sync, provider, spans, server):
    sdk, ids, later = Sdk("responses", sync, provider, spans), [Credential(key).id for key in KEYS], time.time() + 200
    table = {f"fault {ids[0]}": "auth", f"fault {ids[1]} m": "permission", f"limited {ids[2]} m": "rate_limited"}
    for key, entries in ((ORIGIN, table), ("tryspan:2:response resp_old", {"key": ids[4]})):
        server.admin.hset(key, mapping={name: json.dumps([later, value]) for name, value in entries.items()})
    provider.always("Hello")
    client = sdk.wrap(keys=KEYS, state=server.url)
    await sdk.ask(client)
    await sdk.ask(client, previous_response_id="resp_old")
    assert sdk.keys_used == [3, 4]


async def test_a_stated_token_limit_is_shared(chat, server):
    chat.provider.always(replies.text("Hello", usage=(900, 100)))
    options = {"state": server.url, "pace": Pace(tokens_per_minute=1000), "retry": Retry(deadline=30)}
    assert [len((await chat.record(chat.wrap(**options))).attempts) for _ in range(2)] == [1, 0]


async def test_the_keys_of_format_1_are_left_alone(chat, server):
    old, table = ORIGIN.replace(":2:", ":1:"), json.dumps({f"fault {Credential(KEYS[0]).id}": [2e10, "auth"]})
    server.admin.set(old, table)
    chat.provider.always("Hello")
    await chat.ask(chat.wrap(keys=KEYS, state=server.url))
    assert (chat.keys_used, server.admin.get(old), server.admin.ttl(old)) == ([0], table.encode(), -1)


async def test_an_acl_of_read_write_and_scripting_refuses_nothing(chat, server, caplog):
    url = add_user(server)
    chat.provider.script(faults.auth(), "one", "two")
    for _ in range(2):
        await chat.ask(chat.wrap(keys=KEYS[:2], state=url))
    assert (chat.keys_used, server.admin.acl_log()) == ([0, 1, 1], []) and "unavailable" not in caplog.text


async def test_a_client_that_is_running_learns_what_another_has_found(chat, server, stores, monkeypatch):
    monkeypatch.setattr("tryspan.core.outage._LEAST_PROBE_GAP", 60)
    options = {"retry": Retry(max_attempts=1), "breaker": Breaker(failures=1), "fallbacks": [Fallback(model="b")]}
    one, other = (chat.wrap(keys=KEYS[:2], state=server.url, **options) for _ in range(2))
    chat.provider.script("Hello", faults.auth(), faults.overloaded(), "Hello", "Hello")
    for client in (one, other, one):
        await chat.ask(client)
        settle(*stores)
    assert ([each.model for each in chat.provider.requests], chat.keys_used) == ([*"mmmbb"], [0, 0, 1, 1, 1])


async def test_an_answer_ends_a_run_of_failures_that_another_client_began(chat, server, stores):
    one, other = (chat.wrap(state=server.url, retry=Retry(max_attempts=1)) for _ in range(2))
    chat.provider.script("Hello", faults.overloaded(), "Hello")
    failures = []
    for client in (one, other, one):
        await chat.record(client)
        settle(*stores)
        failures.append(stored(server, ORIGIN)["health /v1/chat/completions m"][2])
    assert failures == [0, 1, 0]


async def test_first_calls_at_once_spread_over_the_keys(provider, spans, server):
    sdk = Sdk("chat", False, provider, spans)
    provider.always(replies.text("Hello", latency=1))  # or the first call could end before the second starts
    client = sdk.wrap(keys=KEYS, state=server.url)
    await asyncio.gather(*(sdk.ask(client) for _ in KEYS))
    assert sorted(sdk.keys_used) == [0, 1, 2, 3, 4]


async def test_clients_that_race_keep_to_a_stated_rate(provider, spans, server):
    sdk, pace = Sdk("chat", False, provider, spans), Pace(requests_per_minute=5, burst=60)
    provider.always("Hello")
    clients = [sdk.wrap(keys=KEYS[:2], state=server.url, pace=pace, retry=Retry(deadline=4)) for _ in range(4)]
    await asyncio.gather(*(sdk.ask(client) for client in clients * 8), return_exceptions=True)
    assert sorted(sdk.keys_used) == [0] * 5 + [1] * 5


async def test_the_key_that_made_a_response_is_shared(sync, provider, spans, server, stores):
    sdk = Sdk("responses", sync, provider, spans)
    provider.always("Hello")
    made = await sdk.create(sdk.wrap(keys=KEYS[::-1], state=server.url))
    settle(*stores)
    await sdk.ask(sdk.wrap(keys=KEYS, state=server.url), previous_response_id=made.id)
    assert sdk.keys_used == [4, 4]
