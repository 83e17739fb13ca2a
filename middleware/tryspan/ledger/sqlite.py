"""A ledger in a file. A run shows that it is alive by a locked file of its name, in a folder beside it."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, Double, Executable, QueuePool, create_engine, literal_column
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import OperationalError

from . import forks
from .store import EntryStore, T

_STRAY_SECONDS = 3600  # far longer than lies between making a lock file and locking it
_BUSY_SECONDS = 0.008  # SQLite's first three pauses; the later ones grow to 100 ms


class SQLite(EntryStore):
    insert = staticmethod(sqlite.insert)
    workers = 1
    lost_is_dead = True
    now = literal_column("((julianday('now') - 2440587.5) * 86400)", Double())
    begin_alone = ("BEGIN IMMEDIATE",)

    def __init__(self, path: Path, timeout: float) -> None:
        def connect() -> sqlite3.Connection:
            if path.exists() and path.stat().st_size == 1:  # SQLite takes such a file for empty, and overwrites it
                raise sqlite3.DatabaseError("file is not a database")
            connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
            try:
                # EXTRA also syncs the removal of the journal, which is what commits. macOS syncs only with fullfsync.
                connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            except sqlite3.Error:
                connection.close()
                raise
            return connection

        engine = create_engine("sqlite://", creator=connect, poolclass=QueuePool, isolation_level="AUTOCOMMIT")
        super().__init__(engine, str(path), grace=0)
        self.turn = threading.RLock()
        self.together, self._timeout = self._one_commit, timeout
        self._grouping = False
        self._transaction: Connection | None = None
        self._folder = path.with_name(f"{path.name}-locks")
        self._held: dict[int, sqlite3.Connection] = {}
        forks.watch(self)

    @contextmanager
    def _one_commit(self) -> Iterator[None]:
        """The transaction begins at the first change, so that a group of repeats keeps no other process out."""
        with self.access():
            self._grouping = self._checked
            try:
                yield
                if self._transaction:
                    self.using(lambda connection: connection.exec_driver_sql("COMMIT"))
            finally:
                connection, self._transaction, self._grouping = self._transaction, None, False
                if connection:
                    if self.closed:
                        connection.invalidate()
                    connection.close()  # which rolls back what was not committed

    def _write(self, statement: Executable) -> int:
        with self.access():
            if self._grouping and not self._transaction:
                self._transaction = self.retrying(self._begin)
            return super()._write(statement)

    def _begin(self) -> Connection:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(self.engine.connect())
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            on_failure.pop_all()
        return connection

    def using(self, work: Callable[[Connection], T]) -> T:
        with self.access():
            if connection := self._transaction:
                return self.retrying(lambda: work(connection))
            return super().using(work)

    def retrying(self, work: Callable[[], T]) -> T:
        """Tries often. With SQLite's own long pauses, another process's burst could keep this one out to the end."""
        end = time.monotonic() + self._timeout
        while True:
            try:
                return super().retrying(work)
            except OperationalError as error:
                if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > end:
                    raise
            time.sleep(0.001)  # SQLite does not pause where that could deadlock

    def hold(self, owner: int) -> None:
        """SQLite's own lock, since that works on every system and also between the threads of one process."""
        with self.access():
            self._folder.mkdir(exist_ok=True)
            # A further name for a file that is locked already, or thousands of runs would use up the descriptors.
            # Windows has no such limit, and cannot remove the name of an open file.
            if self._held and os.name == "posix":
                with suppress(OSError):  # the file system has no links, or no more for this file
                    other = next(reversed(self._held))
                    os.link(self._folder / str(other), self._folder / str(owner))
                    self._held[owner] = self._held[other]
                    return
            lock = self._held[owner] = sqlite3.connect(self._folder / str(owner), check_same_thread=False)
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")

    def release(self, owner: int) -> None:
        with self.access():
            if lock := self._held.pop(owner, None):
                if lock not in self._held.values():
                    lock.close()
                (self._folder / str(owner)).unlink(missing_ok=True)

    def is_held(self, owner: int) -> bool:
        file = self._folder / str(owner)
        with self.access():
            try:
                with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", timeout=0, uri=True)) as probe:
                    probe.execute("PRAGMA schema_version")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    return True
                if file.exists():
                    raise
            return False

    def prune(self, before: float) -> int:
        removed = super().prune(before)
        for file in self._folder.glob("[0-9]*"):  # killed processes leave theirs behind
            with suppress(OSError, ValueError):
                if file.stat().st_mtime < time.time() - _STRAY_SECONDS and not self.is_held(int(file.name)):
                    file.unlink()
        return removed

    def forked(self) -> None:
        """Closing frees nothing of the parent's, since file locks belong to a process."""
        while self._held:
            self._held.popitem()[1].close()
        self.engine.dispose()
