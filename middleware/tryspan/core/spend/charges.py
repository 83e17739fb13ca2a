"""What one attempt costs: from its usage, or from an estimate if the provider reported none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..estimates import estimate_tokens
from ..request import BaseCall
from ..values import FINISHED, Category, Failure, Outcome, Usage
from .prices import Prices

_LIKELY_SHARE = 0.75  # of an estimate, which is on the high side
_MAY_HAVE_RUN = (Category.TIMEOUT, Category.STREAM_INTERRUPTED)


class Charge(NamedTuple):
    dollars: float | None = 0.0
    """None if no price is known."""
    tokens: int = 0
    is_estimated: bool = False
    is_billed: bool = False


def charge_for(call: BaseCall, status: int | None, outcome: Outcome, failure: Failure | None, prices: Prices) -> Charge:
    usage, is_estimated = outcome.usage, False
    if not _is_billed(call, status, outcome, failure):
        return no_charge(call, prices)
    if call.dialect.operation and not (usage and (outcome.state in FINISHED or not call.stream)):
        usage, is_estimated = _estimated(call, outcome), True
    if usage is None:
        return Charge(None, is_billed=True)
    dollars = prices.of(call, outcome.model, usage)
    return Charge(dollars, usage.input_tokens + usage.output_tokens, is_estimated and dollars is not None, True)


def no_charge(call: BaseCall, prices: Prices) -> Charge:
    return Charge(0.0 if prices.knows(call) else None)


def total_of(charges: Iterable[Charge]) -> Charge:
    """If any billed part has no price, neither has the total: the sum of the rest would be too low."""
    parts = list(charges)
    if len(parts) == 1:
        return parts[0]
    billed = [each for each in parts if each.is_billed]
    known = [each.dollars for each in billed or parts if each.dollars is not None]
    is_known = len(known) == len(billed) if billed else bool(known) or not parts
    is_estimated = is_known and any(each.is_estimated for each in billed)
    return Charge(
        sum(known, 0.0) if is_known else None, sum(each.tokens for each in billed), is_estimated, bool(billed)
    )


def _is_billed(call: BaseCall, status: int | None, outcome: Outcome, failure: Failure | None) -> bool:
    if outcome.usage or outcome.chunks:
        return True
    if not call.dialect.uses_a_model or (status or 0) >= 300:
        return False
    return failure is None or (failure.sent and failure.detail is None and failure.category in _MAY_HAVE_RUN)


def _estimated(call: BaseCall, outcome: Outcome) -> Usage:
    """From what was sent and received. Some streams count their input at the start, and that stands."""
    reported, choices = outcome.usage or Usage(), outcome.choices or (outcome,)
    said = [text for each in choices for text in (each.text, each.reasoning, each.refusal)]
    said += [text for each in choices for tool in each.tool_calls for text in (tool.name, tool.arguments)]
    return Usage(
        reported.input_tokens or round(estimate_tokens(call.request.body) * _LIKELY_SHARE),
        max(reported.output_tokens, outcome.chunks, round(estimate_tokens(said) * _LIKELY_SHARE)),
        reported.cache_read_tokens,
        reported.cache_write_tokens,
        raw=reported.raw,
    )
