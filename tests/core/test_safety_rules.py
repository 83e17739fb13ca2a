"""What is never sent twice, or elsewhere."""

import pytest
from support.sdks import Sdk

import tryspan
from tryspan import Fallback, Hedge, Retry
from tryspan.testing import faults, replies

FILE = {"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}
GEMINI_FILE = {"parts": [{"fileData": {"fileUri": "files/1"}}]}


async def test_a_chat_request_with_an_mcp_tool_is_sent_once(chat):
    chat.provider.always(faults.server_error())
    record = await chat.record(chat.wrap(fallbacks=[Fallback(model="other")]), tools=[{"type": "mcp"}])
    assert (len(chat.provider.requests), record.stop_reason) == (1, "unsafe_to_repeat")


@pytest.mark.parametrize(
    ("api", "fields", "models"),
    [
        ("chat", {}, ["m", "other"]),
        ("chat", {"extra_body": {"messages": [FILE]}}, ["m"]),
        ("gemini", {}, ["m", "other"]),
        ("gemini", {"config": {"cached_content": "cachedContents/1"}}, ["m"]),
        ("gemini", {"config": {"http_options": {"extra_body": {"contents": [GEMINI_FILE]}}}}, ["m"]),
    ],
)
async def test_a_request_that_names_what_the_provider_holds_stays(api, fields, models, sync, provider, spans):
    provider.always(faults.server_error())
    sdk = Sdk(api, sync, provider, spans)
    await sdk.record(sdk.wrap(retry=Retry(max_attempts=1), fallbacks=[Fallback(model="other")]), **fields)
    assert [each.model for each in provider.requests] == models


async def test_a_call_is_hedged_once_only(provider, spans):
    sdk = Sdk("chat", False, provider, spans)
    client = sdk.wrap(hedge=Hedge(after=1, share=1))
    provider.script(*["Quick"] * 5, *[faults.server_error().replace(latency=5)] * 2)
    provider.always(replies.text("Slow").replace(latency=5))
    for _ in range(5):  # saves up hedges
        await sdk.ask(client)
    assert len(tryspan.record(await sdk.create(client)).attempts) == 3
