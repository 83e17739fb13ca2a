"""From an error reply to a `Failure`, by the tables in `error_tables`."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from ..core.call import MAX_WAIT_SECONDS
from ..core.json_values import as_dict, as_dicts, as_name, as_text, dig
from ..core.values import KEY_FAULTS, TRANSIENT, Category as C, Failure, Json
from .error_tables import CERTAIN, CONFLICT, LIKELY, ON_EVERY_ERROR, RULES, STATUSES, VAGUE, Rule
from .wording import before_echo, code_words, own_words, wait_in

_MAX_MESSAGE_CHARS = 2000
_PROMPT_FIELD = re.compile(r"(messages|input|prompt|contents|instructions|system|tools)\b")


def failure_of(payload: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> Failure:
    """`status` is None for an error inside a 200."""
    outer, headers = as_dict(payload[0] if type(payload) is list and payload else payload), headers or {}
    error = _error_in(outer)
    message = str(_said(error))[:_MAX_MESSAGE_CHARS]
    details, codes = as_dicts(error.get("details")), _codes_in(error)
    quotas = [as_text(each.get("quotaId")) for detail in details for each in as_dicts(detail.get("violations"))]
    per_day = any("PerDay" in quota for quota in quotas)
    delays = (_seconds(as_text(detail.get("retryDelay")).removesuffix("s")) for detail in details)
    wait = next((delay for delay in delays if delay is not None), None)
    stated = status or _status_in(error)

    category = _first(CERTAIN, codes)
    if category is None:
        category = _by_status(codes, stated)
        if shown := _by_structure(category, error, headers, per_day):
            category = shown
        elif rule := _rule_for(category, error, codes):
            category = rule.becomes
            if rule.is_period and (short := _short_wait(headers, wait, message)) is not None:
                category, wait = C.RATE_LIMITED, short
    return Failure(
        category,
        message or (f"HTTP {status}" if status else "the provider reported an error"),
        status=status,
        retry_after=wait,
        # With no status, the server took the request and then broke down over it.
        may_pass=category is C.UNKNOWN and stated in (None, CONFLICT),
        model_only=category is C.PERMISSION or per_day or " per day" in message,
        code=next((code for code in codes if not code.isdigit()), None),
        param=as_name(error.get("param")) or None,
        request_id=as_name(outer.get("request_id")) or None,
        detail=payload,
    )


def with_retry_hints(failure: Failure, headers: Mapping[str, str], now: float) -> Failure:
    """Add what the headers say about trying again. `now` is the wall clock, in seconds."""
    wait, should_retry = _retry_after(headers, now), headers.get("x-should-retry", "").lower()
    if should_retry == "true" and failure.status:
        is_refusal = failure.category in (C.AUTH, C.PERMISSION)  # if it may pass, it is not the key's fault
        failure = failure.replace(may_pass=True, category=C.UNKNOWN if is_refusal else failure.category)
    none_left = any(value == "0" and "ratelimit" in name and "remaining" in name for name, value in headers.items())
    return failure.replace(
        retry_after=failure.retry_after if wait is None else wait, final=should_retry == "false", none_left=none_left
    )


# The shapes of errors


def _error_in(outer: Json) -> Json:
    inner = outer.get("error") or outer
    if inner is outer and (number := as_name(dig(outer, "base_resp.status_code"))) not in ("", "0"):
        return {"code": f"base_resp:{number}", "message": dig(outer, "base_resp.status_msg")}
    return inner if type(inner) is dict else {**outer, "message": inner}


def _said(error: Json) -> Any:
    return error.get("message") or error.get("detail") or error.get("msg") or ""


def _codes_in(error: Json) -> list[str]:
    """The most telling first."""
    found = [
        dig(error, "details.error_code"),
        *(detail.get("reason") for detail in as_dicts(error.get("details"))),
        dig(error, "metadata.limit_source"),
        *map(error.get, ("code", "type", "status")),
        dig(error, "innererror.code"),
    ]
    return [code for code in map(as_name, found) if code]


def _status_in(error: Json) -> int | None:
    numbers = (as_name(error.get(name)) for name in ("code", "status", "status_code", "http_code"))
    return next((int(number) for number in numbers if re.fullmatch("[45][0-9][0-9]", number)), None)


# The category


def _first(table: Mapping[str, C], codes: list[str]) -> C | None:
    return next((table[code] for code in map(str.lower, codes) if code in table), None)


def _by_status(codes: list[str], status: int | None) -> C:
    likely = _first(LIKELY, codes)
    if status is None:
        return likely or _first(VAGUE, codes) or C.UNKNOWN
    # Under a 403, a missing model is one that this key may not use. Under a 5xx, a gateway has no route to it just now.
    if likely and not (likely is C.NOT_FOUND and (status == 403 or status >= 500)):
        return likely
    if status == 403 and (vague := _first(VAGUE, [code for code in codes if code != ON_EVERY_ERROR])) in TRANSIENT:
        return vague
    return STATUSES.get(status, C.SERVER_ERROR if status >= 500 else C.UNKNOWN)


def _by_structure(category: C, error: Json, headers: Mapping[str, str], per_day: bool) -> C | None:
    metadata = as_dict(error.get("metadata"))
    if category is C.RATE_LIMITED and (per_day or headers.get("x-ratelimit-limit-req-minute") == "0"):
        return C.QUOTA_EXHAUSTED
    if category is C.PERMISSION and ("reasons" in metadata or "flagged_input" in metadata):
        return C.CONTENT_FILTER
    if category is C.PERMISSION and metadata.get("limit_source"):
        return C.QUOTA_EXHAUSTED
    return None


def _rule_for(category: C, error: Json, codes: list[str]) -> Rule | None:
    said, upstream = (
        own_words(as_text(each)[:_MAX_MESSAGE_CHARS]) for each in (_said(error), dig(error, "metadata.raw"))
    )
    named = " ; ".join(map(code_words, codes))
    # A key is blamed on less: not on what may be the prompt, nor on what a router was told about a key of its own.
    of_the_key = "" if _PROMPT_FIELD.match(as_text(error.get("param"))) else before_echo(said)
    for rule in RULES:
        words = f"{of_the_key}\n{named}" if rule.becomes in KEY_FAULTS else f"{said} ; {upstream}\n{named}"
        fits = category in rule.so_far and all(re.search(pattern, words) for pattern in rule.says)
        if fits and not (rule.unless and re.search(rule.unless, words)):
            return rule
    return None


# Waits


def _short_wait(headers: Mapping[str, str], in_body: float | None, message: str) -> float | None:
    waits = (_retry_after(headers, time.time()), in_body, wait_in(message.lower()))
    wait = next((each for each in waits if each is not None), None)
    return wait if wait is not None and wait <= MAX_WAIT_SECONDS else None


def _retry_after(headers: Mapping[str, str], now: float) -> float | None:
    wait = _seconds(headers.get("retry-after-ms", ""), 1000)
    if wait is None and (text := headers.get("retry-after")):
        wait = _seconds(text)
        if wait is None:
            with suppress(ValueError, OverflowError):
                date = parsedate_to_datetime(text)
                wait = max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0.0)
    return wait


def _seconds(text: str, per_second: int = 1) -> float | None:
    with suppress(ValueError):
        # Digits that overflow are a very long wait. The word "inf" is junk.
        if (number := float(text)) >= 0 and any(map(str.isdigit, text)):
            return min(number, sys.float_info.max) / per_second
    return None
