"""A batch with one deadline. Its calls sit out an outage, and do not fail."""

import asyncio

import openai

import tryspan
from tryspan.testing import FakeLLM, faults, replies

provider = FakeLLM()
provider.always(lambda request: faults.overloaded() if 2 < request.at < 8 else replies.text("Done.", latency=1))
client = tryspan.wrap(provider.async_openai(), clock=provider.clock)


async def summarise(document, room):
    async with room:
        try:
            reply = await client.responses.create(model="gpt-4o-mini", input=f"Summarise: {document}")
        except openai.APIError as error:
            print(document, "failed:", tryspan.record(error).stop_reason)
            return None
    return reply.output_text


async def main():
    room = asyncio.Semaphore(10)
    with tryspan.operation(id="nightly", deadline=600, clock=provider.clock) as job:
        summaries = await asyncio.gather(*(summarise(f"document {n}", room) for n in range(50)))
    requests = sum(len(call.attempts) for call in job.calls)
    print(f"{sum(map(bool, summaries))} of 50 done, in {requests} requests and {job.usage.output_tokens} output tokens")


asyncio.run(main())
