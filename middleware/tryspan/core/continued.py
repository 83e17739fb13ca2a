"""One record for an answer that an SDK put together from several calls, each going on where the last stopped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .journal import Journal
from .spend.charges import total_of
from .values import CallRecord, State, total_usage


def joined_record(journals: Sequence[Journal]) -> CallRecord:
    """The last call says how the answer ended."""
    records = [journal.record for journal in journals]
    last = records[-1]
    text = "".join(each.text or each.partial_text for each in records)
    usages = [each.usage for each in records if each.usage]
    attempts = [attempt for each in records for attempt in each.attempts]
    calls = tuple([call for journal in journals for call in journal.outcome.tool_calls])
    charge = total_of(journal.charge for journal in journals)
    return replace(
        last,
        cost=charge.dollars,
        cost_estimated=charge.is_estimated,
        text=None if last.text is None else text,
        partial_text=text if last.text is None else "",
        tool_calls=calls if last.state is State.COMPLETED else (),
        usage=total_usage(usages) if usages else None,
        attempts=tuple([replace(attempt, number=number) for number, attempt in enumerate(attempts, 1)]),
    )
