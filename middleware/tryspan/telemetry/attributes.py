"""The allowlist of span attributes. docs/telemetry.md lists the same names, and a test compares the two."""

from __future__ import annotations

from typing import Any

from ..core.call import Call
from ..core.dialect import MAX_CHARS
from ..core.journal import Attempt, Journal
from ..core.request import BaseCall

Attributes = dict[str, Any]

USAGE_NAMES = (
    "input_tokens",
    "output_tokens",
    "cache_read.input_tokens",
    "cache_write.input_tokens",
    "reasoning.output_tokens",
)
"""In the order of `Usage.counts`."""
_USAGE = [f"gen_ai.usage.{name}" for name in USAGE_NAMES]
PHOENIX_CACHE_WRITES = "llm.token_count.prompt_details.cache_write"  # the only name by which Phoenix prices them


def span_name(call: BaseCall) -> str:
    if operation := call.dialect.operation:
        return f"{operation} {model[:MAX_CHARS]}" if (model := call.model) else operation
    return call.endpoint


def identity(call: BaseCall) -> Attributes:
    """What was called. Samplers see these, and metrics have them as labels."""
    target = call.target
    found = {"gen_ai.provider.name": target.provider, "server.address": target.host, "server.port": target.port}
    if call.dialect.operation:
        found["gen_ai.operation.name"] = call.dialect.operation
    if model := call.model:
        found["gen_ai.request.model"] = model[:MAX_CHARS]
    return found


def call_start(call: Call) -> Attributes:
    return {**call.journal.attributes, **identity(call)}


def request_facts(journal: Journal) -> tuple[str, Attributes]:
    """The span's name, and what the target that answered was sent, after every middleware. Backends price by these."""
    last = journal.answering or (journal.attempts[-1] if journal.attempts else None)
    call, opening = last.call if last else journal.opening, journal.opening
    is_as_started = call.target is opening.target and call.dialect is opening.dialect and call.model == opening.model
    found = {} if is_as_started else identity(call)
    if call.target.index:
        found["tryspan.fallback"], found["tryspan.request.model"] = call.target.index, (opening.model or "")[:MAX_CHARS]
    if body := call.request.body:
        found.update(call.dialect.parameters_in(body))
        if call.stream:
            found["gen_ai.request.stream"] = True
    return span_name(call), found


def call_end(journal: Journal) -> Attributes:
    record, outcome, answering = journal.record, journal.outcome, journal.answering
    reasons = outcome.finish_reasons
    if journal.failure and answering and answering.call.dialect.guarded and not reasons:
        reasons = ("error",)
    found = {
        "tryspan.state": str(record.state),
        "tryspan.attempts": len(record.attempts),
        "tryspan.request.id": record.request_id,
        "tryspan.error.category": record.category and record.category.value,
        "tryspan.stop_reason": record.stop_reason and record.stop_reason.value,
        "tryspan.queue.wait": journal.queued or None,
        "tryspan.fallback.skipped": record.skipped or None,
        "gen_ai.response.id": outcome.response_id,
        "gen_ai.response.model": outcome.model,
        "gen_ai.response.finish_reasons": reasons or None,
        "gen_ai.response.time_to_first_chunk": first_chunk_seconds(journal),
    }
    if record.usage:
        for position, count in enumerate(record.usage.counts):
            if count or position < 2:  # the totals always, their parts only when there are any
                found[_USAGE[position]] = count
        found[PHOENIX_CACHE_WRITES] = record.usage.cache_write_tokens or None
    if journal.charge.is_billed:
        found["gen_ai.usage.cost"], found["tryspan.cost_estimated"] = record.cost, record.cost_estimated or None
    return {name: value for name, value in found.items() if value is not None}


def first_chunk_seconds(journal: Journal) -> float | None:
    answering = journal.answering
    return None if not answering or answering.first_output is None else answering.first_output - journal.started


def error_type(journal: Journal) -> str | None:
    return journal.exception_type or (journal.failure.category.value if journal.failure else None)


def attempt_facts(attempt: Attempt) -> Attributes:
    """No `gen_ai.*` here: backends would count the tokens twice."""
    call, failure, usage = attempt.call, attempt.failure, attempt.outcome.usage
    found: Attributes = {
        "tryspan.operation.id": attempt.journal.operation_id,
        "tryspan.attempt.number": attempt.number,
        "tryspan.state": str(attempt.outcome.state),
        "server.address": call.target.host,
        "http.response.status_code": attempt.status,
        "http.request.resend_count": attempt.number - 1 or None,
        "tryspan.request.id": attempt.request_id,
        "tryspan.key.id": call.credential.id if call.credential else None,
        "tryspan.retry.wait": attempt.wait,
        "tryspan.queue.wait": (attempt.queued and round(attempt.queued, 9)) or None,
        "tryspan.hedge": call.hedged or None,
    }
    if call.target.index:
        found["tryspan.fallback"], found["tryspan.request.model"] = call.target.index, call.model
        found["tryspan.provider.name"] = call.target.provider
    if call.request.dropped:
        found["tryspan.request.dropped"] = call.request.dropped
    if attempt.charge.is_billed:
        found["tryspan.usage.cost"] = attempt.charge.dollars
    if usage:
        found["tryspan.usage.input_tokens"], found["tryspan.usage.output_tokens"] = (
            usage.input_tokens,
            usage.output_tokens,
        )
    if failure:
        found["tryspan.error.category"] = failure.category.value
        found["tryspan.error.code"], found["tryspan.error.param"] = failure.code, failure.param
    return {name: value for name, value in found.items() if value is not None}
