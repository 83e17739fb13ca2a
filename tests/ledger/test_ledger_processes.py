"""Processes that race, pause, fork and are killed."""

import multiprocessing
import os
import signal
import sys
from collections import Counter

import pytest
from support import ledger_workers
from support.ledger_support import GRACE, Effect, ledger_fixture, place_fixture  # noqa: F401

from tryspan.ledger import NOT_DONE, OutcomeUnknown, StillRunning

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")


@pytest.fixture
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "tryspan.ledger.locate", "psycopg"])  # imported once, for all of them
    return context


@pytest.fixture
def start(processes, place):
    started = []

    def start(target, *args):
        started.append(processes.Process(target=target, args=(place.where, *args)))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def exit_code(process):
    process.join(60)
    return process.exitcode


@pytest.mark.parametrize("reconciling", [False, True])
def test_eight_processes_race_and_some_are_killed(ledger, processes, start, tmp_path, reconciling):
    seed = int(os.environ.get("TRYSPAN_TEST_SEED", "1")) * 16 + reconciling * 8
    keys, barrier, effects = [f"k{n}" for n in range(16)], processes.Barrier(8), tmp_path / "effects"
    effects.touch()
    racers = [start(ledger_workers.race, tmp_path, keys, seed + n, n < 5, reconciling, barrier) for n in range(8)]
    assert [exit_code(each) for each in racers] == [-signal.SIGKILL] * 5 + [0] * 3

    acted = Counter(effects.read_text().split())
    assert set(acted.values()) == {1}
    results = dict(pairs := {tuple(line.split("=")) for line in (tmp_path / "results").read_text().split()})
    assert pairs == {(key, key.upper()) for key in results}
    assert set(results) <= set(acted)
    unknown = {entry.key for entry in ledger.unknown()}
    assert unknown | set(results) == set(keys)
    assert not unknown if reconciling else {"k0", "k10"} <= unknown  # those two lose their reply


@pytest.mark.parametrize("fork", [False, True], ids=["alone", "with a child that outlives it"])
def test_a_paused_process_is_alive_and_a_killed_one_is_not(place, ledger, processes, start, fork):
    effect, reconcile = Effect(), Effect(NOT_DONE)
    here, there = processes.Pipe()
    with here, there:
        process = start(ledger_workers.hang, there, fork)
        assert here.poll(60)
        os.kill(process.pid, signal.SIGSTOP)
        with pytest.raises(StillRunning):
            place.open(wait=GRACE * 1.5).run("k", effect, reconcile=reconcile)
        assert ledger.unknown() == reconcile.calls == []

        process.kill()
        with pytest.raises(OutcomeUnknown, match=r"effect may have acted for 'k' \(lost\)"):
            ledger.run("k", effect)
        assert effect.calls == []
        if place.url.get_backend_name() == "postgresql":  # which cannot tell a killed process from one cut off
            ledger = place.open(max_runtime=GRACE)
        assert ledger.run("k", effect, reconcile=reconcile) == "receipt"


def test_a_killed_run_is_listed_though_nobody_repeated_it(ledger, processes, start):
    here, there = processes.Pipe()
    with here, there:
        process = start(ledger_workers.hang, there, False)
        assert here.poll(60)
        process.kill()
        process.join()
    while lock_is_held(ledger):
        pass
    assert [(entry.key, entry.cause) for entry in ledger.unknown()] == [("k", "lost")]


def lock_is_held(ledger):
    """A server takes a moment to see that its client has gone."""
    return ledger._store.is_held(ledger._store.having("running")[0].owner)


def test_forked_workers_share_a_ledger(start, tmp_path):
    assert exit_code(start(ledger_workers.fork_workers, tmp_path / "effects")) == 0
    assert sorted((tmp_path / "effects").read_text().split()) == list("abcd")


def test_a_child_forked_in_a_burst_runs_only_its_own_work(start, tmp_path):
    assert exit_code(start(ledger_workers.fork_in_a_burst, tmp_path / "effects")) == 0
    assert sorted((tmp_path / "effects").read_text().split()) == sorted([*map(str, range(40)), "child"])


@pytest.mark.parametrize("plain", [False, True], ids=["async", "plain"])
def test_a_process_that_ends_in_a_burst_stores_what_has_acted(place, start, tmp_path, plain):
    assert exit_code(start(ledger_workers.exit_in_a_burst, tmp_path / "effects", plain)) == 0
    acted = (tmp_path / "effects").read_text().split()
    assert 5 <= len(acted) < 300
    assert sorted(place.sql("SELECT key, state FROM tryspan_ledger")) == [(key, "done") for key in sorted(acted)]


def test_runs_under_way_need_no_descriptor_each(start):
    assert exit_code(start(ledger_workers.outnumber_the_descriptors)) == 0


def test_a_child_that_exits_leaves_the_claim_alone(ledger, start):
    assert exit_code(start(ledger_workers.exit_in_a_child)) == 0
    assert ledger.get("k").result == "running"
