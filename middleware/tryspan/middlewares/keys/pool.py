"""The policy of a key pool: which key is next, and how long one that failed sits out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...core.call import Call
from ...core.credentials import Credential
from ...core.store import TICK, ExpiringTable
from ...core.values import KEY_FAULTS, Advice, Category, Failure

FAULT_SECONDS = 300.0
MAX_LIMIT_SECONDS = 60.0
_DEFAULT_LIMIT_SECONDS = 1.0
_PREFERENCE_SECONDS = 3600.0


def is_about_the_key(failure: Failure) -> bool:
    return failure.category is Category.RATE_LIMITED or failure.is_key_fault


def bench_of(key: Credential, models: list[str | None], table: ExpiringTable) -> tuple[str | None, float]:
    """For a report: the category that has benched the key for any of these models, and the seconds left."""
    entry = max((each for model in models or [None] for each in _entries(key, model)), key=table.seconds_left)
    return table.get(entry), table.seconds_left(entry)


def _entries(key: Credential, model: str | None) -> tuple[str, str, str]:
    """Of a fault, of a fault with this model alone, and of a rate limit."""
    return f"fault {key.id}", f"fault {key.id} {model}", f"limited {key.id} {model}"


@dataclass
class Tried:
    """Which keys one call has tried, and how that went."""

    last: int | None = None
    """The position of the key that it used last."""
    moves_on: bool = False
    """The last failure was about the key, so the next attempt takes another."""
    free_moves: int = 0
    """How often it has changed keys without spending an attempt."""
    first_good: int = 0
    """No key before this position is any use to it."""
    free_at: dict[str, float] = field(default_factory=dict)
    """For each key that it has used, when that may be used again, by the call's clock."""
    refused: dict[str, Category] = field(default_factory=dict)


class KeyPool:
    """The pool as one attempt sees it. A search stops at the first key that will do, so a large pool costs little."""

    def __init__(
        self, keys: tuple[Credential, ...], call: Call, tried: Tried, *, is_pinned: bool, owner: str | None
    ) -> None:
        self._keys, self._call, self._model, self._tried = keys, call, call.model, tried
        self._is_pinned, self._owner = is_pinned, owner
        self._preference = f"start {keys[0].id} {len(keys)}"
        self._start = 0
        self._ahead = call.traffic.count + len(call.store.asking)  # also those that a shared store is holding up
        self._positions: dict[str, int] = {}
        self._all_were_benched = False

    def choose(self, table: ExpiringTable) -> Credential | None:
        tried, preferred = self._tried, table.get(self._preference)
        if tried.last is not None:
            self._start = tried.last + tried.moves_on  # a server error keeps the key
        else:  # until a key has worked, calls at once spread out, so that a dead one costs few requests
            self._start = preferred if type(preferred) is int else self._ahead
        return next(self.usable(table), None)

    def usable(self, table: ExpiringTable) -> Iterator[Credential]:
        """The keys that are free. With none, those that are only rate-limited. If all are benched, one anyway."""
        limited, is_any_free = [], False
        for key in self._good(table, self._start):
            if self._limit_left(table, key) > TICK:
                limited.append(key)
            else:
                is_any_free = True
                yield key
        if limited and not is_any_free:
            limited.sort(key=lambda key: self._limit_left(table, key))
            yield from [key for key in limited if self._told_to_wait(key) <= TICK] or limited[:1]
        elif not is_any_free and (benched := [key for key in self._in_turn(0) if key.id not in self._tried.refused]):
            self._all_were_benched = True
            yield min(benched, key=lambda key: self._fault_left(table, key))

    def note(self, key: Credential, failure: Failure | None) -> bool:
        """Add an attempt to what the call has tried. False for a key that a middleware brought from elsewhere."""
        if key.id not in self._positions:
            return False
        tried = self._tried
        tried.last, tried.moves_on = self._positions[key.id], failure is not None and is_about_the_key(failure)
        tried.free_at[key.id] = self._call.clock.now() + ((failure and tried.moves_on and failure.retry_after) or 0.0)
        if failure and tried.moves_on and failure.category in KEY_FAULTS:
            tried.refused[key.id] = failure.category
        return True

    def note_success(self, key: Credential, seconds: float, table: ExpiringTable) -> None:
        """After an answer that took `seconds`."""
        fault_left = self._fault_left(table, key)
        if fault_left and (not self._all_were_benched or FAULT_SECONDS - fault_left < seconds - TICK):
            return  # the request was sent before the key was benched
        for entry in self._fault_entries(key) if fault_left else ():
            # Every key was benched, yet this one works. So the fault was the provider's: clear it for the others too.
            if fault := table.get(entry):
                self._lift(table, fault, self._keys)
        if not self._is_pinned:
            table.put(self._preference, self._positions[key.id], _PREFERENCE_SECONDS)

    def bench(self, key: Credential, failure: Failure, table: ExpiringTable) -> Advice | None:
        """Bench `key`, and say when the call can go on. None if no key is left for it."""
        tried = self._tried
        if failure.category in KEY_FAULTS:
            table.put(self._fault_entries(key)[failure.model_only], str(failure.category), FAULT_SECONDS)
        else:
            seconds = min(
                _DEFAULT_LIMIT_SECONDS if failure.retry_after is None else failure.retry_after, MAX_LIMIT_SECONDS
            )
            entry = self._limit_entry(key)
            table.put(entry, str(failure.category), max(seconds, table.seconds_left(entry)))
        choices = []
        for each in self._good(table, self._positions[key.id] + 1):
            is_new = each.id not in tried.free_at and tried.free_moves < len(self._keys) - 1
            choices.append((self._limit_left(table, each), not is_new))
            if choices[-1] == (0, False):
                break
        if choices:
            return Advice(*min(choices))
        if failure.category is Category.PERMISSION:
            # No key may make this request, which says more about the request than about them.
            self._lift(table, Category.PERMISSION, tuple(each for each in self._keys if each.id in tried.refused))
        return None

    def _in_turn(self, start: int) -> Iterator[Credential]:
        keys = self._keys
        for step in range(len(keys)):
            position = (start + step) % len(keys)
            self._positions[keys[position].id] = position
            yield keys[position]

    def _good(self, table: ExpiringTable, start: int) -> Iterator[Credential]:
        """The keys with no fault. A pinned request gets just one, since it needs that key's account."""
        tried = self._tried
        table.prefetch(name for key in self._keys for name in (*self._fault_entries(key), self._limit_entry(key)))

        def is_good(key: Credential) -> bool:
            return key.id not in tried.refused and not self._fault_left(table, key)

        if not self._is_pinned:
            return filter(is_good, self._in_turn(start))
        if self._owner and self._owner not in tried.refused:
            owner = next((key for key in self._in_turn(0) if key.id == self._owner), None)
            if owner and is_good(owner):
                return iter([owner])
        first = next(filter(is_good, self._in_turn(tried.first_good)), None)
        if first is None:
            return iter(())
        tried.first_good = self._positions[first.id]
        return iter([first])

    def _lift(self, table: ExpiringTable, fault: str, keys: tuple[Credential, ...]) -> None:
        for key in keys:
            for entry in self._fault_entries(key):
                if table.get(entry) == fault:
                    table.drop(entry)

    def _fault_entries(self, key: Credential) -> tuple[str, str]:
        return _entries(key, self._model)[:2]

    def _fault_left(self, table: ExpiringTable, key: Credential) -> float:
        return max(map(table.seconds_left, self._fault_entries(key)))

    def _limit_entry(self, key: Credential) -> str:
        return _entries(key, self._model)[2]

    def _told_to_wait(self, key: Credential) -> float:
        free_at = self._tried.free_at.get(key.id)
        return 0.0 if free_at is None else free_at - self._call.clock.now()

    def _limit_left(self, table: ExpiringTable, key: Credential) -> float:
        """Other calls try the key again within a minute. One that was told to wait longer does so."""
        return max(table.seconds_left(self._limit_entry(key)), self._told_to_wait(key))
