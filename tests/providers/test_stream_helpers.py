"""The SDKs' stream helpers never give a part of an answer as the final one."""

import pytest
from support.sdks import MESSAGES, Sdk, done, entered, items, step

import tryspan
from tryspan.testing import faults

HELPERS = {
    "chat": ("get_final_completion", lambda client: client.chat.completions.stream(model="m", messages=MESSAGES)),
    "anthropic": ("get_final_text", lambda client: client.messages.stream(model="m", messages=MESSAGES, max_tokens=9)),
    "anthropic beta": (
        "get_final_message",
        lambda client: client.beta.messages.stream(model="m", messages=MESSAGES, max_tokens=9),
    ),
}


@pytest.fixture(params=HELPERS)
def helper(request, sync, provider, spans):
    final, start = HELPERS[request.param]
    return Sdk(request.param.split()[0], sync, provider, spans), start, lambda stream: done(getattr(stream, final)())


async def test_a_failure_that_was_caught_is_raised_again(helper):
    sdk, start, final = helper
    sdk.provider.script(faults.cut_stream("Refund of 100 approved", after=2))
    async with entered(start(sdk.wrap())) as stream:
        with pytest.raises(sdk.ConnectionError):
            await items(stream)
        with pytest.raises(sdk.ConnectionError) as again:
            await final(stream)
    assert (again.value.category, again.value.partial_text) == ("stream_interrupted", "Refund of ")


async def test_a_stream_that_was_closed_early_has_no_final_answer(helper):
    sdk, start, final = helper
    sdk.provider.script("one two three four five")
    async with entered(start(sdk.wrap())) as stream:
        for _ in range(3):
            await step(stream)
    with pytest.raises(tryspan.StreamError, match="cancelled"):
        await final(stream)


async def test_a_whole_answer_and_a_bare_client_are_left_alone(helper):
    sdk, start, final = helper
    sdk.provider.script("Hello", faults.cut_stream("Hello there", after=1))
    for client in (sdk.wrap(), sdk.bare()):
        async with entered(start(client)) as stream:
            await items(stream)
        assert "Hello" in str(await final(stream))
