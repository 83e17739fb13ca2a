"""All that the SDK retries is retried, unless it could double an effect."""

import io

import openai
import pytest
from support.sdks import KEYS, done, sse

import tryspan
from tryspan.testing import faults, replies

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")
ERROR = {"error": {"message": "Not now"}}
BATCH = {"completion_window": "24h", "endpoint": "/v1/responses", "input_file_id": "f"}
ONCE = {"extra_headers": {"Idempotency-Key": "k1"}}
HARMLESS = {
    "transcription": lambda client: client.audio.transcriptions.create(model="m", file=io.BytesIO(b"sound")),
    "translation": lambda client: client.audio.translations.create(model="m", file=b"sound"),
    "image edit": lambda client: client.images.edit(image=io.BytesIO(b"picture"), prompt="?"),
    "client secret": lambda client: client.realtime.client_secrets.create(),
    "delete": lambda client: client.files.delete("file-1"),
    "cancel": lambda client: client.batches.cancel("batch_1"),
    "idempotency key": lambda client: client.batches.create(**BATCH, **ONCE),
}


@pytest.mark.parametrize(("status", "asks"), [(409, ""), (499, ""), *((each, "true") for each in (400, 401, 403, 424))])
async def test_a_status_that_may_pass_is_retried_with_the_same_key(sdk, status, asks):
    sdk.provider.script(replies.http(status, json=ERROR, headers={"x-should-retry": asks}), "Hello")
    assert (await sdk.ask(sdk.wrap(keys=KEYS)), sdk.keys_used) == ("Hello", [0, 0])


async def test_a_conflict_that_stays_is_no_outage(chat):
    chat.provider.script("Hello")
    chat.provider.always(replies.http(409, json=ERROR))
    client = chat.wrap(breaker=tryspan.Breaker(failures=1))
    await chat.ask(client)
    assert (await chat.record(client)).stop_reason == "attempts_exhausted"
    assert len(chat.provider.requests) == 4 and chat.provider.clock.elapsed < 2


@pytest.mark.parametrize("stream", [False, True])
async def test_an_unnamed_error_before_any_output_is_retried(sdk, stream):
    sdk.provider.script(replies.http(content=sse(ERROR)) if stream else replies.http(json=ERROR), "Hello")
    assert await sdk.ask(sdk.wrap(), stream) == "Hello"


@pytest.mark.parametrize("name", HARMLESS)
async def test_a_request_that_cannot_double_an_effect_is_retried(chat, name):
    chat.provider.script(faults.overloaded(), replies.http(json={"text": "", "data": []}))
    await done(HARMLESS[name](chat.wrap()))
    first, second = chat.provider.requests
    assert first.content == second.content


@pytest.mark.parametrize(("status", "asks"), [(409, ""), (499, ""), (500, "true")])
@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": ""}])
async def test_a_create_is_not_repeated_whatever_the_reply_asks(chat, status, asks, headers):
    chat.provider.always(replies.http(status, json=ERROR, headers={"x-should-retry": asks}))
    with pytest.raises(openai.APIStatusError):
        await done(chat.wrap().batches.create(**BATCH, extra_headers=headers))
    (request,) = chat.provider.requests
    assert not request.headers.get("idempotency-key")


async def test_an_idempotency_key_holds_for_one_account_only(chat):
    chat.provider.script(faults.server_error(), faults.auth())
    with pytest.raises(openai.APIError):
        await done(chat.wrap(keys=KEYS).batches.create(**BATCH, **ONCE))
    assert chat.keys_used == [0, 0]


async def test_an_idempotency_key_that_changes_protects_nothing(chat):
    async def fresh(call, next):
        return await next(call.with_headers({"Idempotency-Key": str(len(call.attempts))}))

    chat.provider.always(faults.server_error())
    with pytest.raises(openai.APIError):
        await done(chat.wrap(attempt_middleware=[fresh]).batches.create(**BATCH))
    assert len(chat.provider.requests) == 1
