"""A signature for each request. An attempt middleware sees the very key and bytes that go out."""

import hmac

import tryspan
from tryspan.testing import FakeLLM, faults


def signature(key, content):
    return hmac.new(key.encode(), content, "sha256").hexdigest()


async def sign(call, next):
    return await next(call.with_headers({"x-signature": signature(call.credential.secret, call.request.content)}))


if __name__ == "__main__":
    provider = FakeLLM(faults.auth(), "Hello!")
    client = tryspan.wrap(provider.openai(), keys=["sk-first-key", "sk-second-key"], attempt_middleware=[sign])
    client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
    for request in provider.requests:
        print("valid" if request.headers["x-signature"] == signature(request.key, request.content) else "forged")
