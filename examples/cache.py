"""A cache for whole replies and streams. tryspan checks a cached reply as it checks the provider's."""

import math

import tryspan
from tryspan.testing import FakeLLM


class Tee(tryspan.Body):
    def __init__(self, body, keep):
        self.body, self.keep, self.pieces = body, keep, []

    async def read(self, until=math.inf):
        self.pieces.append(piece := await self.body.read(until))  # raises if the stream breaks
        if not piece:
            self.keep(b"".join(self.pieces))
        return piece


class Cache(dict):
    async def __call__(self, call, next):
        if not (call.dialect.operation and call.repeatable):
            return await next(call)
        key = call.target.origin, call.request.path, call.request.content
        if key in self:
            return tryspan.Reply(status=200, content=self[key])
        reply = await next(call)
        if reply.body:
            return reply.replace(body=Tee(reply.body, lambda content: self.setdefault(key, content)))
        if not reply.failure:
            self[key] = reply.content
        return reply


if __name__ == "__main__":
    client = tryspan.wrap(FakeLLM("Only asked once.").openai(), middleware=[Cache()])
    for _ in range(2):
        stream = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], stream=True)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
        print(text, len(tryspan.record(stream).attempts), "request(s)")
