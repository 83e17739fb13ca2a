"""The ledger's behaviour in one process, on both stores."""

import asyncio
import dataclasses
import itertools
import pickle
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import pydantic
import pytest
from support.ledger_support import (  # noqa: F401
    Effect,
    ledger_fixture,
    make_unknown,
    on_statement,
    place_fixture,
    run_fixture,
    under_way,
)
from support.sdks import eventually

import tryspan
from tryspan.ledger import NOT_DONE, KeyConflict, LedgerError, OutcomeUnknown, ResultNotStored, StillRunning, StoreError
from tryspan.ledger.values import fingerprint


async def test_a_repeat_gets_what_the_first_run_got(run, place):
    for key, result, expected in [("a", {1: ("é\0\ud800", 2**70)}, {"1": ["é\0\ud800", 2**70]}), ("b", None, None)]:
        effect = Effect(result)
        for _ in range(2):
            assert await run(key, effect, "card 4242", key=1, function=2, self=3) == expected
        assert effect.calls == [(("card 4242",), {"key": 1, "function": 2, "self": 3})]
    assert "card 4242" not in str(place.sql("SELECT * FROM tryspan_ledger"))


def test_the_claim_is_committed_before_the_effect(ledger, place):
    assert ledger.run("k", lambda: place.sql("SELECT state FROM tryspan_ledger")[0].state) == "running"


def test_other_arguments_are_an_error(ledger):
    def refund(order, cents):
        return cents

    assert ledger.run("k", refund, "a", 5) == ledger.run("k", refund, cents=5, order="a") == 5
    assert ledger.run("k", partial(refund, "a"), 5) == 5
    make_unknown(ledger, "u", "a", 5)
    for key in "ku":
        with pytest.raises(KeyConflict, match="other arguments"):
            ledger.run(key, partial(refund, "b"), 5, reconcile=refund)


def test_which_arguments_are_the_same():
    point = dataclasses.make_dataclass("Point", ["x"])
    model = pydantic.create_model("Model", x=int)
    groups = [
        [{"a": 1, 2: [3]}, {2: (3,), "a": 1.0}],
        [{"x": 1}, point(1), model(x=1)],
        [{0, 8}, {8, 0}],
        [tryspan.State.FAILED, "failed"],
        *([each] for each in ([0, 8], [8, 0], 1, True, "1", b"1", 1.5, None, Decimal("1.5"), date(2020, 1, 2))),
    ]
    prints = [{fingerprint("k", [each], {}) for each in group} for group in groups]
    assert {len(each) for each in prints} == {1}
    assert len(set.union(*prints)) == len(groups)


def test_keys(ledger):
    keys = ["a", "A", "a ", "\u00e9", "e\u0301", "1", "01", "'%s;--", "😀" * 256]
    assert [ledger.run(key, Effect(key)) for key in keys] == [ledger.get(key).result for key in keys] == keys
    for key in ("", "a\0b", "\ud800", "é" * 513):
        with pytest.raises(ValueError, match="key must be 1 to 1024 bytes"):
            ledger.run(key, int)
    with pytest.raises(TypeError, match="key must be a str"):
        ledger.run(7, int)


def test_a_mistaken_call_claims_nothing(ledger):
    def generator():
        yield

    class Async:
        async def __call__(self): ...

    for message, call in {
        "use `await ledger.arun": lambda: ledger.run("k", partial(asyncio.sleep, 0)),
        "function is a coroutine": lambda: ledger.run("k", Async()),
        "reconcile is a coroutine": lambda: ledger.run("k", int, reconcile=Async()),
        "is a generator": lambda: ledger.run("k", generator),
        "must be callable": lambda: ledger.run("k", "receipt"),
        "unexpected keyword": lambda: ledger.run("k", lambda: 1, cents=5),
        "type object cannot be compared": lambda: ledger.run("k", Effect(), object()),
    }.items():
        with pytest.raises(TypeError, match=message):
            call()
    assert ledger.get("k") is None


async def test_a_function_that_returns_a_coroutine(ledger):
    assert await ledger.arun("a", lambda: asyncio.sleep(0, "slept")) == "slept"
    with pytest.raises(TypeError, match="returned an awaitable"):
        ledger.run("b", lambda: asyncio.sleep(0))
    assert ledger.get("b").state == "unknown"


async def test_a_lost_reply_is_never_sent_again(run):
    for kind in (TimeoutError, KeyboardInterrupt):
        effect = Effect(kind("a private message"))
        with pytest.raises(kind) as first:
            await run(kind.__name__, effect)
        assert first.value is effect.outcome
        with pytest.raises(OutcomeUnknown, match="may have acted") as repeat:
            await run(kind.__name__, effect)
        assert len(effect.calls) == 1
        copy = pickle.loads(pickle.dumps(repeat.value))
        assert (type(copy), copy.key, str(copy)) == (OutcomeUnknown, kind.__name__, str(repeat.value))
        assert isinstance(copy, tryspan.Error)


def test_even_stop_iteration_reaches_the_caller_as_itself(ledger):
    with pytest.raises(StopIteration):
        ledger.run("k", lambda: next(iter([])))


def test_a_result_that_is_not_json(ledger):
    for key, result in {"lock": threading.Lock(), "nan": float("nan")}.items():
        with pytest.raises(ResultNotStored, match=r"has acted.*not JSON") as caught:
            ledger.run(key, Effect(result))
        assert caught.value.result is result
        assert pickle.loads(pickle.dumps(caught.value)).key == key
        assert ledger.get(key).state == "unknown"


async def test_the_store_fails_after_the_effect(run, ledger):
    effect = Effect()

    def fail(*_):
        if effect.calls:
            raise sqlite3.OperationalError("disk full")

    with on_statement(fail), pytest.raises(ResultNotStored, match="disk full") as caught:
        await run("k", effect)
    with pytest.raises(OutcomeUnknown, match="lost"):
        await run("k", effect)
    ledger.settle("k", caught.value.result)
    assert (await run("k", effect), len(effect.calls)) == ("receipt", 1)


async def test_reconcile(run, ledger):
    effect, found, absent = Effect(), Effect(("found",)), Effect(NOT_DONE)
    for key in "ab":
        make_unknown(ledger, key, 5)
    with pytest.raises(ConnectionError):
        await run("a", effect, 5, reconcile=Effect(ConnectionError()))
    assert await run("a", effect, 5, reconcile=found) == await run("a", effect, 5, reconcile=absent) == ["found"]
    assert (found.calls, absent.calls, effect.calls) == ([((5,), {})], [], [])
    assert await run("b", effect, 5, reconcile=absent) == await run("new", effect, reconcile=found) == "receipt"


@pytest.mark.parametrize("unknown", [False, True], ids=["runs", "reconcilers"])
async def test_threads_and_tasks_race(ledger, unknown):
    effect, reconcile, looks = Effect(shut=True), Effect(NOT_DONE), []
    if unknown:
        make_unknown(ledger, "k")
    with ThreadPoolExecutor(4) as pool, on_statement(lambda *_: looks.append(1)):
        threads = [asyncio.wrap_future(pool.submit(ledger.run, "k", effect, reconcile=reconcile)) for _ in range(4)]
        everyone = asyncio.gather(*threads, *[ledger.arun("k", effect, reconcile=reconcile) for _ in range(4)])
        await eventually(lambda: effect.calls and len(looks) > 50)
        effect.gate.set()
        assert await everyone == ["receipt"] * 8
    assert (len(effect.calls), len(reconcile.calls)) == (1, unknown)


def test_settle(ledger):
    for key in "ba":
        make_unknown(ledger, key)
    stale, _ = entries = ledger.unknown()
    assert [(e.key, e.tool, e.cause) for e in entries] == [(key, "Effect", "TimeoutError") for key in "ba"]
    with pytest.raises(TypeError, match="not JSON"):
        ledger.settle("a", object())
    ledger.settle("a", {"by": "hand"})
    assert ledger.run("a", Effect()) == {"by": "hand"}
    ledger.settle(stale, NOT_DONE)
    make_unknown(ledger, "b")
    for key, message in [("a", "it is done"), ("c", "no entry"), (stale, "changed since")]:
        with pytest.raises(LedgerError, match=message):
            ledger.settle(key, NOT_DONE)


async def test_a_slow_run_is_left_alone(place, ledger):
    effect, reconcile = Effect(shut=True), Effect(NOT_DONE)
    task = await under_way(ledger, "k", effect)
    with pytest.raises(StillRunning, match="wait of 0 s"):
        place.open(wait=0).run("k", effect, reconcile=reconcile)
    with tryspan.operation(deadline=0.01), pytest.raises(StillRunning, match=r"wait of 0\b"):
        await ledger.arun("k", effect, reconcile=reconcile)
    with pytest.raises(StillRunning):
        ledger.settle("k", NOT_DONE)
    ledger.close()
    with pytest.raises(StoreError, match="closed"):
        ledger.run("other", effect)
    assert place.open().unknown() == reconcile.calls == []
    effect.gate.set()
    assert await task == place.open().get("k").result == "receipt"


@pytest.mark.parametrize(("verdict", "kept", "outcome"), [("by hand", "by hand", "late"), (NOT_DONE, "receipt", "ran")])
async def test_a_run_that_ends_after_it_was_settled(place, spans, caplog, verdict, kept, outcome):
    ledger, effect = place.open(tracer_provider=spans.provider), Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    place.sql("UPDATE tryspan_ledger SET state = 'unknown'")
    ledger.settle("k", verdict)
    effect.gate.set()
    assert await task == ledger.run("k", effect) == kept
    assert spans.spans[0].attributes["tryspan.ledger.outcome"] == outcome
    assert ("may have acted twice" in caplog.text) == (outcome == "late")


async def test_a_result_that_arrives_during_reconcile_prevents_a_second_run(place, ledger):
    effect = Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    place.sql("UPDATE tryspan_ledger SET state = 'unknown'")

    async def reconcile():
        effect.gate.set()
        await task
        return NOT_DONE

    assert (await ledger.arun("k", effect, reconcile=reconcile), len(effect.calls)) == ("receipt", 1)


async def test_a_cancelled_coroutine_is_unknown(ledger):
    async def effect():
        asyncio.current_task().cancel()
        await asyncio.sleep(20)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(ledger.arun("k", effect))
    assert ledger.get("k").cause == "CancelledError"


async def test_a_thread_keeps_its_claim_when_its_task_is_cancelled(ledger):
    effect = Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), ledger.get("k").state) == (True, "running")
    effect.gate.set()
    assert (await ledger.arun("k", effect), len(effect.calls)) == ("receipt", 1)


async def test_cancelling_at_any_statement_loses_nothing(ledger):
    """Also shows that the loop turns while a statement is under way, since that is when it cancels."""
    ledger.get("k")
    loop = asyncio.get_running_loop()

    async def cancelled_at(last):
        effect, statements = Effect(), itertools.count()

        async def cancel():
            task.cancel()
            await asyncio.sleep(0)

        def hook(*_):
            if next(statements) == last:
                asyncio.run_coroutine_threadsafe(cancel(), loop).result(5)

        with on_statement(hook):
            task = asyncio.create_task(ledger.arun(str(last), effect))
            await asyncio.wait([task])
        assert (await ledger.arun(str(last), effect), len(effect.calls)) == ("receipt", 1)
        return task.cancelled()

    assert [await cancelled_at(last) for last in range(5)] == [True] * 5


async def test_prune_removes_only_what_is_done_and_old(place, ledger, monkeypatch):
    monkeypatch.setattr("tryspan.ledger.store._PRUNE_BATCH", 2)
    effect = Effect(shut=True)
    task = await under_way(ledger, "running", effect)
    make_unknown(ledger, "unknown")
    for key in "abc":
        ledger.run(key, int)
    place.sql("UPDATE tryspan_ledger SET updated_at = updated_at - 7200")
    ledger.run("recent", int)
    assert ledger.get("recent").updated_at == pytest.approx(time.time(), abs=600)
    assert (ledger.prune(timedelta(hours=3)), ledger.prune(3600), ledger.prune(0)) == (0, 3, 1)
    assert sorted(place.sql("SELECT key FROM tryspan_ledger")) == [("running",), ("unknown",)]
    with pytest.raises(ValueError, match="older_than"):
        ledger.prune(-1)
    effect.gate.set()
    await task


async def test_spans(run, ledger, llm_spans):
    def refund(card):
        with tryspan.operation():
            return "private result"

    with tryspan.operation("ticket", attributes={"tenant": "a"}):
        for _ in range(2):
            await run("private key", refund, "private card")
    inner, first, repeat, operation = llm_spans.spans
    assert (inner.parent, first.parent, first.name) == (first.context, operation.context, "execute_tool refund")
    assert first.attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.type": "function",
        "tryspan.operation.id": ledger.get("private key").operation_id,
        "tryspan.ledger.key.id": repeat.attributes["tryspan.ledger.key.id"],
        "tryspan.ledger.outcome": "ran",
        "tenant": "a",
    }
    for args in [(), (), (1,)]:
        with pytest.raises((OSError, LedgerError)):
            await run("private too", Effect(OSError("private message")), *args)
    await run("private too", Effect(), reconcile=Effect())
    later = [each.attributes for each in (repeat, *llm_spans.spans[4:])]
    assert later[0]["tryspan.operation.id"] == "ticket"
    assert [(each["tryspan.ledger.outcome"], each.get("error.type")) for each in later] == [
        ("replayed", None),
        ("unknown", "OSError"),
        ("unknown", "OutcomeUnknown"),
        ("conflict", "KeyConflict"),
        ("reconciled", None),
    ]
    assert "private" not in "".join(each.to_json() for each in llm_spans.spans)
