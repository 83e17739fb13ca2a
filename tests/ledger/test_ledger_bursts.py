"""Many runs at once. TRYSPAN_TEST_BURST sets how many."""

import asyncio
import os
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from support.ledger_support import (  # noqa: F401
    Effect,
    ledger_fixture,
    on_statement,
    only_postgres,
    place_fixture,
    under_way,
)
from support.sdks import eventually

import tryspan
from tryspan.ledger import Ledger, ResultNotStored, StoreError
from tryspan.ledger.workers import Rank, ThreadStep, Workers

MANY = int(os.environ.get("TRYSPAN_TEST_BURST", "100"))


@pytest.mark.parametrize("keys", [MANY, 2], ids=["distinct keys", "the same keys"])
@pytest.mark.parametrize("plain", [False, True], ids=["async", "plain"])
async def test_all_succeed_on_few_threads(place, plain, keys):
    ledger, acted, threads, before = place.open(threads=4), [], [], threading.active_count()

    def function(n):
        acted.append(n)
        threads.append(threading.active_count() - before)
        return n

    async def coroutine(n):
        return function(n)

    numbers = [n % keys for n in range(MANY)]
    assert await asyncio.gather(*[ledger.arun(str(n), function if plain else coroutine, n) for n in numbers]) == numbers
    assert sorted(acted) == list(range(keys))
    assert max(threads) <= 4 * 2 + 6  # a function's thread may still be ending when the next begins
    assert place.sql("SELECT state, count(*) FROM tryspan_ledger GROUP BY state") == [("done", keys)]


async def test_a_queue_that_moves_is_no_timeout(place):
    ledger = place.open(timeout=1)
    ledger.get("k")
    turn = threading.Lock()

    def slow(*_):
        with turn:
            time.sleep(0.01)

    with on_statement(slow):  # over a second in all
        assert await asyncio.gather(*[ledger.arun("k", int) for _ in range(120)]) == [0] * 120


async def test_a_silent_store_fails_the_whole_queue_at_once(place):
    ledger, gate = place.open(timeout=0.2, threads=1), Effect(shut=True)
    with on_statement(gate):
        async with asyncio.timeout(10):  # one after another would take 20 s
            runs = [ledger.arun(str(n), pytest.fail) for n in range(100)]
            errors = await asyncio.gather(*runs, return_exceptions=True)
        gate.gate.set()
    assert {type(each) for each in errors} == {StoreError}


def test_results_go_first_and_nothing_starves():
    workers, gate, order = Workers(1), Effect(shut=True), []
    workers.submit(ThreadStep(gate), Rank.RESULT)
    ranks = [Rank.BACKLOG] * 2 + [Rank.USUAL] * 2 + [Rank.RESULT] * 2
    steps = [ThreadStep(lambda rank=rank: order.append(rank)) for rank in ranks]
    for step, rank in zip(steps, ranks, strict=True):
        workers.submit(step, rank)
    gate.gate.set()
    for step in steps:
        step.over.result(20)
    assert order[:2] == [Rank.RESULT] * 2
    assert set(order[2:4]) == set(order[4:]) == {Rank.USUAL, Rank.BACKLOG}


async def test_a_result_overtakes_the_claims_in_the_queue(tmp_path):
    writes, runs, gate = [], [], threading.Event()

    async def first():
        gate.clear()
        runs.extend(asyncio.create_task(ledger.arun(str(n), asyncio.sleep, 0)) for n in range(20))
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_soon(gate.set)  # by when this run's result is in the queue too

    def hook(_, statement):
        gate.wait(20)
        if statement.startswith("INSERT INTO tryspan_ledger "):
            writes.append("result" if "DO UPDATE" in statement else "claim")

    gate.set()
    with Ledger(tmp_path / "a.db") as ledger, on_statement(hook):
        await ledger.arun("first", first)
        await asyncio.gather(*runs)
    assert writes.index("result") <= 2  # after its own claim, and the one that had begun


async def test_a_burst_shares_commits_and_nothing_acts_before_its_own(tmp_path):
    statements = []

    def state(key):
        with closing(sqlite3.connect(tmp_path / "a.db", timeout=20)) as other:
            return other.execute("SELECT state FROM tryspan_ledger WHERE key = ?", [key]).fetchone()[0]

    async def one(key):
        return await ledger.arun(key, state, key), state(key)

    with Ledger(tmp_path / "a.db") as ledger, on_statement(lambda _, statement: statements.append(statement)):
        ledger.get("k")
        statements.clear()
        assert set(await asyncio.gather(*[one(str(n)) for n in range(40)])) == {("running", "done")}
    assert 0 < statements.count("COMMIT") < 80


@pytest.mark.parametrize("failing", ["DO NOTHING", "DO UPDATE"], ids=["claims", "results"])
@pytest.mark.parametrize("how", ["commit", "rollback"])
async def test_a_shared_commit_that_fails_fails_all_its_runs(tmp_path, failing, how):
    acted, group, failed, barrier = [], [], [], asyncio.Barrier(20)

    async def effect(key):
        acted.append(key)
        if failing == "DO UPDATE":
            await barrier.wait()

    def hook(connection, statement):
        driver = connection.connection.dbapi_connection
        if not driver.in_transaction:
            group.clear()
        elif not failed and len(group) > 1 and (statement == "COMMIT" or how == "rollback"):
            failed.extend(group)
            if how == "rollback":  # as SQLite may by itself
                driver.rollback()
            raise sqlite3.OperationalError("disk full")
        elif failing in statement:
            group.append(statement)

    with Ledger(tmp_path / "a.db") as ledger:
        ledger.get("k")
        with on_statement(hook):
            runs = [ledger.arun(str(n), effect, str(n)) for n in range(20)]
            errors = [each for each in await asyncio.gather(*runs, return_exceptions=True) if each]
        assert len(errors) >= len(failed) > 1
        assert all(type(each) is (ResultNotStored if each.key in acted else StoreError) for each in errors)
        assert {str(n) for n in range(20) if ledger.get(str(n))} == set(acted)
        assert {ledger.get(key).state for key in acted} <= {"done"}


@only_postgres
async def test_claims_that_hang_do_not_hold_up_a_result(ledger):
    effect, claims = Effect(shut=True), Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    with on_statement(lambda _, statement: "DO NOTHING" in statement and claims()):
        others = asyncio.gather(*[ledger.arun(str(n), int) for n in range(10)])
        await eventually(lambda: len(claims.calls) >= 4)
        effect.gate.set()
        await eventually(lambda: ledger._store.get("k").state == "done")
        claims.gate.set()
        assert (await task, await others) == ("receipt", [0] * 10)


async def test_a_run_that_waits_for_a_thread_has_claimed_nothing(place):
    ledger, effect, later = place.open(threads=1, timeout=1), Effect(shut=True), Effect()
    ledger.run("old", int)
    task = await under_way(ledger, "k", effect)
    task.cancel()  # its function still has the thread
    cancelled, patient = (asyncio.create_task(ledger.arun(key, later, key)) for key in ("cancelled", "patient"))
    assert (await ledger.arun("old", int), await ledger.arun("async", asyncio.sleep, 0, 1)) == (0, 1)
    with tryspan.operation(deadline=0.01), pytest.raises(StoreError, match="deadline passed"):
        await ledger.arun("hasty", later)
    cancelled.cancel()
    assert sorted(place.sql("SELECT key FROM tryspan_ledger")) == [("async",), ("k",), ("old",)]
    effect.gate.set()
    assert (await patient, later.calls) == ("receipt", [(("patient",), {})])


@pytest.mark.parametrize("way", ["run", "a loop of its own", "the same loop"])
async def test_tools_that_have_every_thread_can_use_the_ledger(place, way):
    ledger, loop = place.open(threads=2), asyncio.get_running_loop()

    def tool(key):
        if len(key) == 3:
            return ledger.get(key).state
        if way == "run":
            return ledger.run(f"{key}+", tool, f"{key}+")
        inner = ledger.arun(f"{key}+", tool, f"{key}+")
        return (
            asyncio.run_coroutine_threadsafe(inner, loop).result(20) if way == "the same loop" else asyncio.run(inner)
        )

    assert await asyncio.gather(*[ledger.arun(key, tool, key) for key in "abcd"]) == ["running"] * 4


async def test_repeats_are_woken_and_do_not_poll(ledger, monkeypatch):
    monkeypatch.setattr("tryspan.ledger.repeats._SECONDS_PER_LOOK", 60)
    effect = Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    repeats = asyncio.gather(*[ledger.arun("k", effect) for _ in range(50)])
    await eventually(lambda: len(ledger._resources.repeats._asleep) == 50)
    effect.gate.set()
    assert await asyncio.wait_for(repeats, 5) == [await task] * 50
    await eventually(lambda: not (ledger._resources.repeats._signals or ledger._resources.threads._lanes))


def test_a_writer_that_seldom_pauses_does_not_keep_the_ledger_out(tmp_path):
    stop = threading.Event()

    def hog():
        with closing(sqlite3.connect(tmp_path / "a.db", timeout=20, isolation_level=None)) as other:
            while not stop.wait(0.003):
                other.execute("BEGIN EXCLUSIVE")
                stop.wait(0.1)
                other.execute("ROLLBACK")

    with Ledger(tmp_path / "a.db", timeout=5) as ledger:
        ledger.get("k")
        (thread := threading.Thread(target=hog)).start()
        try:
            time.sleep(0.01)
            assert ledger.run("k", int) == 0
        finally:
            stop.set()
            thread.join()
