"""A run that is alive, but cut off from PostgreSQL while others reach it."""

import asyncio
import threading

import pytest
from support.ledger_cable import Cable
from support.ledger_support import Effect, ledger_fixture, only_postgres, place_fixture, run_fixture, under_way  # noqa: F401
from support.sdks import eventually

from tryspan.ledger import NOT_DONE, OutcomeUnknown, StillRunning

pytestmark = only_postgres


@pytest.fixture
def cable(place):
    cable = Cable(place.url)
    place.stack.callback(cable.close)
    return cable


async def cut_off(place, cable, *, silently=False, reconcile=None):
    """Starts a run and cuts it off. Returns what mends the cable, lets the run end and gives its result."""
    effect = Effect("first", shut=True)
    task = await under_way(place.open(cable.url), "k", effect, reconcile=reconcile)
    cable.cut(silently)
    watcher = place.open()
    await eventually(lambda: watcher.get("k").cause == "lost")

    async def finish():
        cable.mend()
        effect.gate.set()
        return await task

    return finish


def grow_older(place, seconds):
    place.sql(f"UPDATE tryspan_ledger SET started_at = started_at - {seconds}, updated_at = updated_at - {seconds}")


async def assert_not_run_again(ledger):
    with pytest.raises(OutcomeUnknown, match=r"may yet act.*settle.*max_runtime"):
        await ledger.arun("k", lambda: pytest.fail("it acted twice"), reconcile=Effect(NOT_DONE))


@pytest.mark.parametrize("silently", [False, True])
async def test_it_is_not_run_again_and_can_come_back(place, cable, ledger, run, silently):
    finish, second = await cut_off(place, cable, silently=silently), Effect()
    grow_older(place, 10**8)
    before = ledger.get("k")
    for _ in range(2):
        with pytest.raises(OutcomeUnknown, match="may yet act"):
            await run("k", second, reconcile=Effect(NOT_DONE))
    assert ledger.unknown() == [before]
    cable.mend()
    await eventually(lambda: ledger.get("k").state == "running")
    with pytest.raises(StillRunning):
        ledger.settle("k", NOT_DONE)
    assert (await finish(), await run("k", second), second.calls) == ("first", "first", [])


async def test_no_failure_of_reconcile_makes_it_forgotten(place, cable, ledger):
    async def cancelled():
        asyncio.current_task().cancel()
        await asyncio.sleep(20)

    finish = await cut_off(place, cable)
    for reconcile, error in [
        (Effect(OSError()), OSError),
        (Effect(threading.Lock()), OutcomeUnknown),
        (cancelled, asyncio.CancelledError),
    ]:
        with pytest.raises(error):
            await asyncio.create_task(ledger.arun("k", Effect(), reconcile=reconcile))
        await assert_not_run_again(ledger)
    assert await finish() == "first"


async def test_finding_its_result_settles_it(place, cable, ledger):
    finish = await cut_off(place, cable)
    assert ledger.run("k", lambda: pytest.fail("it acted twice"), reconcile=Effect("found")) == "found"
    assert await finish() == "found"


async def test_its_result_arrives_during_reconcile(place, cable, ledger):
    finish = await cut_off(place, cable)

    async def reconcile():
        await finish()
        return NOT_DONE

    assert await ledger.arun("k", Effect("second"), reconcile=reconcile) == "first"


async def test_settle_lets_it_run_again(place, cable, ledger):
    finish = await cut_off(place, cable)
    ledger.settle("k", NOT_DONE)
    assert ledger.run("k", Effect("second")) == await finish() == "second"


async def test_it_runs_again_after_max_runtime(place, cable):
    finish, ledger = await cut_off(place, cable), place.open(max_runtime=600)
    await assert_not_run_again(ledger)

    def answer_too_early():
        grow_older(place, 601)
        return NOT_DONE

    with pytest.raises(OutcomeUnknown, match="may yet act"):
        ledger.run("k", Effect(), reconcile=answer_too_early)
    grow_older(place, 601)
    with pytest.raises(OutcomeUnknown, match="may have acted"):
        ledger.run("k", Effect())
    assert ledger.run("k", Effect("second"), reconcile=Effect(NOT_DONE)) == await finish() == "second"


async def test_max_runtime_counts_from_the_latest_start(place, cable):
    ledger = place.open(max_runtime=600)
    with pytest.raises(OSError, match="no reply"):
        ledger.run("k", Effect(OSError("no reply")))

    def slow_reconcile():
        grow_older(place, 601)
        return NOT_DONE

    finish = await cut_off(place, cable, reconcile=slow_reconcile)
    await assert_not_run_again(ledger)
    assert await finish() == "first"
