"""What errors mean, as data. One set of tables serves all vendors, since gateways pass on each other's errors.

An error is read in this order: `CERTAIN` codes, which settle it; then `LIKELY` codes, else the status, else `VAGUE`
codes; and last the first of `RULES` that fits. Codes are in lower case.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ..core.values import Category as C


def _by_code(table: dict[C, str]) -> dict[str, C]:
    return {code: category for category, codes in table.items() for code in codes.split()}


CERTAIN = _by_code(
    {
        C.AUTH: "invalid_api_key api_key_invalid api_key_expired",
        C.PERMISSION: "organization_on_hold",
        C.RATE_LIMITED: "openrouter_in_flight_budget",
        C.CONTEXT_LENGTH: "context_length_exceeded context_exceeded exceed_context_size_error",
        C.CONTENT_FILTER: """content_filter content_policy_violation bio_policy cyber_policy moderation_blocked
            responsibleaipolicyviolation image_content_policy_violation misalignment_policy_violation
            data_inspection_failed datainspectionfailed""",
        C.NOT_FOUND: "modelerror",
        # These budgets are a session's or a customer's, and the key is good for others.
        C.INVALID_REQUEST: "tool_use_failed session_budget_exceeded linked_organization_spend_limit_reached",
    }
)
# Bare numbers are Z.AI's. MiniMax's come in `base_resp`, and mean other things.
LIKELY = _by_code(
    {
        C.AUTH: "base_resp:1004 base_resp:2049",
        C.PERMISSION: "failed_precondition 1311",
        C.QUOTA_EXHAUSTED: """insufficient_quota billing_hard_limit_reached billing_not_active billing_error
            blocked_api_access exceeded_current_quota_error creditserror allocationquota.freetieronly
            1113 1304 1308 1309 1310 base_resp:1008 base_resp:2056""",
        C.RATE_LIMITED: """rate_limit_exceeded slow_down
            base_resp:1002 base_resp:1039 base_resp:1041 base_resp:2045""",
        C.OVERLOADED: """overloaded_error server_is_overloaded server_overloaded engine_overloaded_error
            capacity_exceeded service_tier_capacity_exceeded flex_unavailable""",
        C.TIMEOUT: "base_resp:1001",
        C.SERVER_ERROR: "base_resp:1000 base_resp:1013 base_resp:1024 base_resp:1033",
        C.CONTEXT_LENGTH: "1261",
        C.CONTENT_FILTER: "1301 base_resp:1026 base_resp:1027",
        C.NOT_FOUND: "model_not_found invalid_model deploymentnotfound",
        C.INVALID_REQUEST: "base_resp:1042 base_resp:2013",
    }
)
# These stand in for a status, in an error that came inside a 200. A transient one also beats a 403.
VAGUE = _by_code(
    {
        C.AUTH: "authentication_error unauthenticated",
        C.PERMISSION: "permission_error permission_denied",
        C.RATE_LIMITED: """rate_limit_error rate_limited too_many_requests resource_exhausted throttling
            throttlingexception throttling.ratequota throttling.allocationquota limit_requests""",
        C.OVERLOADED: """overloaded unavailable unavailable_error service_unavailable service_unavailable_error
            serviceunavailableexception""",
        C.TIMEOUT: """timeout timeout_error request_timeout gateway_timeout deadline_exceeded vector_store_timeout
            modeltimeoutexception""",
        C.SERVER_ERROR: """server_error api_error internal internal_error internal_server_error internalservererror
            internalserverexception modelstreamerrorexception upstream_error bad_gateway connection_failed
            sandbox_error""",
        C.NOT_FOUND: "not_found not_found_error resource_not_found",
        C.INVALID_REQUEST: """invalid_request_error invalid_request invalid_argument invalid_prompt request_too_large
            invalid_parameter_error invalid_value bad_request badrequesterror validationexception
            data_residency_mismatch max_output_tokens audio_input_unavailable executor_version_incompatible
            active_turn_not_steerable memory_precondition_failed_error memory_path_conflict_error
            invalid_image invalid_image_format invalid_base64_image invalid_image_url invalid_image_mode
            image_too_large image_too_small image_parse_error image_file_too_large image_file_not_found
            unsupported_image_media_type empty_image_file failed_to_download_image""",
    }
)
ON_EVERY_ERROR = "api_error"
"""Some servers give this type to a real 403 too."""

STATUSES = {
    **dict.fromkeys((400, 413, 422), C.INVALID_REQUEST),
    401: C.AUTH,
    402: C.QUOTA_EXHAUSTED,
    403: C.PERMISSION,
    404: C.NOT_FOUND,
    **dict.fromkeys((408, 499, 504), C.TIMEOUT),
    429: C.RATE_LIMITED,
    **dict.fromkeys((498, 503, 529), C.OVERLOADED),
}
CONFLICT = 409
"""The SDKs retry it. It is about one request, so it has no category that would count towards an outage."""


class Rule(NamedTuple):
    """An error that is `so_far` one of these, and in whose words every pattern of `says` is found, `becomes` that.

    Its words are its message, less what that quotes, and on a second line its codes. They are in lower case, with
    spaces for underscores.
    """

    so_far: Collection[C]
    says: tuple[str, ...]
    becomes: C
    unless: str = ""
    is_period: bool = False
    """A limit for a day or the like. If the wait is short, its window slides, and it is only a throttle."""


_MONEY = r"(balance|credits?|funds)"
_USED_UP = r"(exhausted|depleted|used up|exceeded|reached|run out)"
_CAP = r"((spend(ing)?|billing|credit|key|cost|budget) (hard )?(limit|cap)s?|budget)"
_BILLING = "|".join(
    (
        rf"\b(insufficient|not enough|out of|no( more| remaining)?|negative) (\w+ )?{_MONEY}\b",
        rf"\b{_MONEY} (\w+ ){{0,3}}(too low|insufficient|not enough|exhausted|depleted|used up|run out)",
        rf"\b{_CAP} (\w+ ){{0,3}}{_USED_UP}|\b(exceeded|reached|hit) (\w+ ){{0,4}}{_CAP}\b",
        r"^(your|the) credit balance|reached your specified|used all (\w+ )?credits|out of extra usage",
        r"insufficient (user )?quota|\barrear|\boverdue|past due|unpaid (bill|invoice)|payment required",
        r"account is in good standing|\n.*\bspend(ing)? limit|余额不足|额度不足|欠费",
    )
)
_NOT_MONEY = r"\b(thinking|reasoning|tokens?|retry|time|task|context) budget|budget tokens|per (minute|second)"
_PERIOD = "|".join(
    (
        r"per[ -](day|week|month)|\b(daily|weekly|monthly) (\w+ ){0,2}(limit|quota|allowance)",
        rf"\b(usage( limits?)?|free (tier|quota|allowance)) (\w+ ){{0,3}}{_USED_UP}",
        r"\b(hit|reached|exceeded) (\w+ ){0,3}usage limit",
    )
)
_KEY = r"(api[ -]?key|access key|auth(entication|orization)? token)"
_DEAD = r"(invalid|incorrect|wrong|expired|revoked|disabled|deleted|unknown|unrecogni[sz]ed|not valid|not found)"
_DEAD_KEY = rf"\b({_DEAD}|valid) (x-)?{_KEY}|{_KEY}:? (\S+ ){{0,4}}{_DEAD}"
_OF_A_TOOL = r"\bmcp\b|\btools?\b|download|webhook"  # a server that the request names has keys and bills of its own
_CONTEXT = r"context[ -]?(length|window|size|limit)|\bn ctx|max (model|seq) len|上下文"
_INPUT = (
    r"\b(prompt|input|model|sequence)s? (length|tokens?)|\btoken (limit|count)|number of tokens|too many tokens"
    r"|tokens in (the )?(request|prompt)|\b(prompt|input|conversation) (is |was )?(too (long|large)|exceeds)"
    r"|reduce the length"
)
_TOO_MUCH = (
    r"exceed|too (long|large|many|big)|(longer|larger|greater|more) than|\bmax(imum)?\b|overflow|\b(over|above) the"
    r"|reduce|range of|must (be|have) (<|less|at most)|not fit|\d tokens, but|limit (reached|is)|超"
)
_NOT_A_SIZE = r"per (minute|second|day)|rate limit|please wait|\bmemory\b"
_OUTPUT_ALONE = r"\A(?!.*\b(prompt|input)).*\b(max tokens(?! allowed)|(output|completion|new) tokens?)"
_FILTERED = (
    r"content (filtering|management|moderation) policy|content exists risk|inappropriate content"
    r"|\b(content|prompt|input) (\w+ ){0,2}(violates|flagged)"
)
_UNSAID = (C.INVALID_REQUEST, C.UNKNOWN)
_ANY = frozenset(C)

RULES = (
    # DashScope words its limit for a minute as OpenAI words a spent account.
    Rule(_ANY, (r"#token-limit|allocated quota exceeded",), C.RATE_LIMITED, unless=r"\bfree\b"),
    Rule([C.RATE_LIMITED], ("request too large",), C.INVALID_REQUEST),
    Rule(_ANY, (_BILLING,), C.QUOTA_EXHAUSTED, unless=f"{_NOT_MONEY}|{_OF_A_TOOL}"),
    Rule([C.RATE_LIMITED], ("resource unavailable|high demand",), C.OVERLOADED),
    Rule(
        [C.RATE_LIMITED, C.PERMISSION, *_UNSAID],
        (_PERIOD,),
        C.QUOTA_EXHAUSTED,
        unless=f"per[ -](min|second)|{_OF_A_TOOL}",
        is_period=True,
    ),
    Rule(_UNSAID, (_DEAD_KEY,), C.AUTH, unless=rf"{_OF_A_TOOL}|\b(argument|parameter|field):? {_KEY}"),
    Rule(_UNSAID, (r"\b(account|organization) (has been|is) (disabled|suspended|deactivated)",), C.PERMISSION),
    Rule([C.PERMISSION, *_UNSAID], (_FILTERED,), C.CONTENT_FILTER),
    Rule([C.SERVER_ERROR, *_UNSAID], (_CONTEXT, _TOO_MUCH), C.CONTEXT_LENGTH, unless=_NOT_A_SIZE),
    Rule([C.SERVER_ERROR, *_UNSAID], (_INPUT, _TOO_MUCH), C.CONTEXT_LENGTH, unless=f"{_NOT_A_SIZE}|{_OUTPUT_ALONE}"),
)
