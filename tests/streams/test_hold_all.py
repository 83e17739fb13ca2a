"""`StreamGuard(hold="all")` keeps a stream back until it is whole."""

import httpx2
import pytest
from support.sdks import MESSAGES, PROMPT, Sdk, done, entered, items

import tryspan
from tryspan import Fallback, Hedge, Retry, StreamGuard
from tryspan.testing import faults, replies

ALL = StreamGuard(hold="all")
SLOW = replies.text("a b c d e f g h").replace(interval=1)


@pytest.mark.parametrize("after", [0, 1, 3])
@pytest.mark.parametrize("fault", [faults.cut_stream, faults.reset_stream, faults.keep_alives, faults.error_in_stream])
async def test_a_break_at_any_point_is_retried_or_falls_back_unseen(sdk, fault, after):
    sdk.provider.script(*[fault("Turn left now", after=after)] * 2, "Go right")
    options = {"retry": Retry(max_attempts=2), "fallbacks": [Fallback(model="other")]}
    assert await sdk.ask(sdk.wrap(stream=StreamGuard(hold="all", idle_timeout=20), **options), True) == "Go right"
    sdk.spans.assert_call(state="completed", attempts=3)
    assert sdk.provider.open_replies == 0


async def test_a_call_that_fails_has_shown_nothing(sdk):
    sdk.provider.always(faults.cut_stream("Turn left"))
    heard = []
    with pytest.raises(sdk.APIError) as caught:
        await sdk.ask(sdk.wrap(stream=ALL), True, heard)
    record = tryspan.record(caught.value)
    assert (heard, record.partial_text, record.stop_reason) == ([], "", "attempts_exhausted")


async def test_an_unsafe_request_is_still_sent_once(chat):
    chat.provider.always(faults.cut_stream("Turn left"))
    record = await chat.record(chat.wrap(stream=ALL), True, tools=[{"type": "mcp"}])
    assert (len(record.attempts), record.stop_reason) == (1, "unsafe_to_repeat")


@pytest.mark.parametrize("first_token_timeout", [None, 6], ids=["half time", "first token"])
async def test_only_the_first_output_is_hurried(sdk, first_token_timeout):
    sdk.provider.script(SLOW.replace(text="a " * 20), faults.keep_alives(), "Next")
    guard = StreamGuard(hold="all", first_token_timeout=first_token_timeout)
    client = sdk.wrap(stream=guard, retry=Retry(deadline=36), fallbacks=[Fallback(model="other")])
    assert await sdk.ask(client, True) == "a " * 20
    assert sdk.provider.clock.elapsed > 18
    assert await sdk.ask(client, True) == "Next"
    assert sdk.gaps[1] == pytest.approx(first_token_timeout or 18)


async def test_a_stream_that_has_begun_is_not_hedged(provider, spans):
    provider.always(SLOW)
    chat = Sdk("chat", False, provider, spans)
    assert len((await chat.record(chat.wrap(stream=ALL, hedge=Hedge(after=4)), True)).attempts) == 1


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_the_sdks_helpers_work(api, sync, provider, spans):
    provider.script(faults.cut_stream("Turn left"), "Go right")
    sdk = Sdk(api, sync, provider, spans)
    client = sdk.wrap(stream=ALL)
    if api == "responses":
        manager, final = client.responses.stream(model="m", input=PROMPT), "get_final_response"
    elif api == "chat":
        manager, final = client.chat.completions.stream(model="m", messages=MESSAGES), "get_final_completion"
    else:
        manager, final = client.messages.stream(model="m", max_tokens=9, messages=MESSAGES), "get_final_message"
    async with entered(manager) as stream:
        assert sdk.text_of(await done(getattr(stream, final)())) == "Go right"


async def test_the_file_can_ask_for_it(provider, tmp_path):
    provider.script(faults.cut_stream("Turn left"), "Go right")
    (path := tmp_path / "a.toml").write_text('[providers.a]\nbase_url = "http://a.test"\n[stream]\nhold = "all"\n')
    client = tryspan.Client.from_config(path, http_client=provider.http_client(httpx2, True), clock=provider.clock)
    assert await items(client.stream_chat(MESSAGES, model="m")) == ["Go ", "right"]
