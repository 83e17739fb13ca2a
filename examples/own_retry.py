"""A retry loop of your own. It follows `reply.advice`, and tryspan still handles keys, rate limits and spans."""

import tryspan
from tryspan.testing import FakeLLM, faults


async def own_retry(call, next):
    spent = 0
    while True:
        reply = await next(call)
        advice = reply.advice
        spent += advice.spends_attempt  # a move to another key does not
        if not reply.failure or advice.stop or spent == call.max_attempts:
            return reply
        await call.sleep(max(advice.wait, 0.5 * spent if advice.spends_attempt else 0))


if __name__ == "__main__":
    provider = FakeLLM(faults.auth(), faults.overloaded(), "Hello!")
    client = tryspan.wrap(provider.openai(), keys=["sk-first-key", "sk-second-key"], retry=own_retry)
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
    for attempt in tryspan.record(reply).attempts:
        print(attempt.number, attempt.category or attempt.state, attempt.key_id)
