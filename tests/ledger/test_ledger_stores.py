"""Naming a store, its format, and the ways in which it fails."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import traceback
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from sqlalchemy import create_engine
from support.ledger_support import (  # noqa: F401
    Effect,
    ledger_fixture,
    on_statement,
    only_postgres,
    place_fixture,
    under_way,
)
from support.sdks import eventually

from tryspan.ledger import NOT_DONE, Ledger, OutcomeUnknown, StillRunning, StoreError

PASSWORD = "hunter2"


def test_a_path_stays_that_file(tmp_path, monkeypatch):
    name = "a b?mode=memory#%41~.db"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/link").symlink_to(tmp_path / name)
    with Ledger(name) as ledger, Ledger(f"~/{name}") as home, Ledger("sub/link") as linked:
        monkeypatch.chdir("sub")
        assert ledger.run("k", lambda: [home.get("k").state, linked.get("k").state]) == ["running"] * 2
    assert {each.name for each in tmp_path.rglob("*")} == {name, f"{name}-locks", "sub", "link"}


@pytest.mark.parametrize(
    ("store", "message"),
    [
        *[(each, "in-memory") for each in ("", ":memory:", "sqlite://", "sqlite:///file:a?mode=memory&uri=true")],
        (f"mysql://me:{PASSWORD}@localhost/db", "must use one of"),
        (f"postgresql+asyncpg://me:{PASSWORD}@localhost/db", "must use one of"),
        (f"postgres://me:{PASSWORD}/db", "not a URL"),
        (f"postgres:/me:{PASSWORD}@localhost/db", "not a URL"),
        (f"postgres://me:a@{PASSWORD}@localhost/db", "@ is %40"),
        (f"host=localhost password={PASSWORD}", "not a URL"),
    ],
)
def test_a_store_that_is_refused(store, message):
    with pytest.raises(ValueError, match=message) as caught:
        Ledger(store)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "options",
    [{"wait": -1}, {"timeout": 0}, {"grace": "5"}, {"tracer_provider": 1}, {"max_runtime": 0}, {"threads": 0}],
)
def test_a_bad_option_is_named(options, tmp_path):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} must"):
        Ledger(tmp_path / "tools.db", **options)


def test_a_missing_extra_is_named(monkeypatch):
    code = "import sys; sys.modules['sqlalchemy'] = None; from tryspan.ledger import *; print(StoreError); Ledger('a')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "StoreError" in done.stdout
    assert "tryspan[ledger]" in done.stderr
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ImportError, match=r"tryspan\[postgres\]"):
        Ledger("postgres://localhost/db")


@pytest.mark.parametrize("content", [b"x", b"notes\n" * 999], ids=["a byte", "text"])
def test_a_file_that_is_no_database_is_untouched(tmp_path, content):
    (file := tmp_path / "notes").write_bytes(content)
    with Ledger(file) as ledger, pytest.raises(StoreError, match="not a database"):
        ledger.run("k", pytest.fail)
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (content, [file])


def test_a_newer_format_is_untouched(place, ledger):
    ledger.get("k")
    place.sql("UPDATE tryspan_ledger_format SET version = 2")
    with pytest.raises(StoreError, match="has format 2"):
        place.open().run("k", pytest.fail)
    assert place.sql("SELECT * FROM tryspan_ledger") == []
    assert place.sql("SELECT * FROM tryspan_ledger_format") == [(2,)]


def test_a_stored_file_of_format_1_is_read(tmp_path):
    with Ledger(shutil.copy(Path(__file__).parent / "data/ledger-format-1.db", tmp_path)) as ledger:
        arguments = "é", 2.0, {"b": [1.5, None], "a": {True}}, b"\1", date(2020, 1, 2)
        assert ledger.run("done", Effect(), *arguments, cents=5) == {"receipt": 7}
        for key, cause in (("unknown", "TimeoutError"), ("running", "lost")):
            with pytest.raises(OutcomeUnknown, match=cause):
                ledger.run(key, Effect())
            assert ledger.run(key, Effect(), reconcile=Effect(NOT_DONE)) == "receipt"


@pytest.mark.parametrize("listening", [False, True], ids=["refuses", "is silent"])
async def test_nothing_runs_without_the_server(listening, sync):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        url = f"postgres://me:{PASSWORD}@127.0.0.1:{server.getsockname()[1]}/db?password={PASSWORD}"
        ledger = Ledger(url, timeout=0.05 if listening else 10)
        with pytest.raises(StoreError, match="did not answer" if listening else "refused") as caught:
            ledger.run("k", pytest.fail) if sync else await ledger.arun("k", pytest.fail)
    assert PASSWORD not in "".join([repr(ledger), *traceback.format_exception(caught.value)])


def test_nothing_runs_while_the_file_is_locked(tmp_path):
    with Ledger(tmp_path / "a.db", timeout=0.1) as ledger, closing(sqlite3.connect(tmp_path / "a.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match=r"locked|did not answer"):
            ledger.run("k", pytest.fail)


def test_a_claim_that_was_answered_too_late_is_withdrawn(place, ledger):
    ledger.get("k")
    answer, withdrawn = threading.Event(), threading.Event()

    def hook(_, statement):
        if statement.startswith("INSERT"):
            answer.wait(20)
        if statement.startswith("DELETE"):
            withdrawn.set()

    hasty = place.open()
    hasty.get("k")
    hasty._timeout = 0.1
    with on_statement(hook, "after"):
        with pytest.raises(StoreError, match="did not answer"):
            hasty.run("k", pytest.fail)
        answer.set()
        assert withdrawn.wait(20)
    hasty._timeout = 10
    assert ledger.run("k", Effect()) == "receipt"


async def test_runs_that_share_a_lock_file_end_one_by_one(tmp_path):
    with Ledger(tmp_path / "a.db") as ledger, Ledger(tmp_path / "a.db") as other:
        effects = {key: Effect(shut=True) for key in "abc"}
        tasks = {key: await under_way(ledger, key, effect) for key, effect in effects.items()}
        owners = {key: other.get(key).owner for key in effects}
        for key in "acb":
            assert {each for each, owner in owners.items() if other._store.is_held(owner)} == set(tasks)
            effects[key].gate.set()
            await tasks.pop(key)
    assert list((tmp_path / "a.db-locks").iterdir()) == []


async def test_prune_sweeps_only_stray_lock_files(tmp_path):
    with Ledger(tmp_path / "a.db") as ledger:
        effect, folder = Effect(shut=True), tmp_path / "a.db-locks"
        task = await under_way(ledger, "k", effect)
        (folder / "1").touch()
        for file in folder.iterdir():
            os.utime(file, (0, 0))
        (folder / "2").touch()
        ledger.prune(0)
        assert {file.name for file in folder.iterdir()} == {"2", str(ledger.get("k").owner)}
        effect.gate.set()
        await task


@pytest.mark.parametrize("level", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_an_engine_is_durable_and_left_as_it_was(place, level):
    postgres = place.url.get_backend_name() == "postgresql"
    show = "SHOW synchronous_commit" if postgres else "PRAGMA synchronous"
    url, seen = place.url, set()
    if postgres:
        url = url.update_query_dict({"options": url.query["options"] + " -csynchronous_commit=off"})
    engine = create_engine(url, isolation_level=level, pool_size=1, max_overflow=0)
    place.stack.callback(engine.dispose)

    def hook(connection, statement):
        if statement.startswith("INSERT"):
            seen.add(connection.exec_driver_sql(show).scalar())

    ledger = place.open(engine)
    with engine.connect() as own, on_statement(hook):  # the application has its only connection in use
        before = own.exec_driver_sql(show).scalar(), own.get_isolation_level()
        assert ledger.run("k", lambda: place.sql("SELECT state FROM tryspan_ledger")[0].state) == "running"
        ledger.close()
        assert (own.exec_driver_sql(show).scalar(), own.get_isolation_level()) == before
    assert seen == {"on" if postgres else 3} != {before[0]}


@only_postgres
def test_urls_as_they_are_pasted(place):
    effect = Effect()
    for scheme in ("postgres", "postgresql"):
        place.open(place.where.replace("postgresql+psycopg", scheme) + "\n").run("k", effect)
    assert len(effect.calls) == 1


@only_postgres
def test_an_engine_chooses_the_schema(place):
    schema = place.url.query["application_name"]
    engine = create_engine(place.url.difference_update_query(["options"]))
    for _ in range(2):
        place.open(engine.execution_options(schema_translate_map={None: schema})).run("k", int)
    assert place.sql("SELECT key FROM tryspan_ledger") == [("k",)]


def cut_connections(place):
    others = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
    assert place.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


@only_postgres
async def test_a_run_survives_the_loss_of_its_connections(place):
    ledger, effect = place.open(grace=0.5), Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    cut_connections(place)
    with pytest.raises(StillRunning):
        place.open(grace=0.5, wait=0.7).run("k", pytest.fail, reconcile=Effect(NOT_DONE))
    cut_connections(place)
    effect.gate.set()
    assert await task == ledger.get("k").result == "receipt"


@only_postgres
async def test_a_run_that_was_taken_for_dead_comes_back(place, ledger):
    effect = Effect(shut=True)
    task = await under_way(ledger, "k", effect)
    place.sql("UPDATE tryspan_ledger SET state = 'unknown', cause = 'lost', missing_since = 1")
    await eventually(lambda: ledger.get("k").state == "running")
    effect.gate.set()
    await task
