"""A ledger in PostgreSQL. A run shows that it is alive by an advisory lock, on a connection kept for those."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Connection,
    Double,
    Engine,
    any_,
    bindparam,
    create_engine,
    event,
    literal_column,
    text,
)
from sqlalchemy.dialects import postgresql

from . import forks
from .errors import StoreError
from .schema import ENTRIES
from .store import C, EntryStore, reconnecting

_OWNER = bindparam("owner", type_=BigInteger)
_OWNERS = bindparam("owners", type_=ARRAY(BigInteger))
# Shared, so that a run can take its lock again while the server still has its dead connection.
_LOCK = text("SELECT pg_advisory_lock_shared(:owner)").bindparams(_OWNER)
_LOCK_ALL = text("SELECT count(pg_advisory_lock_shared(each)) FROM unnest(:owners) AS each").bindparams(_OWNERS)
_UNLOCK = text("SELECT pg_advisory_unlock_shared(:owner)").bindparams(_OWNER)
_HELD = text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8) = :owner"
).bindparams(_OWNER)
# The keep-alives free the locks of a machine that has vanished. A stricter synchronous_commit is left alone.
_SETTINGS = """
    SET default_transaction_isolation = 'read committed'; SET statement_timeout = {milliseconds};
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config(name, 'on', false) FROM pg_settings WHERE name = 'synchronous_commit' AND setting = 'off';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout';
    SELECT set_config(name, '25000', false) FROM pg_settings WHERE name = 'tcp_user_timeout'
"""


class PostgreSQL(EntryStore):
    insert = staticmethod(postgresql.insert)
    workers = 5
    lost_is_dead = False
    now = literal_column("date_part('epoch', statement_timestamp())", Double())
    begin_alone = ("BEGIN", "SELECT pg_advisory_xact_lock(hashtext('tryspan_ledger'))")

    def __init__(self, source: Engine, timeout: float, grace: float) -> None:
        def connect() -> Any:
            """Made as `source` makes its own, but outside its pool, whose settings and capacity stay untouched."""
            made: Any = source.pool.recreate().connect()
            made.detach()
            made.commit()  # whatever the application's hooks have set
            return made.dbapi_connection

        def set_up(connection: Any, _: object) -> None:
            connection.autocommit = True
            with connection.cursor() as cursor:
                cursor.execute(_SETTINGS.format(milliseconds=max(1, round(timeout * 1000))))

        url, schemas = source.url, source.get_execution_options().get("schema_translate_map")
        engine = create_engine(
            f"postgresql+{source.driver}://",
            creator=connect,
            isolation_level="AUTOCOMMIT",
            pool_size=self.workers,
            max_overflow=0,
            pool_timeout=timeout,
            use_native_hstore=False,
            execution_options={"schema_translate_map": schemas},
        )
        event.listen(engine, "connect", set_up)
        super().__init__(engine, url.set(query={}).render_as_string(hide_password=True), grace)
        self.secrets = tuple(str(each) for each in (url.password, *url.normalized_query.get("password", ())) if each)
        self._inherited: list[object] = []
        self._start_afresh()
        forks.watch(self)

    def _start_afresh(self) -> None:
        self._mutex = threading.Lock()
        self._held: set[int] = set()
        self._lock_connection: Connection | None = None
        self._keeper: threading.Thread | None = None

    def hold(self, owner: int) -> None:
        with self.access(), self._mutex:
            self._on_lock_connection(lambda connection: connection.execute(_LOCK, {"owner": owner}))
            self._held.add(owner)
            if self._keeper is None:
                keeper = threading.Thread(target=self._keep, name="tryspan", daemon=True)
                keeper.start()
                self._keeper = keeper

    def release(self, owner: int) -> None:
        with self.access(), self._mutex:
            if owner in self._held:
                self._held.remove(owner)
                self._on_lock_connection(lambda connection: connection.execute(_UNLOCK, {"owner": owner}))
        if self.closed:
            self.disconnect()

    def is_held(self, owner: int) -> bool:
        return owner in self._held or self.using(lambda connection: bool(connection.scalar(_HELD, {"owner": owner})))

    def disconnect(self) -> None:
        with self._mutex:
            if not self._held:
                self._close_lock_connection()
        super().disconnect()

    def _keep(self) -> None:
        """Notices a broken connection, takes the locks again, and tells those who missed them."""
        back = ENTRIES.update().values(state="running", cause=None, missing_since=None)
        back = back.where(C.state.in_(["running", "unknown"]), C.missing_since.is_not(None), C.owner == any_(_OWNERS))
        while True:
            time.sleep(self.poll)
            with suppress(StoreError), self.access(), self._mutex:
                if not self._held:
                    self._keeper = None
                    return
                self._on_lock_connection(lambda connection: connection.execute(back, {"owners": list(self._held)}))

    def _on_lock_connection(self, work: Callable[[Connection], object]) -> None:
        def once() -> None:
            try:
                if self._lock_connection is None:
                    self._lock_connection = self.engine.connect()
                    self._socket: Any = self._lock_connection.connection.dbapi_connection
                    self._lock_connection.detach()
                    if self._held:
                        self._lock_connection.execute(_LOCK_ALL, {"owners": list(self._held)})
                work(self._lock_connection)
            except Exception:
                self._close_lock_connection()  # which locks it has is no longer certain
                raise

        reconnecting(once)

    def _close_lock_connection(self) -> None:
        connection, self._lock_connection = self._lock_connection, None
        if connection:
            connection.close()

    def forked(self) -> None:
        """Closing a connection would end it for the parent too, so the child only lets go of the socket."""
        if self._lock_connection:
            with suppress(Exception), open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self._socket.fileno(), inheritable=False)
        self._inherited += [self._lock_connection, self.engine.pool]
        self.engine.dispose(close=False)
        self._start_afresh()
