"""The rates that a user states: a token bucket for requests and one for tokens, for each key and model.

A bucket spreads the requests evenly, but lets a large one overdraw it. So the last minute's tokens are counted too.
"""

from __future__ import annotations

from typing import NamedTuple

from ...core.call import Call
from ...core.estimates import estimate_tokens, output_limit
from ...core.limits import Limits
from ...core.store import TICK, ExpiringTable

_MEMORY_SECONDS = 600.0
_UNSEEN_OUTPUT_TOKENS = 1000
_FADING = 0.9
_PARTS, _PART_SECONDS = 5, 15  # the minute's count is kept in parts, so that a request rewrites little of it


class Allowance(NamedTuple):
    """What has been used and has not yet come back. A request larger than the burst leaves a debt."""

    at: float = 0.0
    requests: float = 0.0
    tokens: float = 0.0
    surplus: float = -1.0
    """How many tokens a request has lately used beyond the estimate of its prompt. Negative until one is known."""


class StatedRates:
    """How long one request must wait under the stated rates, and what it uses of them."""

    def __init__(self, call: Call, limits: Limits) -> None:
        self._model, self._burst = call.model, min(limits.burst, 60)
        self._request_rate = (limits.requests_per_minute or 0) / 60
        self._token_rate = (limits.tokens_per_minute or 0) / 60
        self._prompt = estimate_tokens(call.request.body) if self._token_rate else 0.0
        self._most_output = output_limit(call) if self._token_rate else None
        self._charged = self._reserved = self._charged_at = 0.0

    def wait(self, table: ExpiringTable, key_id: str, requests_ahead: float = 0) -> float:
        used, wait = self._used(table, key_id), 0.0
        for rate, owed, cost, ahead in (
            (self._request_rate, used.requests, 1, requests_ahead),
            (self._token_rate, used.tokens, self._cost(used), 0),
        ):
            if rate:
                wait = max(wait, (owed + ahead - max(rate * self._burst - cost, 0)) / rate)
        if self._token_rate:
            minute = self._seconds(table, self._minute_entries(key_id))
            excess = sum(tokens for _, tokens in minute) + self._most(used) - self._token_rate * (60 + self._burst)
            for at, tokens in minute:
                if excess <= TICK:
                    break
                wait, excess = max(wait, at + 60 - table.now), excess - tokens
        return wait

    def charge(self, table: ExpiringTable, key_id: str) -> None:
        used = self._used(table, key_id)
        self._charged, self._reserved, self._charged_at = self._cost(used), self._most(used), table.now
        self._count(table, key_id, self._reserved)
        requests = used.requests + bool(self._request_rate)
        self._save(table, key_id, used._replace(requests=requests, tokens=used.tokens + self._charged))

    def settle(self, key_id: str, tokens: int, table: ExpiringTable) -> None:
        """Replace the estimate by what the request really took."""
        if not self._token_rate:
            return
        used = self._used(table, key_id)
        surplus = max(tokens - self._prompt, used.surplus * _FADING, 0.0) if tokens else used.surplus
        owed = min(max(used.tokens + tokens - self._charged, 0.0), self._token_rate * 60)
        self._save(table, key_id, used._replace(tokens=owed, surplus=surplus))
        self._count(table, key_id, tokens - self._reserved)

    def entries(self, key_id: str) -> list[str]:
        return [self._allowance_entry(key_id), *self._minute_entries(key_id)]

    def _allowance_entry(self, key_id: str) -> str:
        return f"allowance {key_id} {self._model}"

    def _minute_entries(self, key_id: str) -> list[str]:
        return [f"minute {key_id} {self._model} {part}" for part in range(_PARTS)] if self._token_rate else []

    def _seconds(self, table: ExpiringTable, entries: list[str]) -> list[tuple[float, float]]:
        """For each second of the last minute: when its last request went, and the tokens of them all."""
        seconds = (second for entry in entries for second in table.get(entry, ()))
        return sorted((at, tokens) for at, tokens in seconds if at + 60 > table.now + TICK)

    def _count(self, table: ExpiringTable, key_id: str, tokens: float) -> None:
        if self._token_rate:
            entry = self._minute_entries(key_id)[int(self._charged_at) // _PART_SECONDS % _PARTS]
            seconds = {int(at): (at, count) for at, count in self._seconds(table, [entry])}
            at, count = seconds.get(int(self._charged_at), (0.0, 0.0))
            seconds[int(self._charged_at)] = max(at, self._charged_at), count + tokens
            table.put(entry, sorted(seconds.values()), 60)

    def _cost(self, used: Allowance) -> float:
        if not self._token_rate:
            return 0.0
        unseen = _UNSEEN_OUTPUT_TOKENS if self._most_output is None else self._most_output
        return min(self._prompt + (unseen if used.surplus < 0 else used.surplus), self._token_rate * 60)

    def _most(self, used: Allowance) -> float:
        """The minute's count sets aside all the output that the request allows, until its usage is known."""
        return max(self._cost(used), min(self._prompt + (self._most_output or 0), self._token_rate * 60))

    def _used(self, table: ExpiringTable, key_id: str) -> Allowance:
        used = table.state(self._allowance_entry(key_id), Allowance(table.now))
        seconds = max(table.now - used.at, 0.0)
        requests, tokens = used.requests - seconds * self._request_rate, used.tokens - seconds * self._token_rate
        return Allowance(table.now, max(requests, 0.0), max(tokens, 0.0), used.surplus)

    def _save(self, table: ExpiringTable, key_id: str, used: Allowance) -> None:
        owed = max(used.requests / (self._request_rate or 1), used.tokens / (self._token_rate or 1))
        table.put(self._allowance_entry(key_id), used, owed + _MEMORY_SECONDS)
