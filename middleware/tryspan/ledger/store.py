"""The entries, on either database. Each change is one statement, which names the row it expects."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Engine, Executable, and_, bindparam, select
from sqlalchemy.exc import DBAPIError

from .entry import LOST, Entry
from .errors import StoreError
from .schema import ENTRIES, VERSION, stored_version
from .workers import Together

T = TypeVar("T")
Row = Mapping[str, Any]
C = ENTRIES.c
_BY_KEY = select(ENTRIES).where(C.key == bindparam("key"))
_PRUNE_BATCH = 5000  # so that no claim waits long behind a prune


def _still(entry: Entry, state: str) -> ColumnElement[bool]:
    return and_(C.key == entry.key, C.owner == entry.owner, C.state == state)


def _open_for(row: Row) -> ColumnElement[bool]:
    return and_(C.key == row["key"], C.owner == row["owner"], C.state != "done")


def reconnecting(work: Callable[[], T]) -> T:
    """Once more if the connection had died, as an idle one may during a slow effect. Every write can be repeated."""
    try:
        return work()
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
    return work()


class EntryStore(ABC):
    """A subclass says how a run shows that it is alive: by a lock that ends with its process, never by a time."""

    insert: Callable[..., Any]
    now: ColumnElement[float]
    begin_alone: tuple[str, ...]
    turn: AbstractContextManager[Any] = nullcontext()
    secrets: tuple[str, ...] = ()
    workers: int
    """How many threads can work on it side by side."""
    lost_is_dead: bool
    """Whether only the end of its process can take a run's lock away."""

    def __init__(self, engine: Engine, name: str, grace: float) -> None:
        self.engine, self.name, self.grace = engine, name, grace
        self.poll = min(grace / 5, 0.5)
        self.closed = self._checked = False
        self.together: Together | None = None
        """A block whose changes share one commit, for a store that would otherwise sync them one by one."""

    @abstractmethod
    def hold(self, owner: int) -> None: ...

    @abstractmethod
    def release(self, owner: int) -> None: ...

    @abstractmethod
    def is_held(self, owner: int) -> bool: ...

    def disconnect(self) -> None:
        with self.access():
            self.engine.dispose()

    def get(self, key: str) -> Entry | None:
        """A running entry whose lock has been free for the whole grace becomes unknown."""
        entry = self._read(key)
        if entry is None or entry.state != "running":
            return entry
        change = ENTRIES.update().where(_still(entry, "running"))
        if self.is_held(entry.owner):
            if entry.missing_since is None:
                return entry
            self._write(change.values(missing_since=None))
        else:
            # Counted from now and not from the owner's last sign: the store itself may have been away.
            if self.grace:
                self._write(change.where(C.missing_since.is_(None)).values(missing_since=self.now))
                change = change.where(C.missing_since <= self.now - self.grace)
            self._write(change.values(state="unknown", cause=LOST))  # `updated_at` stays, for `max_runtime`
        return self._read(key)

    def having(self, state: str) -> list[Entry]:
        return self._entries(select(ENTRIES).where(C.state == state).order_by(C.started_at))

    def claim(self, row: Row) -> None:
        self._write(self._new(row, state="running").on_conflict_do_nothing())

    def take_over(self, entry: Entry, owner: int) -> None:
        change = ENTRIES.update().where(_still(entry, "unknown"))
        self._write(change.values(self._change("running", owner=owner)))

    def restart(self, row: Row) -> None:
        """Notes when the function runs again, since reconciling may have taken long."""
        self._write(ENTRIES.update().where(_open_for(row)).values(self._change("running")))

    def hand_back(self, row: Row, entry: Entry) -> None:
        """Undoes `take_over`, so that the entry is still known as lost, and its run can still come back."""
        names = ("state", "cause", "owner", "missing_since", "updated_at")
        self._write(ENTRIES.update().where(_open_for(row)).values({name: getattr(entry, name) for name in names}))

    def withdraw(self, row: Row) -> None:
        self._write(ENTRIES.delete().where(C.key == row["key"], C.owner == row["owner"], C.state == "running"))

    def finish(self, row: Row, text: str) -> None:
        """The first result wins, whoever has the entry by now: it is true, and it may prevent a second run."""
        self._put(row, C.fingerprint == row["fingerprint"], self._change("done", result_json=text, owner=row["owner"]))

    def give_up(self, row: Row, cause: str | None) -> None:
        self._put(row, C.owner == row["owner"], self._change("unknown", cause=cause))

    def settle(self, entry: Entry, text: str | None) -> bool:
        done = self._change("done", result_json=text, owner=0)
        change = ENTRIES.delete() if text is None else ENTRIES.update().values(done)
        return self._write(change.where(_still(entry, "unknown"))) == 1

    def time(self) -> float:
        return self.using(lambda connection: connection.execute(select(self.now)).scalar_one())

    def prune(self, before: float) -> int:
        old = and_(C.state == "done", C.updated_at <= before)
        batch = select(C.key).where(old).limit(_PRUNE_BATCH).correlate(None)
        return self._write(ENTRIES.delete().where(old, C.key.in_(batch)))

    def _change(self, state: str, **values: Any) -> dict[str, Any]:
        return {"state": state, "cause": None, "missing_since": None, "updated_at": self.now, **values}

    def _new(self, row: Row, **values: Any) -> Any:
        return self.insert(ENTRIES).values({**row, "started_at": self.now, "updated_at": self.now, **values})

    def _put(self, row: Row, allowed: ColumnElement[bool], values: Row) -> None:
        """An insert, since the entry of a run that was taken for dead may have been settled as not done."""
        where = and_(allowed, C.state != "done")
        self._write(self._new(row, **values).on_conflict_do_update(index_elements=[C.key], set_=values, where=where))

    def _read(self, key: str) -> Entry | None:
        return next(iter(self._entries(_BY_KEY, {"key": key})), None)

    def _entries(self, query: Executable, values: Row | None = None) -> list[Entry]:
        return self.using(lambda connection: [Entry(**row._asdict()) for row in connection.execute(query, values)])

    def _write(self, statement: Executable) -> int:
        return self.using(lambda connection: connection.execute(statement).rowcount)

    def using(self, work: Callable[[Connection], T]) -> T:
        def once() -> T:
            with self.engine.connect() as connection:
                try:
                    if not self._checked:
                        if (version := stored_version(connection, self.begin_alone)) != VERSION:
                            raise ValueError(f"it has format {version}, and this tryspan knows only format {VERSION}")
                        self._checked = True
                    return work(connection)
                finally:
                    if self.closed:
                        connection.invalidate()  # a run has outlived `close`, and nobody else would close this

        with self.access():
            return self.retrying(once)

    def retrying(self, work: Callable[[], T]) -> T:
        return reconnecting(work)

    @contextmanager
    def access(self) -> Iterator[None]:
        try:
            with self.turn:
                yield
        except StoreError:
            raise
        except Exception as error:
            cause = getattr(error, "orig", None) or error
            reason = " ".join(f"{type(cause).__name__}: {cause}".split())
            for secret in self.secrets:
                reason = reason.replace(secret, "***")
            raise StoreError(f"the ledger at {self.name} cannot be used ({reason})") from None
