"""The policy of a key pool: which key is next, and how long one that failed sits out."""

from __future__ import annotations

from ...core.call import Call
from ...core.credentials import Credential
from ...core.store import Table
from ...core.values import KEY_FAULTS, Category, Failure

FAULT_SECONDS = 300.0
MAX_LIMIT_SECONDS = 60.0
_UNSAID_LIMIT_SECONDS = 1.0
_PREFERENCE_SECONDS = 3600.0
_TRIALS, _TRIAL_SECONDS = 3, 5.0


def ready_entry(key_id: str, model: str | None) -> str:
    """The entry that lasts until this key's next request could go out unpaced. It holds the seconds for each turn."""
    return f"ready {key_id} {model}"


class Bench:
    def __init__(self, pool: tuple[Credential, ...], call: Call, owner: str | None) -> None:
        self._pool, self._call, self._owner = pool, call, owner
        self._preferred = f"preferred {pool[0].id}"

    def choose(self, table: Table, *, hesitant: bool) -> tuple[Credential, float] | None:
        """The key to use, and the seconds until its rate limit is over.

        Calls that start together spread over the keys, a few on each, so that a dead key costs few requests.
        For a call that is `hesitant`, None means that those first few are still out.
        """
        failures = self._call.failures
        if len(self._pool) == 1:
            return self._pool[0], table.seconds_left(self._limit_entry(self._pool[0]))
        keys = self._usable(table, failures)
        if not keys:
            return min(self._unfaulted(failures) or self._pool, key=lambda key: self._fault_left(table, key)), 0.0
        last = failures[-1] if failures else None
        if last and last.spare_key:
            keys = _untried(keys, failures) or keys
        elif last and last.key_wait is None:  # a server error keeps the key
            keys = [key for key in keys if key.id == last.key_id] or keys
        preferred = table.get(self._preferred)

        def rank(key: Credential) -> tuple[float, bool, int]:
            paced = table.seconds_left(ready_entry(key.id, self._call.model))
            return max(self._limit_left(table, key, failures), paced), key.id != preferred, _trials(table, key)

        favourite = next((key for key in keys if key.id == preferred), None)
        if favourite and not any(rank(favourite)):
            keys = [favourite]  # nothing can rank higher
        else:
            keys.sort(key=rank)
        if hesitant and _trials(table, keys[0]) >= _TRIALS:
            keys = [key for key in keys if _trials(table, key) < _TRIALS and not rank(key)[0]]
            if not keys:
                return None
        ready = ready_entry(keys[0].id, self._call.model)
        if interval := table.get(ready):  # with a shared store, others choose before this request has been paced
            table.put(ready, interval, table.seconds_left(ready) + interval)
        if not table.get(f"known {keys[0].id}"):
            table.put(f"trials {keys[0].id}", _trials(table, keys[0]) + 1, _TRIAL_SECONDS)
        return keys[0], self._limit_left(table, keys[0], failures)

    def credit(self, table: Table, key: Credential) -> None:
        table.put(self._preferred, key.id, _PREFERENCE_SECONDS)
        _has_answered(table, key)
        for entry in self._fault_entries(key):
            table.drop(entry)

    def blame(self, table: Table, key: Credential, failure: Failure) -> Failure:
        """Bench `key`, and add to the failure when and with which key the call could go on."""
        failures = (*self._call.failures, failure)
        if failure.category in KEY_FAULTS:
            table.put(self._fault_entries(key)[failure.model_only], str(failure.category), FAULT_SECONDS)
            table.drop(f"known {key.id}")
            table.sound_alarm(key.id, FAULT_SECONDS * (len(self._pool) > 1))
        elif failure.retry_after is not None or len(self._pool) > 1:
            _has_answered(table, key)
            seconds = _UNSAID_LIMIT_SECONDS if failure.retry_after is None else failure.retry_after
            for each in self._pool if self._limited_together(table, failures) else (key,):
                entry = self._limit_entry(each)
                table.sound_alarm(each.id, min(seconds, MAX_LIMIT_SECONDS))
                table.put(
                    entry, str(Category.RATE_LIMITED), max(min(seconds, MAX_LIMIT_SECONDS), table.seconds_left(entry))
                )
        keys = self._usable(table, failures) or ([] if failure.category in KEY_FAULTS else [key])
        if not keys:
            return failure
        untried = _untried(keys, failures)
        best = min(keys, key=lambda each: (self._limit_left(table, each, failures), each not in untried))
        wait = self._limit_left(table, best, failures)
        if best is key and failure.retry_after is not None:
            wait = failure.retry_after  # exactly, without the rounding of two clocks
        return failure.replace(key_wait=wait, spare_key=best in untried)

    def _limited_together(self, table: Table, failures: tuple[Failure, ...]) -> bool:
        """Keys that all told one call to wait until the same moment are likely of one account, for a while."""
        entry, moment = f"together {self._pool[0].id} {self._call.model}", failures[-1].retry_at
        told = {each.key_id for each in failures if each.retry_after is not None and abs(each.retry_at - moment) < 1.5}
        if len(told) > 1 and all(key.id in told for key in self._usable(table, failures)):
            table.put(entry, True, MAX_LIMIT_SECONDS)
        return bool(table.get(entry))

    def _usable(self, table: Table, failures: tuple[Failure, ...]) -> list[Credential]:
        keys = [key for key in self._unfaulted(failures) if not self._fault_left(table, key)]
        # Files, batches and responses belong to one account, so a mere rate limit does not move these.
        if not self._call.dialect.operation:
            return keys[:1]
        return [key for key in keys if key.id == self._owner] or keys

    def _unfaulted(self, failures: tuple[Failure, ...]) -> list[Credential]:
        faulted = {failure.key_id for failure in failures if failure.category in KEY_FAULTS}
        return [key for key in self._pool if key.id not in faulted]

    def _fault_entries(self, key: Credential) -> tuple[str, str]:
        return f"fault {key.id}", f"fault {key.id} {self._call.model}"

    def _fault_left(self, table: Table, key: Credential) -> float:
        return max(map(table.seconds_left, self._fault_entries(key)))

    def _limit_entry(self, key: Credential) -> str:
        return f"limited {key.id} {self._call.model}"

    def _limit_left(self, table: Table, key: Credential, failures: tuple[Failure, ...]) -> float:
        """The bench is cut to a minute, but a call that was told to wait longer keeps to that."""
        left = table.seconds_left(self._limit_entry(key))
        for failure in failures:
            if failure.key_id == key.id:
                left = max(left, failure.retry_at - self._call.clock.now())
        return left


def _untried(keys: list[Credential], failures: tuple[Failure, ...]) -> list[Credential]:
    tried = {failure.key_id for failure in failures}
    return [key for key in keys if key.id not in tried]


def _trials(table: Table, key: Credential) -> int:
    """How many requests are out on a key that is not known to work."""
    trials: int = table.get(f"trials {key.id}", 0)
    return trials


def _has_answered(table: Table, key: Credential) -> None:
    table.put(f"known {key.id}", True, _PREFERENCE_SECONDS)
    table.drop(f"trials {key.id}")
