"""A transport whose close fails."""

import asyncio

import openai
from support.sdks import MESSAGES, OWN_KEY, chunk, httpx, sse

import tryspan


async def test_a_paused_async_body_is_finalized_though_its_close_fails():
    finalized = []

    class Body(httpx.AsyncByteStream):
        async def __aiter__(self):
            try:
                yield sse(chunk({"content": "Hi"}))[0]
            finally:
                finalized.append(True)

        async def aclose(self):
            raise httpx.CloseError("broken")

    http = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(200, stream=Body())))
    client = tryspan.wrap(openai.AsyncOpenAI(api_key=OWN_KEY, http_client=http))
    stream = await client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
    await stream.close()
    for _ in range(5):  # httpx leaves its inner generator to the event loop, where httpx2 closes it
        await asyncio.sleep(0)
    assert finalized
