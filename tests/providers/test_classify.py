"""Errors as providers document them. The messages are made up, around the phrases that matter."""

import json
from urllib.parse import quote

import pytest
from support.sdks import KEYS

from tryspan.core.credentials import Credential
from tryspan.providers.openai.chat import Chat
from tryspan.testing import replies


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
        (400, error("Access denied.", code="Arrearage")),
        (400, error("Budget has been exceeded! Current cost: 11, Max budget: 10", code="400")),
        (400, error(type="budget_exceeded")),
        (400, error("You're out of extra usage.")),
        (400, error('Upstream said {"error": {"message": "Your credit balance is too low"}}')),
        (401, error("Insufficient balance.", type="CreditsError")),
        (403, error("your subscription payment is past due", type="api_error")),
        (403, {"code": "team-blocked:spending-limit", "error": "Stopped."}),
        (403, error("Key limit exceeded (total limit)")),
        (429, error("余额不足", code="1113")),
        (429, error("Usage limit reached for 5 hour.")),
        (429, error("Your billing account has exceeded its monthly spending cap", status="RESOURCE_EXHAUSTED")),
        (429, error("Limit on tokens per day (TPD). Please try again in 14m3.5s.")),
        (429, error("Free allocated quota exceeded.", code="insufficient_quota")),
        (500, error("insufficient balance (1008)", type="api_error")),
        (200, {"choices": None, "base_resp": {"status_code": 1008, "status_msg": "?"}}),
    ],
    "rate_limited": [
        (429, error("You exceeded your current quota", code=429, status="RESOURCE_EXHAUSTED")),
        (402, error(code=402, metadata={"limit_source": "openrouter_in_flight_budget"})),
        (429, error("Check your plan and billing. See https://x.example/e#token-limit", code="insufficient_quota")),
        (429, error("Limit on tokens per day (TPD). Please try again in 1m2.5s.", code="rate_limit_exceeded")),
        (429, error("Slow down. Add a payment method at https://x.example/billing, or add 10 credits.")),
        (429, error("Tokens per minute limit exceeded", code="token_quota_exceeded")),
        (429, error("Provider returned error", metadata={"raw": "insufficient balance"})),
        (403, error(type="rate_limit_error")),
        (200, {"base_resp": {"status_code": 1002}}),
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
    "auth": [
        (400, {"code": "Client specified an invalid argument", "error": "Incorrect API key provided: a***z."}),
        (400, error("The API key <key_0123> has been revoked")),
        (400, error("API%20key%20not%20valid")),
        (400, error(status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}])),
        (401, {"error": "no"}),
    ],
    "permission": [
        (400, error(status="FAILED_PRECONDITION")),
        (403, "<html>"),
        (403, error(code="model_not_found")),
        (403, error("No.", type="api_error")),
    ],
    "invalid_request": [
        (429, error("Request too large for gpt-4o", code="rate_limit_exceeded")),
        (413, error("Request too large for model", code="rate_limit_exceeded")),
        (422, {"message": {"detail": [{"input": "My credit balance is too low"}]}}),
        (422, {"detail": [{"msg": "extra"}]}),
        (400, error("Invalid value: 'I can't pay, insufficient funds'. Supported values are 'a' and 'b'.")),
        (400, error('Could not parse "the prompt is too long, and my API key is invalid')),
        (400, error("Bad content: why is my credit balance too low?")),
        (400, error("Cannot read insufficient funds", param="messages[0].content")),
        (400, error("""[{'msg': 'no', 'input': '{"message": "insufficient balance"}'}]""")),
        (400, error("The MCP server answered: invalid API key")),
        (400, error("Unrecognized request argument supplied: api_key")),
        (400, error("The thinking budget exceeded what this model allows")),
        (400, error("max_tokens is too large: 9000. It exceeds the token limit of 4096")),
        (400, error("Invalid 'tools[0].name': string too long. Expected a maximum length of 64")),
        (200, error(code="session_budget_exceeded")),
    ],
    "context_length": [
        (400, error("prompt is too long: 9 tokens > 8 maximum")),
        (500, error(code=500, type="exceed_context_size_error")),
        (500, error("Context size has been exceeded.")),
        *(
            (400, error(message))
            for message in (
                "Range of input length should be [1, 8000]",
                "Prompt has 9000 tokens, but the configured context size is 8000 tokens",
                "number of input tokens (9000) has exceeded max_prompt_tokens (8000) limit.",
                "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8000",
                "input length and `max_tokens` exceed context limit",
                "Input is too long for requested model.",
                "Please reduce the length of the messages or completion.",
                "tokens in request more than max tokens allowed",
                "Prompt exceeds max length",
                "Router: {'error': {'message': 'The input token count (9) exceeds the maximum'}}",
            )
        ),
        (400, error("Provider returned error", metadata={"raw": '{"error": {"message": "prompt is too long"}}'})),
        (400, {"object": "error", "message": "This model's maximum context length is 4096", "code": 400}),
    ],
    "content_filter": [
        (400, error(innererror={"code": "ResponsibleAIPolicyViolation"})),
        (403, error(code=403, metadata={"reasons": ["x"], "flagged_input": "the prompt"})),
        (400, error("Content Exists Risk")),
        (403, {"code": "The caller has no permission", "error": "Content violates usage guidelines. Team: 1"}),
    ],
    "not_found": [(400, error(code="model_not_found")), (404, None), (401, error(type="ModelError"))],
    "server_error": [
        (500, error(type="invalid_request_error")),
        (200, error(type="server_error")),
        (520, None),
        (403, error(code="server_error")),
        (500, error("context deadline exceeded")),
        (502, error(code="model_not_found")),
    ],
    "timeout": [(408, None), (499, None), (504, None)],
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


def test_a_base_resp_of_zero_is_no_error():
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    content = json.dumps({"choices": [choice], "base_resp": {"status_code": 0, "status_msg": ""}}).encode()
    assert Chat().read_whole(content)[1] is None


@pytest.mark.parametrize(("wait", "category"), [("2", "rate_limited"), ("4000", "quota_exhausted")])
async def test_a_limit_for_a_day_is_waited_out_if_the_wait_is_short(chat, wait, category):
    limited = replies.http(429, json=error("Limit on requests per day"), headers={"retry-after": wait})
    chat.provider.script(limited, "Hello")
    record = await chat.record(chat.wrap())
    assert (record.attempts[0].category, chat.gaps) == (category, [pytest.approx(2, abs=0.5)] if wait == "2" else [])


@pytest.mark.parametrize(
    ("status", "body", "keys"),
    [
        (500, error("insufficient balance (1008)"), [0, 1, 1]),
        (400, error("Incorrect API key provided"), [0, 1, 1]),
        (403, error(code="server_error"), [0, 0, 0]),
    ],
)
async def test_only_its_own_fault_benches_a_key(sdk, status, body, keys):
    sdk.provider.script(replies.http(status, json=body), "one", "two")
    client = sdk.wrap(keys=KEYS[:2])
    assert [await sdk.ask(client), await sdk.ask(client), sdk.keys_used] == ["one", "two", keys]


@pytest.mark.parametrize("key", ["sk-a+b/c=0123456789", "a+b/c=d"])
def test_a_key_is_scrubbed_however_it_is_percent_encoded(key):
    once, credential = quote(key, safe=""), Credential(key)
    for echo in (once, once.lower(), quote(once), quote(key), "".join(f"%{byte:02X}" for byte in key.encode())):
        assert credential.scrub_text(f"Bearer%20{echo}&x") == f"Bearer%20<{credential.id}>&x"
