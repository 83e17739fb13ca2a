"""From an error reply to its category: by code, then by status, then by phrase.

One set of tables serves all providers, since gateways pass on each other's errors.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from math import isfinite
from typing import Any

from ..core.json_values import as_dict, as_dicts, as_name, as_text, dig
from ..core.values import Category as C, Failure, Json

_MAX_MESSAGE_CHARS = 2000
_PHRASE_CHARS = 400  # further on, or in an object, a message may be quoting the prompt


def _by_code(table: dict[C, str]) -> dict[str, C]:
    return {code: category for category, codes in table.items() for code in codes.split()}


# Codes that say more than the status does.
_CODES = _by_code(
    {
        C.AUTH: "invalid_api_key api_key_invalid api_key_expired",
        C.PERMISSION: "organization_on_hold failed_precondition",
        C.QUOTA_EXHAUSTED: """insufficient_quota credit_balance_exhausted organization_usage_limit_exceeded
            billing_hard_limit_reached billing_not_active billing_error blocked_api_access""",
        C.RATE_LIMITED: "rate_limit_exceeded slow_down openrouter_in_flight_budget",
        C.OVERLOADED: "overloaded_error server_is_overloaded capacity_exceeded service_tier_capacity_exceeded",
        C.CONTEXT_LENGTH: "context_length_exceeded exceed_context_size_error",
        C.CONTENT_FILTER: """content_filter content_policy_violation bio_policy responsibleaipolicyviolation
            moderation_blocked image_content_policy_violation""",
        C.NOT_FOUND: "model_not_found invalid_model deploymentnotfound",
        C.INVALID_REQUEST: "tool_use_failed",
    }
)
# Codes that only stand in for a status, in an error that came inside a 200.
_VAGUE_CODES = _by_code(
    {
        C.AUTH: "authentication_error unauthenticated",
        C.PERMISSION: "permission_error permission_denied",
        C.RATE_LIMITED: "rate_limit_error too_many_requests resource_exhausted throttlingexception",
        C.OVERLOADED: """overloaded unavailable unavailable_error service_unavailable service_unavailable_error
            serviceunavailableexception""",
        C.TIMEOUT: "timeout timeout_error deadline_exceeded vector_store_timeout modeltimeoutexception",
        C.SERVER_ERROR: """server_error api_error internal internal_error internal_server_error internalservererror
            internalserverexception modelstreamerrorexception""",
        C.NOT_FOUND: "not_found not_found_error",
        C.INVALID_REQUEST: """invalid_request_error invalid_argument invalid_prompt request_too_large badrequesterror
            validationexception""",
    }
)
_STATUSES = {
    **dict.fromkeys((400, 413, 422), C.INVALID_REQUEST),
    401: C.AUTH,
    402: C.QUOTA_EXHAUSTED,
    403: C.PERMISSION,
    404: C.NOT_FOUND,
    **dict.fromkeys((408, 504), C.TIMEOUT),
    429: C.RATE_LIMITED,
    **dict.fromkeys((498, 503, 529), C.OVERLOADED),
}
_TOO_LONG = (
    "prompt is too long|prompt too long|input is too long|exceed context limit|exceeds the maximum number of tokens"
    "|maximum context length|maximum model length|reduce the length|context size has been exceeded"
    "|exceeds the context window"
)
_PER_DAY = "per[ -]day"
# Where only the message tells: the category so far, what the message says, and the category that this makes it.
_PHRASES = (
    (C.RATE_LIMITED, "request too large", C.INVALID_REQUEST),
    (C.RATE_LIMITED, "resource unavailable|high demand", C.OVERLOADED),
    (C.RATE_LIMITED, f"credits are depleted|{_PER_DAY}", C.QUOTA_EXHAUSTED),
    (
        C.INVALID_REQUEST,
        "credit balance is too low|^(your|the) credit balance|reached your specified",
        C.QUOTA_EXHAUSTED,
    ),
    (C.INVALID_REQUEST, "valid api key|api key not valid|api key expired", C.AUTH),
    (C.INVALID_REQUEST, "content filtering policy|content exists risk", C.CONTENT_FILTER),
    (C.INVALID_REQUEST, _TOO_LONG, C.CONTEXT_LENGTH),
    (C.SERVER_ERROR, _TOO_LONG, C.CONTEXT_LENGTH),
    (C.UNKNOWN, _TOO_LONG, C.CONTEXT_LENGTH),
)


def failure_of(payload: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> Failure:
    """`status` is None for an error inside a 200."""
    outer = as_dict(payload[0] if type(payload) is list and payload else payload)
    inner = outer.get("error") or outer
    error = inner if type(inner) is dict else {"message": inner}
    said = error.get("message") or error.get("detail") or ""
    message = str(said)[:_MAX_MESSAGE_CHARS]
    details = as_dicts(error.get("details"))
    found = [
        dig(error, "details.error_code"),
        *(detail.get("reason") for detail in details),
        dig(error, "metadata.limit_source"),
        *map(error.get, ("code", "type", "status")),
        dig(error, "innererror.code"),
    ]
    codes = [code for code in map(as_name, found) if code]
    category = _category(codes, status or _status_in(error))
    quotas = [as_text(each.get("quotaId")) for detail in details for each in as_dicts(detail.get("violations"))]
    per_day = any("PerDay" in quota for quota in quotas)
    category = _by_structure(category, error, headers or {}, per_day) or _by_phrase(
        category, as_text(said)[:_PHRASE_CHARS]
    )
    delays = (_seconds(as_text(detail.get("retryDelay")).removesuffix("s")) for detail in details)
    return Failure(
        category,
        message or (f"HTTP {status}" if status else "the provider reported an error"),
        status=status,
        retry_after=next((delay for delay in delays if delay is not None), None),
        model_only=category is C.PERMISSION or per_day or " per day" in message,
        code=next((code for code in codes if not code.isdigit()), None),
        param=as_name(error.get("param")) or None,
        request_id=as_name(outer.get("request_id")) or None,
        detail=payload,
    )


def with_retry_hints(failure: Failure, headers: Mapping[str, str], now: float) -> Failure:
    """Add what the headers say about trying again. `now` is the wall clock, in seconds."""
    wait = _seconds(headers.get("retry-after-ms", ""), 1000)
    if wait is None and (text := headers.get("retry-after")):
        wait = _seconds(text)
        if wait is None:
            with suppress(ValueError, OverflowError):
                date = parsedate_to_datetime(text)
                wait = max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0.0)
    final = headers.get("x-should-retry", "").lower() == "false"
    none_left = any(value == "0" and "ratelimit" in name and "remaining" in name for name, value in headers.items())
    return failure.replace(retry_after=failure.retry_after if wait is None else wait, final=final, none_left=none_left)


def _seconds(text: str, per_second: int = 1) -> float | None:
    with suppress(ValueError):
        if isfinite(number := float(text)) and number >= 0:
            return number / per_second
    return None


def _status_in(error: Json) -> int | None:
    numbers = (as_name(error.get(name)) for name in ("code", "status", "status_code"))
    return next((int(number) for number in numbers if re.fullmatch("[45][0-9][0-9]", number)), None)


def _category(codes: list[str], status: int | None) -> C:
    codes = [code.lower() for code in codes]
    for code in codes:
        if code in _CODES:
            return _CODES[code]
        if "spend_limit" in code:
            return C.QUOTA_EXHAUSTED
    if status:
        return _STATUSES.get(status, C.SERVER_ERROR if status >= 500 else C.UNKNOWN)
    return next((_VAGUE_CODES[code] for code in codes if code in _VAGUE_CODES), C.UNKNOWN)


def _by_structure(category: C, error: Json, headers: Mapping[str, str], per_day: bool) -> C | None:
    metadata = as_dict(error.get("metadata"))
    if category is C.RATE_LIMITED and (per_day or headers.get("x-ratelimit-limit-req-minute") == "0"):
        return C.QUOTA_EXHAUSTED
    if category is C.PERMISSION and ("reasons" in metadata or "flagged_input" in metadata):
        return C.CONTENT_FILTER
    if category is C.PERMISSION and metadata.get("limit_source"):
        return C.QUOTA_EXHAUSTED
    return None


def _by_phrase(category: C, message: str) -> C:
    matches = (new for old, phrase, new in _PHRASES if old is category and re.search(phrase, message, re.IGNORECASE))
    return next(matches, category)
