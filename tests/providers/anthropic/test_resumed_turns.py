"""An Anthropic answer that comes in several pieces."""

import anthropic
import pytest
from support.sdks import MESSAGES, Sdk, done, items, sse

import tryspan
from tryspan.providers.sdk_loop import Overrides
from tryspan.testing import faults, replies

pytestmark = pytest.mark.skipif(not hasattr(anthropic, "BetaAutoResumeMiddleware"), reason="this release resumes none")

ASK = {"model": "m", "max_tokens": 8000, "messages": MESSAGES}
TOOL = {"type": "tool_use", "id": "t", "name": "read", "input": {}}
PAUSED = {
    "stop_reason": "server_timeout",
    "stop_details": {"type": "server_timeout", "resumption": {"type": "available", "token": "T"}},
}


@pytest.fixture
def claude(sync, provider, spans):
    return Sdk("anthropic", sync, provider, spans)


def piece(stream, ending, *blocks):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "a", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    if not stream:
        return replies.http(json={**message, "content": list(blocks), **ending})
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return replies.http(content=[f"event: {each['type']}\n".encode() + sse(each)[0] for each in events])


def resuming(claude):
    return claude.wrap(claude.bare(middleware=[anthropic.BetaAutoResumeMiddleware(max_resumes=1)])).beta.messages


@pytest.mark.parametrize("stream", [False, True])
async def test_the_tool_of_a_resumed_piece_may_be_in_an_earlier_one(claude, stream):
    claude.provider.script(piece(stream, PAUSED, TOOL), piece(stream, {"stop_reason": "tool_use"}))
    with tryspan.operation() as operation:
        reply = await done(resuming(claude).create(**ASK, stream=stream))
        ending = (await items(reply))[-2].delta if stream else reply
    assert ending.stop_reason == "tool_use"
    assert [call.state for call in operation.calls] == ["truncated", "completed"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_first_piece_must_have_the_tool_that_it_promises(claude, stream):
    claude.provider.always(piece(stream, {"stop_reason": "tool_use"}))
    with pytest.raises(tryspan.Error, match="tool_use"):
        await done(resuming(claude).create(**ASK, stream=stream))


@pytest.mark.parametrize("when", ["refuses", "wait"], ids=["during the request", "during the wait"])
async def test_a_resume_is_not_retried_once_its_stream_is_closed(claude, monkeypatch, when):
    claude.provider.script(piece(True, PAUSED, TOOL))
    claude.provider.always(faults.overloaded())

    def close():
        if claude.sync:
            stream.close()
        else:
            with pytest.raises(StopIteration):  # nothing is left to wait for
                stream.close().send(None)

    def closing(request, call_next):
        if claude.provider.requests and when == "refuses":
            close()
        return call_next(request)

    async def closing_async(request, call_next):
        return await closing(request, call_next)

    async def wait(*_):
        close()

    monkeypatch.setattr(Overrides, "wait", wait)
    middleware = [anthropic.BetaAutoResumeMiddleware(max_resumes=1), closing if claude.sync else closing_async]
    stream = await done(claude.wrap(claude.bare(middleware=middleware)).beta.messages.create(**ASK, stream=True))
    await items(stream)
    assert len(claude.provider.requests) == 2
