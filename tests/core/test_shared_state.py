"""State in a real Valkey or Redis. Each client here has a store of its own, as in another process."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
import redis
from support.components import until_it_works
from support.loopback import free_port
from support.sdks import KEYS, Sdk

import tryspan
from tryspan import Breaker, Fallback, Pace, Retry
from tryspan.core import shared_store as shared
from tryspan.core.credentials import Credential
from tryspan.testing import faults, replies

PATIENCE = ("_REPLY_SECONDS", "_PATIENCE_SECONDS")


@pytest.fixture(autouse=True)
def a_store_for_each_client(monkeypatch):
    stores = []
    monkeypatch.setattr(shared, "shared_store", lambda url: stores.append(shared.SharedStore(url)) or stores[-1])
    yield
    for store in stores:
        store._worker.shutdown()
        store._swap.registered_client.close()


@pytest.fixture
def server(monkeypatch):
    for name in PATIENCE:  # a busy machine must not pass for a slow server
        monkeypatch.setattr(shared, name, 5.0)
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("neither valkey-server nor redis-server is on PATH")
    port = free_port()
    with subprocess.Popen(
        [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""], stdout=subprocess.DEVNULL
    ) as process:
        process.url = f"redis://127.0.0.1:{port}"
        try:
            until_it_works(lambda: socket.create_connection(("127.0.0.1", port)).close())
            yield process
        finally:
            process.kill()


async def test_a_benched_key_is_shared_by_its_id_alone(chat, server):
    chat.provider.script(faults.auth(), "one", "two")
    for _ in range(2):
        await chat.ask(chat.wrap(keys=KEYS[:2], state=server.url))
    assert chat.keys_used == [0, 1, 1]
    with redis.from_url(server.url) as database:
        (name,) = database.keys()
        stored = database.get(name).decode()
        assert name == b"tryspan:1:https://api.openai.com:443" and database.ttl(name) > 0
    assert chat.spans.calls[0].attempts[0].key_id in stored and "sk-test" not in stored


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


def test_processes_that_race_lose_no_update(server):
    code = f"""
import tryspan
from tryspan.core import shared_store as shared
from tryspan.testing import call_to
vars(shared).update(dict.fromkeys({PATIENCE}, 5.0), _MAX_RACES=999)
store, call = shared.SharedStore({server.url!r}), call_to("https://x.example/").replace(blocking=True)
for _ in range(100):
    tryspan.drive(store.ask(call, "race", lambda table: table.put("n", table.get("n", 0) + 1, 60)))
"""
    racers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0] * 3
    with redis.from_url(server.url) as database:
        assert shared._decode(database.get("tryspan:1:race")).get("n") == 300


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


async def test_the_server_is_taken_back_and_a_damaged_value_is_replaced(chat, server, monkeypatch):
    monkeypatch.setattr(shared, "_DOWN_SECONDS", 0)
    chat.provider.always("Hello")
    client = chat.wrap(state=server.url)
    store = client._client._self_guard.chain.store.shared
    store._went_down("test")
    with redis.from_url(server.url) as database:
        database.set("tryspan:1:https://api.openai.com:443", "[1, 2")
        await chat.ask(client)
        store._worker.submit(bool).result()
        await chat.ask(client)
        assert b'"rate key_' in database.get("tryspan:1:https://api.openai.com:443")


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


async def test_a_table_written_by_the_first_release_is_honoured(sync, provider, spans, server):
    sdk, ids, later = Sdk("responses", sync, provider, spans), [Credential(key).id for key in KEYS], time.time() + 200
    table = {
        f"fault {ids[0]}": "auth",
        f"fault {ids[1]} m": "permission",
        f"limited {ids[2]} m": "rate_limited",
        f"preferred {ids[0]}": ids[0],
        f"known {ids[4]}": True,
        f"trials {ids[3]}": 2,
        f"ready {ids[3]} m": 0.05,
    }
    with redis.from_url(server.url) as database:
        for scope, entries in (("https://api.openai.com:443", table), ("response resp_old", {"key": ids[4]})):
            database.set(f"tryspan:1:{scope}", json.dumps({name: [later, value] for name, value in entries.items()}))
    provider.always("Hello")
    client = sdk.wrap(keys=KEYS, state=server.url)
    await sdk.ask(client)
    await sdk.ask(client, previous_response_id="resp_old")
    assert sdk.keys_used == [3, 4]


async def test_a_stated_token_limit_is_shared(chat, server):
    chat.provider.always(replies.text("Hello", usage=(900, 100)))
    options = {"state": server.url, "pace": Pace(tokens_per_minute=1000), "retry": Retry(deadline=30)}
    assert [len((await chat.record(chat.wrap(**options))).attempts) for _ in range(2)] == [1, 0]
