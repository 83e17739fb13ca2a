"""From a usage to dollars: by the user's own prices, or else by the optional genai-prices package."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from math import inf
from typing import Any

from ..options import check_number, check_type
from ..request import BaseCall
from ..values import Usage

_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_CHANGE_THE_PRICE = ("service_tier", "speed")


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars for a million tokens. Cached tokens cost as much as other input, unless you say otherwise."""

    input: float
    output: float = 0.0
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            check_number(each.name, value := getattr(self, each.name), optional="cache" in each.name, unit="dollars")
            if value == inf:
                raise ValueError(f"{each.name} must be finite")

    def of(self, usage: Usage) -> float:
        cached = (usage.cache_read_tokens, self.cache_read), (usage.cache_write_tokens, self.cache_write)
        surcharge = sum(count * (price - self.input) for count, price in cached if price is not None)
        return max(usage.input_tokens * self.input + surcharge + usage.output_tokens * self.output, 0.0) / 1e6


class Prices:
    def __init__(self, own: Mapping[str, Price] | None = None) -> None:
        check_type("prices", own, Mapping)
        self._own = dict(own or {})
        for model, price in self._own.items():
            check_type("a model in prices", model, str, optional=False)
            check_type(f"prices[{model!r}]", price, Price, optional=False)
        _library()  # now, so that no call waits for its tables

    def knows(self, call: BaseCall, served: str | None = None) -> bool:
        return self._source(call, served) is not None

    def of(self, call: BaseCall, served: str | None, usage: Usage) -> float | None:
        """None if no price is known. `served` is the model that the reply names."""
        source = self._source(call, served)
        if source is None or isinstance(source, Price):
            return source.of(usage) if source else None
        for with_details in (True, False):
            with suppress(ValueError, TypeError):  # counts that do not add up
                return _list_price(call, source, usage, with_details)
        return None

    def _source(self, call: BaseCall, served: str | None) -> Price | str | None:
        """The user's price, or the name under which the library has one."""
        models = served or "", call.model or ""
        for model in models if self._own else ():
            if model in self._own:
                return self._own[model]
        for model in models if _library() else ():
            if model and _is_listed(call.target.provider, model):
                return model
        return None


@cache
def _library() -> Any:
    if not find_spec("genai_prices"):
        return None
    library = import_module("genai_prices")
    with suppress(LookupError):
        library.calc_price(library.Usage(), "")
    return library


def _provider_id(provider: str) -> str:
    return provider.replace("_ai", "-ai")


@lru_cache(maxsize=256)
def _is_listed(provider: str, model: str) -> bool:
    try:
        _library().calc_price(_library().Usage(), model, provider_id=_provider_id(provider))
    except LookupError:
        return False
    return True


def _list_price(call: BaseCall, model: str, usage: Usage, with_details: bool) -> float:
    """The library reads the provider's own usage, in which images, audio and long caching have prices of their own."""
    library, body = _library(), call.request.body or {}
    units = library.Usage()
    if with_details and usage.raw and (shape := call.dialect.usage_for_pricing(usage.raw)):
        provider, flavor, reply = shape
        with suppress(ValueError):  # a compatible server may leave out a field
            units = library.extract_usage(reply, provider_id=provider, api_flavor=flavor).usage
    for name, count in zip(_TOTALS, usage.counts, strict=False):
        if count:  # ours include what a provider counts apart, such as compaction
            setattr(units, name, count)
    tier = {name: each for name in _CHANGE_THE_PRICE if type(each := usage.raw.get(name) or body.get(name)) is str}
    price = library.calc_price(units, model, provider_id=_provider_id(call.target.provider), price_context=tier or None)
    return float(price.total_price)
