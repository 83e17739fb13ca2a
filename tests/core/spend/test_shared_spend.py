"""A `SpendLimit` that processes share through a real server."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.components import until_it_works
from support.sdks import MESSAGES

import tryspan
from tryspan import Price, SpendLimit
from tryspan.core.shared import store as shared_store
from tryspan.core.spend import account, limit, reserving
from tryspan.testing import FakeLLM, replies

WORKER = """
import asyncio, sys, tryspan
from tryspan.core.shared import server as shared_server, store as shared_store
from tryspan.core.spend import account
from tryspan.testing import FakeLLM, replies

shared_server.REPLY_SECONDS = shared_store._PATIENCE_SECONDS = 20.0  # a busy machine is no slow server
url, latency, account.LEASE_SECONDS = sys.argv[1], float(sys.argv[2]), float(sys.argv[3])
provider = FakeLLM(clock=tryspan.Clock())
provider.always(replies.text("Hello", usage=(5, 100), latency=latency))
limit = tryspan.SpendLimit(cost=9.5, period=86400, name="tenant-a")
prices = {"m": tryspan.Price(input=0, output=10_000)}
client = tryspan.wrap(provider.async_openai(), state=url, spend_limit=limit, prices=prices)
chat = client.chat.completions

async def main():
    calls = [chat.create(model="m", messages=[], max_tokens=300) for _ in range(10)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    print(sum(not isinstance(each, tryspan.SpendLimitError) for each in results))

print("ready", flush=True)
input()
asyncio.run(main())
"""
KEY = "tryspan:spend:1:tenant-a:86400"


@pytest.fixture(autouse=True)
def as_in_a_new_process(stores, monkeypatch):
    monkeypatch.setattr(reserving, "LEASE_SECONDS", 0.4)
    monkeypatch.setattr(reserving, "_RENEWER", renewer := reserving._Renewer())
    limit._shared_account.cache_clear()
    yield
    renewer._watched.clear()
    limit._shared_account.cache_clear()


def start(stack, server, count, latency, lease=60):
    command = [sys.executable, "-c", WORKER, server.url, str(latency), str(lease)]
    workers = [stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, text=True)) for _ in range(count)]
    for each in workers:
        stack.callback(each.kill)
        assert each.stdout.readline() == "ready\n"
    for each in workers:
        print(file=each.stdin, flush=True)
    return workers


def tenant(server, cost=9.5):
    return SpendLimit(cost=cost, period=86_400, name="tenant-a", state=server.url)


def dollar_calls(spend_limit, latency=0):
    """A function that makes one call for a dollar, and says whether it was allowed."""
    provider = FakeLLM(clock=tryspan.Clock())
    provider.always(replies.text("Hello", usage=(5, 100), latency=latency))
    client = tryspan.wrap(provider.openai(), spend_limit=spend_limit, prices={"m": Price(input=0, output=10_000)})

    def call():
        try:
            return bool(client.chat.completions.create(model="m", messages=MESSAGES, max_tokens=100))
        except tryspan.SpendLimitError:
            return False

    return call


def test_four_processes_pass_it_by_one_call_and_a_restart_keeps_what_was_spent(server):
    with ExitStack() as stack:
        assert sum(int(each.communicate(timeout=60)[0]) for each in start(stack, server, 4, 0.05)) == 10
    assert tenant(server).spent == pytest.approx(10)
    assert (dollar_calls(tenant(server))(), dollar_calls(tenant(server, cost=11))()) == (False, True)


def test_a_killed_process_loses_its_reservation(server):
    with ExitStack() as stack:
        (worker,) = start(stack, server, 1, 60, lease=1)
        until_it_works(lambda: reserved_dollars(server, at_least=9.5))
        worker.kill()
    assert dollar_calls(tenant(server))() and tenant(server).spent == pytest.approx(1)


def reserved_dollars(server, at_least=0):
    leases = json.loads(server.admin.hget(KEY, "reserved") or "[0,{}]")[1].values()
    dollars = sum(dollars for until, dollars, _ in leases if until > time.time())
    assert dollars >= at_least
    return dollars


def test_a_long_request_keeps_its_reservation(server, monkeypatch):
    monkeypatch.setattr(account, "LEASE_SECONDS", 0.4)
    provider = FakeLLM("one two")
    client = tryspan.wrap(provider.openai(), spend_limit=tenant(server), prices={"m": Price(input=0, output=10_000)})
    with client.chat.completions.create(model="m", messages=MESSAGES, max_tokens=100, stream=True):
        time.sleep(0.5)
        until_it_works(lambda: reserved_dollars(server, at_least=1))
    assert tenant(server).spent > 0 and reserved_dollars(server) == 0


def test_with_the_server_down_it_goes_on_from_what_it_knew_and_reports_later(server, monkeypatch, stores):
    shared = tenant(server, cost=4)
    call = dollar_calls(shared)
    assert call() and call() and shared.spent == pytest.approx(2)
    monkeypatch.setattr(shared_store, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(shared_store, "_DOWN_SECONDS", 0.2)
    os.kill(server.pid, signal.SIGSTOP)
    try:
        assert [call(), call(), call(), shared.spent] == [True, True, False, pytest.approx(4)]
    finally:
        os.kill(server.pid, signal.SIGCONT)

    def stored():
        assert json.loads(server.admin.hget(KEY, "spent"))[1] == [pytest.approx(4), 420]

    until_it_works(stored)  # with no further call


def test_format_1_opens(server):
    for key, fields in json.loads((Path(__file__).parent / "data/spend_format_1.json").read_text()).items():
        server.admin.hset(key, mapping=fields)
    shared = tenant(server, cost=4)
    assert (shared.spent, SpendLimit(tokens=99, name="tenant-a", state=server.url).spent) == (3.5, 77)
    call = dollar_calls(shared)
    assert [call(), call(), shared.spent] == [True, False, pytest.approx(4.5)]
    assert json.loads(server.admin.hget(KEY, "spent")) == [4102444800, [pytest.approx(4.5), 1305]]


@pytest.mark.parametrize(("seconds", "spent"), [(0, 2), (86_401, 1)])
def test_what_was_spent_before_it_had_a_server_counts_only_within_its_period(server, seconds, spent):
    provider, shared = FakeLLM(), SpendLimit(cost=9, period=86_400, name="tenant-a")
    provider.always(replies.text("Hello", usage=(5, 100)))
    prices = {"m": Price(input=0, output=10_000)}
    for state in (None, server.url):
        client = tryspan.wrap(provider.openai(), spend_limit=shared, prices=prices, state=state, clock=provider.clock)
        client.chat.completions.create(model="m", messages=MESSAGES, max_tokens=100)
        provider.clock.advance(seconds)
    assert shared.spent == pytest.approx(spent)
