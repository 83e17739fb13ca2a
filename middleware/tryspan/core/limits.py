"""The limits that a user states for a target."""

from __future__ import annotations

from dataclasses import dataclass

from .options import check_count, check_number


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
