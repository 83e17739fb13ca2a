"""The shared store by itself, on a real Valkey or Redis."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from support.components import redis_server
from support.state import CALL, DURABLE, add_one, add_user, ask, read, settle, stored

from tryspan.core.clock import SYSTEM_CLOCK
from tryspan.core.shared import server as shared_server, store as shared
from tryspan.core.shared.store import shared_store

YEARS = 10 * 365 * 86400
PROGRAM = f"""
import atexit, sys, tryspan
from tryspan.core.shared import server as shared_server, store as shared_store
from tryspan.testing import call_to
shared_server.REPLY_SECONDS = shared_store._PATIENCE_SECONDS = 5.0
store, call = shared_store.shared_store(sys.argv[1], {DURABLE!r}), call_to("https://x.example/").replace(blocking=True)
def add(table):
    table.put("n", table.get("n", 0) + 1, 60)
    table.put("twice", table.get("twice", 0) + 2, 60)
    return table.get("n")
"""


@pytest.fixture
def store(server, stores):
    return shared.shared_store(server.url, DURABLE)


def test_there_is_one_store_for_a_url_and_a_prefix():
    url = "redis://127.0.0.1:1"  # nothing connects before its first use
    assert shared_store(url) is shared_store(url, prefix=shared.PREFIX) is not shared_store(url, DURABLE)


def test_an_entry_is_a_field_that_holds_its_expiry_and_its_value(store, server):
    ask(store, "a {b} é", lambda table: [table.put("long", {"x": [1]}, YEARS), table.put("short", 1, 5)])
    ask(store, "a {b} é", lambda table: table.drop("short"))
    key = DURABLE + "a {b} é"
    assert server.admin.hkeys(key) == [b"long"] and server.admin.ttl(key) == pytest.approx(YEARS, abs=30)
    assert json.loads(server.admin.hget(key, "long")) == [pytest.approx(time.time() + YEARS, abs=30), {"x": [1]}]


def test_reading_leaves_nothing_behind_and_changes_no_expiry(store, server):
    server.admin.hset(DURABLE + "restored", "n", "[2e10,7]")
    assert (read(store, "none"), read(store, "restored")) == (None, 7)
    assert {key: server.admin.ttl(key) for key in server.admin.scan_iter()} == {f"{DURABLE}restored".encode(): -1}


@pytest.mark.parametrize(
    "entry", ["", "?", "[", "[2e10", "[2e10,1,2]", '["2e10",1]', "[nan,1]", "[1,5]", b"[2e10,\xff]"]
)
def test_a_damaged_or_expired_entry_is_replaced(store, server, entry):
    server.admin.hset(DURABLE + "s", "n", entry)
    assert ask(store, "s", add_one) == 1 and stored(server, DURABLE + "s") == {"n": 1}


def test_expired_entries_do_not_pile_up(store, server):
    ask(store, "s", add_one)
    for number in range(500):
        ask(store, "s", lambda table, name=f"entry {number}": table.put(name, "x" * 99, 0.001))
    assert server.admin.hlen(DURABLE + "s") < 250 and read(store, "s") == 1


def test_read_asks_the_server_and_peek_does_not(store, server):
    ask(store, "s", add_one)
    ask(shared.shared_store(server.url, DURABLE), "s", add_one)
    before = store.peek(SYSTEM_CLOCK, "s", lambda table: table.get("n"))
    assert (before, read(store, "s"), store.peek(SYSTEM_CLOCK, "s", lambda table: table.get("n"))) == (1, 2, 2)


def test_a_policy_that_raises_concerns_only_its_caller(store, caplog):
    store.tell(CALL, "s", lambda table: 1 / 0)
    with pytest.raises(KeyError):
        ask(store, "s", lambda table: {}[table.get("n")])
    assert ask(store, "s", add_one) == 1 and "ZeroDivisionError" in caplog.text and "unavailable" not in caplog.text


@pytest.mark.parametrize("error", [-3600, -0.9, 3600])
def test_time_is_the_servers_also_under_a_narrow_acl(server, stores, monkeypatch, error):
    store = shared.shared_store(add_user(server), DURABLE)
    monkeypatch.setattr(shared_server, "time", type("Wrong", (), {"time": lambda: time.time() + error}))
    before = time.time()
    ask(store, "s", add_one)
    took = time.time() - before
    assert json.loads(server.admin.hget(DURABLE + "s", "n"))[0] == pytest.approx(before + 60, abs=took + 0.002)


def test_processes_that_race_lose_no_update_and_all_get_their_turn(server):
    code = PROGRAM + "print(flush=True); input(); print([tryspan.drive(store.ask(call, 's', add)) for _ in range(200)])"
    with ExitStack() as stack:
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        command = [sys.executable, "-c", code, server.url]
        racers = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(4)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.write(b"\n")
        turns = [number for racer in racers for number in json.loads(racer.stdout.read())]
    assert sorted(turns) == list(range(1, 801)) and stored(server, DURABLE + "s") == {"n": 800, "twice": 1600}


def test_a_process_that_always_loses_holds_off_the_winner(store, server):
    def overtaken(table):
        number = add_one(table)
        if not server.admin.hexists(DURABLE + "s", "~lease"):
            server.admin.hset(DURABLE + "s", "n", f"[2e10,{number}]")
        return number

    assert ask(store, "s", overtaken) == 4 and stored(server, DURABLE + "s") == {"n": 4}


def test_the_lease_of_a_killed_process_is_waited_out(store, server):
    until = time.time() + 0.1
    server.admin.hset(DURABLE + "s", "~lease", f'[{until},"gone"]')
    assert ask(store, "s", add_one) == 1 and time.time() >= until and stored(server, DURABLE + "s") == {"n": 1}


def test_tells_are_written_at_exit(server):
    code = PROGRAM + "atexit.register(store.tell, call, 's', add)\nfor _ in range(500): store.tell(call, 's', add)"
    subprocess.run([sys.executable, "-c", code, server.url], check=True)
    assert stored(server, DURABLE + "s")["n"] == 501


def test_tells_made_while_the_server_seemed_down_are_written_at_exit(server):
    code = PROGRAM + "store._went_down('test'); store.tell(call, 's', add)"
    subprocess.run([sys.executable, "-c", code, server.url], check=True, capture_output=True)
    assert stored(server, DURABLE + "s")["n"] == 1


@pytest.mark.parametrize(("prefix", "kept"), [(DURABLE, 2), (shared.PREFIX, None)])
def test_the_last_copy_serves_an_outage_and_durable_tells_outlast_it(server, stores, tmp_path, prefix, kept):
    store = shared.shared_store(server.url, prefix)
    ask(store, "s", add_one)
    server.kill()
    server.wait()
    for _ in range(2):
        store.tell(CALL, "s", add_one)
        settle(store)
    assert (ask(store, "s", add_one), read(store, "s")) == (4, 4)
    with redis_server(tmp_path, port=server.port):  # and empty
        store._down_until = 0.0
        read(store, "s")
        settle(store)
        assert read(store, "s") == kept


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_a_connection_and_a_thread_of_its_own(store, server):
    ask(store, "s", add_one)
    child = os.fork()
    try:
        for _ in range(50):
            ask(store, "s", add_one)
    finally:
        if not child:
            os._exit(0)
    os.waitpid(child, 0)
    assert stored(server, DURABLE + "s") == {"n": 101}
