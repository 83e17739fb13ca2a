"""The two stores, and an effect that counts how often it happened."""

import asyncio
import os
import threading
import uuid
from contextlib import ExitStack, contextmanager

import pytest
from sqlalchemy import URL, Engine, NullPool, create_engine, event, make_url

from tryspan.ledger import Ledger

GRACE = 0.1
only_postgres = pytest.mark.parametrize("place", ["postgres"], indirect=True)


class Place:
    def __init__(self, where, url):
        self.where, self.url, self.stack = where, url, ExitStack()

    def open(self, store=None, **options):
        return self.stack.enter_context(Ledger(store or self.where, **{"grace": GRACE, "wait": 10, **options}))

    def sql(self, statement):
        with create_engine(self.url, poolclass=NullPool).begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None


@pytest.fixture(name="place", params=["sqlite", "postgres"])
def place_fixture(request, tmp_path):
    if request.param == "sqlite":
        place = Place(tmp_path / "tools.db", URL.create("sqlite", database=str(tmp_path / "tools.db")))
    elif server := os.environ.get("TRYSPAN_TEST_POSTGRES"):
        name = f"test_{uuid.uuid4().hex}"
        url = make_url(server).set(drivername="postgresql+psycopg")
        url = url.update_query_dict({"options": f"-csearch_path={name}", "application_name": name})
        place = Place(url.render_as_string(hide_password=False), url)
        place.sql(f"CREATE SCHEMA {name}")
        place.stack.callback(place.sql, f"DROP SCHEMA {name} CASCADE")
    else:
        pytest.skip("the PostgreSQL half needs a server: set TRYSPAN_TEST_POSTGRES to its URL")
    with place.stack:
        yield place


@pytest.fixture(name="ledger")
def ledger_fixture(place):
    return place.open()


@pytest.fixture(name="run")
def run_fixture(ledger, sync):
    async def run(*args, **kwargs):
        return ledger.run(*args, **kwargs) if sync else await ledger.arun(*args, **kwargs)

    return run


class Effect:
    """Acts, waits at its gate if that is shut, and then returns or raises its outcome."""

    def __init__(self, outcome="receipt", *, shut=False):
        self.outcome, self.calls, self.gate = outcome, [], threading.Event()
        if not shut:
            self.gate.set()

    def __call__(self, /, *args, **kwargs):
        self.calls.append((args, kwargs))
        self.gate.wait(20)
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome


def make_unknown(ledger, key, *args):
    with pytest.raises(TimeoutError):
        ledger.run(key, Effect(TimeoutError()), *args)


async def under_way(ledger, key, effect, reconcile=None):
    """The task of a run that has reached its effect's gate."""
    task = asyncio.create_task(ledger.arun(key, effect, reconcile=reconcile))
    while not effect.calls and not task.done():
        await asyncio.sleep(0.002)
    return task


@contextmanager
def on_statement(hook, when="before"):
    """Calls `hook(connection, statement)` for every statement of every engine."""

    def listener(connection, _, statement, *rest):
        hook(connection, statement)

    event.listen(Engine, f"{when}_cursor_execute", listener)
    try:
        yield
    finally:
        event.remove(Engine, f"{when}_cursor_execute", listener)
