"""From what the user names to a store. No message quotes the name, which may hold a password."""

from __future__ import annotations

import os
import re
from math import ceil
from pathlib import Path

from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from ..core.options import needs_extra
from .errors import StoreError
from .postgres import PostgreSQL
from .sqlite import SQLite
from .store import EntryStore

# A mistyped URL must not become a local file, with which each machine would have a ledger of its own.
_NO_PATH = re.compile(r"://|^\s*(postgres(ql)?|sqlite)(\+\w+)?:|(^|\s)(host|dbname|password)=")
_DRIVERS = ("sqlite+pysqlite", "postgresql+psycopg", "postgresql+psycopg2")
_USUAL_DRIVER = {"sqlite": _DRIVERS[0], "postgres": _DRIVERS[1], "postgresql": _DRIVERS[1]}


def store_at(place: object, timeout: float, grace: float) -> EntryStore:
    if isinstance(place, URL) or (isinstance(place, str) and _NO_PATH.search(place)):
        place = _engine(place, timeout)
    if isinstance(place, Engine):
        _check_driver(f"{place.name}+{place.driver}{'_async' if place.dialect.is_async else ''}")
        if place.name == "postgresql":
            return PostgreSQL(place, timeout, grace)
        place = _file_of(place)
    if not isinstance(place, str | os.PathLike):
        raise TypeError(f"store must be a path, a URL or a sync SQLAlchemy Engine, not {type(place).__name__}")
    if os.fspath(place) in ("", ":memory:") or os.fspath(place).startswith("file:"):
        raise ValueError("store must be the path of a file: an in-memory SQLite would have nothing on disk")
    return SQLite(Path(place).expanduser().resolve(), timeout)  # by any link, the same file has the same locks


def _check_driver(name: str) -> None:
    if name not in _DRIVERS:
        raise ValueError(f"store must use one of {', '.join(_DRIVERS)}, not {name}")


def _engine(place: str | URL, timeout: float) -> Engine:
    try:
        url = make_url(place.strip() if isinstance(place, str) else place)
    except (ArgumentError, ValueError):
        url = None
    if url is None or (url.password and "@" in f"{url.host}{url.database}"):
        raise ValueError("store is not a URL like postgresql://user:password@host/name; in a password, @ is %40")
    url = url.set(drivername=_USUAL_DRIVER.get(url.drivername, url.drivername))
    _check_driver(url.drivername)
    if url.get_backend_name() == "postgresql":
        limits = {"connect_timeout": str(ceil(timeout)), "tcp_user_timeout": str(ceil(timeout * 1000))}
        url = url.set(query={**limits, **url.query})
    with needs_extra("postgres"):
        return create_engine(url, poolclass=NullPool)


def _file_of(engine: Engine) -> str:
    """Only SQLite knows what a URL's options come to. Empty for a database in memory."""
    try:
        with engine.connect() as connection:
            return str(connection.exec_driver_sql("PRAGMA database_list").all()[0].file)
    except DBAPIError as error:
        raise StoreError(f"the ledger at {engine.url.database} cannot be used ({error.orig})") from None
