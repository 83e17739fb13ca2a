"""Errors as providers document them. The messages are made up, around the phrases that matter."""

import json

import pytest

from tryspan.providers.openai.chat import Chat


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


QUOTA = [{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}, {"retryDelay": "36s"}]
CASES = {
    "quota_exhausted": [
        (429, error(type="insufficient_quota")),
        (429, error(code="project_spend_limit_exceeded")),
        (429, error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})),
        (429, error("Limit on tokens per day (TPD)", code="rate_limit_exceeded")),
        (429, error("Rate limit exceeded: free-models-per-day", code=429)),
        (429, [error(code=429, status="RESOURCE_EXHAUSTED", details=QUOTA)]),
        (400, error("Your credit balance is too low", type="invalid_request_error")),
        (400, error(code="blocked_api_access")),
        (403, error(metadata={"limit_source": "key_limit"})),
        (402, None),
    ],
    "rate_limited": [
        (429, error("You exceeded your current quota", code=429, status="RESOURCE_EXHAUSTED")),
        (402, error(code=402, metadata={"limit_source": "openrouter_in_flight_budget"})),
        (200, error(code=429)),
        (200, {"choices": [error(code=429)]}),
        (200, {"type": "error", "error": {"type": "rate_limit_error"}}),
    ],
    "overloaded": [
        (429, error("Resource Unavailable")),
        (429, {"object": "error", "type": "service_tier_capacity_exceeded", "message": {"a": 1}}),
        (498, error(code="capacity_exceeded")),
        (529, None),
    ],
    "auth": [(400, error(status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}])), (401, {"error": "no"})],
    "permission": [(400, error(status="FAILED_PRECONDITION")), (403, "<html>")],
    "invalid_request": [
        (429, error("Request too large for gpt-4o", code="rate_limit_exceeded")),
        (413, error("Request too large for model", code="rate_limit_exceeded")),
        (422, {"message": {"detail": [{"input": "My credit balance is too low"}]}}),
        (422, {"detail": [{"msg": "extra"}]}),
    ],
    "context_length": [
        (400, error("prompt is too long: 9 tokens > 8 maximum")),
        (500, error(code=500, type="exceed_context_size_error")),
        (500, error("Context size has been exceeded.")),
        (400, {"object": "error", "message": "This model's maximum context length is 4096", "code": 400}),
    ],
    "content_filter": [
        (400, error(innererror={"code": "ResponsibleAIPolicyViolation"})),
        (403, error(code=403, metadata={"reasons": ["x"], "flagged_input": "the prompt"})),
        (400, error("Content Exists Risk")),
    ],
    "not_found": [(400, error(code="model_not_found")), (404, None)],
    "server_error": [(500, error(type="invalid_request_error")), (200, error(type="server_error")), (520, None)],
    "timeout": [(408, None), (504, None)],
    "protocol": [(200, []), (200, {"choices": []}), (200, {"choices": [{"message": None}]}), (200, "text")],
    "unknown": [(409, None), (200, {"error": "odd"})],
}


@pytest.mark.parametrize(
    ("category", "status", "body"), [(name, *case) for name, cases in CASES.items() for case in cases]
)
def test_category(category, status, body):
    content = json.dumps(body).encode()
    failure = Chat().read_whole(content)[1] if status == 200 else Chat().read_error(status, {}, content)
    assert failure.category == category


def test_prose_is_no_code_or_param():
    content = json.dumps(error(code="the user wrote this", param="messages[3].content")).encode()
    failure = Chat().read_error(400, {}, content)
    assert (failure.code, failure.param) == (None, "messages[3].content")


def test_plain_text_is_read_and_a_filtered_choice_needs_no_message():
    assert Chat().read_error(400, {}, b"over the maximum context length").category == "context_length"
    assert Chat().read_whole(b'{"choices": [{"finish_reason": "content_filter"}]}')[0].state == "refused"
