"""What a call cost, by the optional genai-prices package."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..core.values import Usage


@cache
def load_prices() -> Any:
    """The package, or None. `Tracing` loads it when it is made, so that no call waits for its tables."""
    if not find_spec("genai_prices"):
        return None
    prices = import_module("genai_prices")
    with suppress(LookupError):
        prices.calc_price(prices.Usage(), "")
    return prices


def cost_of(provider: str, model: str, usage: Usage) -> float | None:
    """In US dollars, at list price. None for a model with no known price."""
    if not (load_prices() and _is_priced(provider, model)):
        return None
    try:
        return _calculate(provider, model, usage)
    except ValueError:  # counts that do not add up
        return None


@lru_cache(maxsize=256)
def _is_priced(provider: str, model: str) -> bool:
    try:
        _calculate(provider, model, Usage())
    except LookupError:
        return False
    return True


def _calculate(provider: str, model: str, usage: Usage) -> float:
    prices = load_prices()
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    counts = prices.Usage(**{name: count for name, count in zip(names, usage.counts, strict=False) if count})
    return float(prices.calc_price(counts, model, provider_id=provider.replace("_ai", "-ai")).total_price)
