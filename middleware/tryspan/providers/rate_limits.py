"""Rate-limit headers. A limit that is absurd, or lasts longer than a couple of minutes, is not read at all."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime

from ..core.clock import Clock
from ..core.values import Reading

_HEADERS = tuple(
    (kind, pattern.format("limit"), pattern.format("remaining"), pattern.format("reset"))
    for kind, pattern in (
        ("requests", "x-ratelimit-{}-requests"),
        ("tokens", "x-ratelimit-{}-tokens"),
        ("requests", "anthropic-ratelimit-requests-{}"),
        ("tokens", "anthropic-ratelimit-tokens-{}"),
        ("tokens", "anthropic-ratelimit-input-tokens-{}"),
        ("requests", "x-ratelimit-{}-req-minute"),
        ("tokens", "x-ratelimit-{}-tokens-minute"),
    )
)
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "": 1}
_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?)(ms|h|m|s|$)")
_LONGEST_RESET_SECONDS = 120.0


def readings_in(headers: Mapping[str, str], clock: Clock) -> dict[str, Reading]:
    readings = {}
    for kind, limit_name, remaining_name, reset_name in _HEADERS:
        if limit_name in headers:
            try:
                limit, remaining = float(headers[limit_name]), float(headers[remaining_name])
                reset = _seconds(headers[reset_name], clock) if reset_name in headers else None
            except (KeyError, ValueError, OverflowError):
                continue
            if 1 <= limit < 1e15 and 0 <= remaining <= limit and (reset is None or 0 < reset <= _LONGEST_RESET_SECONDS):
                readings[kind] = Reading(limit, remaining, reset)
    return readings


def _seconds(text: str, clock: Clock) -> float:
    """From "1m30s", "20ms", "7" or a date."""
    if text and not _DURATION.sub("", text):
        return sum(float(number) * _UNITS[unit] for number, unit in _DURATION.findall(text))
    return datetime.fromisoformat(text).timestamp() - clock.time_ns() / 1e9
