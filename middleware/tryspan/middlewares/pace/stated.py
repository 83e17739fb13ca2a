"""The policy of pacing: a token bucket for each limit, on which each request reserves its turn.

A bucket's level goes below zero for the requests that are waiting, so turns come in order of arrival.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...core.call import Call
from ...core.options import check_count, check_number
from ...core.store import Table
from ...core.values import Reading
from ..keys.pool import ready_entry

if TYPE_CHECKING:
    from .concurrency import Slot

Bucket = dict[str, float]
_MEMORY_SECONDS = 120.0
_SHARED_SECONDS = 60.0
_UNKNOWN = 1e18  # JSON has no infinity
_TURN_SECONDS = 2.0
_REFUSALS = 1.5


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Rates hold for each key and model, and `max_concurrent` for each server."""

    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    burst: float = 1.0
    """How many seconds' worth of the stated rates may go at once."""
    max_concurrent: int | None = None

    def __post_init__(self) -> None:
        for name in ("requests_per_minute", "tokens_per_minute"):
            check_number(name, getattr(self, name), unit="a rate")
            if getattr(self, name) in (0, float("inf")):
                raise ValueError(f"{name} must be above 0 and finite; leave it out for no limit")
        check_number("burst", self.burst, optional=False)
        check_count("max_concurrent", self.max_concurrent)


class Meter:
    """One request's dealings with the buckets of its key and model."""

    def __init__(self, call: Call, limits: Limits, slot: Slot | None) -> None:
        self.limits, self.slot = limits, slot
        self._key, self._model = call.credential.id if call.credential else "", call.model
        self.sent = False
        self._can_leave = call.has_fallback
        self._costs = {"requests": 1, "tokens": _estimate_tokens(call.request.content)}
        self._account = self._key
        self._charged: tuple[str, ...] = ()
        self._refunded: dict[str, float] = {}
        self._paced = self._waited = False
        self._ticket: dict[str, float] = {}

    def reserve(self, time_left: float, table: Table) -> float | None:
        """Seconds until this request's turn. None, with nothing reserved, if it should not go at all."""
        self._account = table.get(f"accounts {self._model}", {}).get(self._key, self._key)
        book = self._book(table)
        stated, learned = self._stated(table, book), book["learned"]
        wait = firm = self._wait(table, stated)
        if learned:
            wait = max(firm, self._wait(table, learned))
        if wait and wait >= time_left:
            if firm >= time_left or self._can_leave:
                return None
            wait, learned = firm, {}  # headers can be wrong, so the provider gets the last word
        self._paced, self._waited = bool(learned), wait > 0
        for buckets in (stated, learned):
            for kind, bucket in buckets.items():
                bucket.update(level=_level(bucket, table.now) - self._costs[kind], at=table.now)
        self._ticket = book["sent"] = {kind: book["sent"].get(kind, 0) + cost for kind, cost in self._costs.items()}
        self._charged, self._refunded = ("stated", "learned") if learned else ("stated",), dict(book["refunded"])
        self._save(table, book)
        return wait

    def refund(self, table: Table) -> None:
        if not self._charged:
            return
        book = self._book(table)
        for kind, cost in self._costs.items():
            book["refunded"][kind] = book["refunded"].get(kind, 0) + cost
            for bucket in filter(None, (book[source].get(kind) for source in self._charged)):
                bucket["level"] += cost
        self._save(table, book)

    def is_outdated(self, waited: float, table: Table) -> bool:
        return table.alarm_within(self._key, waited) or table.alarm_within(self._model, waited)

    def learn(self, readings: dict[str, Reading], latency: float, refused: bool, table: Table) -> None:
        """Take in what the provider said was left when this request arrived."""
        book = self._book(table)
        for kind, reading in readings.items():
            if self._costs[kind] > reading.limit:
                continue
            bucket = book["learned"].get(kind)
            if not bucket or bucket["limit"] != reading.limit:
                bucket = book["learned"][kind] = {"limit": reading.limit, "ticket": 0}
            _measure(bucket, reading)
            if bucket["ticket"] > self._ticket[kind]:
                continue  # a later request has already told us more
            # The request arrived a little after it left; all that was reserved since is still to be paid.
            age = latency - min(latency, 0.1, bucket["size"] / bucket["rate"] / 4)
            left = reading.remaining + age * bucket["rate"]
            given_back = book["refunded"].get(kind, 0) - self._refunded.get(kind, 0)
            owed = max(book["sent"].get(kind, 0) - self._ticket[kind] - given_back, 0)
            # The bucket may have been full for part of that time, so the reading gives a range.
            least, most = min(left, bucket["size"]) - owed, min(left - owed, bucket["size"])
            level = min(max(_level(bucket, table.now), least), most) if bucket["ticket"] else most
            bucket.update(level=level, at=table.now, ticket=self._ticket[kind])
        if self._paced and "requests" in readings:
            self._notice_sharing(table, book, readings["requests"], refused)
        self._save(table, book)

    def settle(self, tokens: int, table: Table) -> None:
        """Replace the estimate by what the request really took."""
        book = self._book(table)
        if bucket := book["stated"].get("tokens"):
            bucket["level"] -= tokens - self._costs["tokens"]
            self._save(table, book)

    def _notice_sharing(self, table: Table, book: Any, reading: Reading, refused: bool) -> None:
        """Keys of one account drain one bucket, so they take turns at being refused though each keeps to its pace."""
        entry, size = f"accounts {self._model}", book["learned"].get("requests", {}).get("size", reading.limit)
        accounts = table.get(entry, {})
        ours = accounts.get(self._key, self._key)
        book["refusals"] = max(book.get("refusals", 0) + (1 if refused else -0.1), 0)
        if refused:
            latest = f"refused {self._model} {reading.limit}"
            theirs = table.get(latest, ours)
            theirs = accounts.get(theirs, theirs)
            table.put(latest, self._key, _TURN_SECONDS)
            if theirs != ours and book["refusals"] > _REFUSALS:
                book["refusals"] = 0
                joined = {key: theirs if account == ours else account for key, account in accounts.items()}
                table.put(entry, {**joined, ours: theirs, theirs: theirs}, _SHARED_SECONDS)
        elif self._key in accounts and self._waited and reading.remaining >= max(0.7 * size, 3):
            # It queued for a bucket that turned out to be nearly full: these keys were not one account after all.
            table.put(entry, {key: each for key, each in accounts.items() if each != ours}, table.seconds_left(entry))

    def _book(self, table: Table) -> Any:
        return table.get(f"pace {self._account} {self._model}") or {
            "sent": {},
            "refunded": {},
            "stated": {},
            "learned": {},
        }

    def _save(self, table: Table, book: Any) -> None:
        wait = 0.0
        if book["stated"] or book["learned"]:
            wait = max(self._wait(table, book["stated"]), self._wait(table, book["learned"]))
            turn = max(
                self._costs[kind] / each["rate"] for kind, each in (*book["stated"].items(), *book["learned"].items())
            )
            table.put(ready_entry(self._key, self._model), turn, wait)
        table.put(f"pace {self._account} {self._model}", book, wait + _MEMORY_SECONDS)

    def _stated(self, table: Table, book: Any) -> dict[str, Bucket]:
        limits, buckets = self.limits, {}
        for kind, per_minute in (("requests", limits.requests_per_minute), ("tokens", limits.tokens_per_minute)):
            if per_minute:
                size = max(per_minute / 60 * min(limits.burst, 60), 1)
                bucket = buckets[kind] = book["stated"].setdefault(kind, {"level": size, "at": table.now})
                bucket.update(rate=per_minute / 60, size=size)
        return buckets

    def _wait(self, table: Table, buckets: dict[str, Bucket]) -> float:
        wait = 0.0
        for kind, bucket in buckets.items():
            wait = max(wait, (min(self._costs[kind], bucket["size"]) - _level(bucket, table.now)) / bucket["rate"])
        return wait


def _level(bucket: Bucket, now: float) -> float:
    return min(bucket["level"] + (now - bucket["at"]) * bucket["rate"], bucket["size"])


def _measure(bucket: Bucket, reading: Reading) -> None:
    """Set the size and the rate that a reading implies. `reset` is the time to a full bucket."""
    limit, remaining, reset = reading
    by_minute, used = limit / 60, limit - remaining
    bucket["most"] = max(bucket.get("most", 0), remaining)
    if not (reset and used):
        bucket.update(size=bucket.get("size", limit), rate=bucket.get("rate", by_minute))
    elif used / reset <= 1.5 * by_minute:
        bucket.update(size=limit, rate=limit / max(reset, 60))
    elif "brief" not in bucket and reset * by_minute > 0.9 and bucket["most"] <= remaining + reset * by_minute + 1:
        # A limit by the minute, of which only a part may be used at once.
        bucket.update(size=remaining + reset * by_minute + 0.5, rate=by_minute)
    else:
        # A limit for less than a minute. The lowest estimate is right for fixed windows too.
        rate = max(used - 0.5, used / 2) / reset
        bucket["brief"] = min(bucket.get("brief", _UNKNOWN), rate if used >= min(4, limit) else _UNKNOWN)
        bucket.update(size=limit, rate=bucket["brief"] if bucket["brief"] < _UNKNOWN else used / reset)


def _estimate_tokens(content: bytes) -> int:
    """Four bytes to a token; but an image in base64 has no spaces, and costs far less than its length."""
    return min(len(content) // 4, 50 + 3 * content.count(b" ") + content.count(b'"')) + 1
