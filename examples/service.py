"""A service with streaming, a tool loop, fail-over, a daily limit for each tenant and a health endpoint.

pip install fastapi uvicorn ".[anthropic,prices,redis]"
export OPENAI_API_KEY=... ANTHROPIC_API_KEY=... STATE_URL=redis://localhost:6379/0  # the last, for several workers
uvicorn service:app --app-dir examples --workers 2
curl 'localhost:8000/ask?q=Where+is+order+42' -H 'x-tenant: acme'
"""

import json
import os
from typing import Annotated

import anthropic
import openai
from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

import tryspan
import tryspan_exporters

tryspan_exporters.configure(service_name="support")
STATE = os.environ.get("STATE_URL")
LIMITS = {name: tryspan.SpendLimit(cost=5.00, period=86_400, name=name, state=STATE) for name in ("acme", "globex")}
client = tryspan.wrap(
    openai.AsyncOpenAI(),
    fallbacks=[tryspan.Fallback(anthropic.AsyncAnthropic(), model="claude-haiku-4-5")],
    state=STATE,
    cost_by="tenant",
)
ORDER = {
    "type": "object",
    "properties": {"order": {"type": "string"}},
    "required": ["order"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "order_status", "parameters": ORDER, "strict": True}}]
app = FastAPI()


def order_status(order):
    return f"Order {order} has shipped."


async def answer(operation, question):
    """The words of the answer. The operation travels on the client, since this runs on after `ask` has returned."""
    chat, messages = operation.bind(client).chat.completions, [{"role": "user", "content": question}]
    try:
        for _ in range(5):
            async with chat.stream(model="gpt-4o-mini", messages=messages, tools=TOOLS, max_tokens=1000) as stream:
                async for event in stream:
                    if event.type == "content.delta":
                        yield event.delta
                message = (await stream.get_final_completion()).choices[0].message
            if not message.tool_calls:
                return
            messages.append(message)
            for call in message.tool_calls:
                with tryspan.tool(call.function.name, call_id=call.id, operation=operation):
                    result = order_status(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    finally:
        operation.close()  # a visitor who leaves early stops the generation


@app.get("/ask")
async def ask(q: str, x_tenant: Annotated[str, Header()]):
    if x_tenant not in LIMITS:  # in your service, the tenant comes from a login
        raise HTTPException(403, "unknown tenant")
    try:
        with tryspan.operation(deadline=60, attributes={"tenant": x_tenant}, spend_limit=LIMITS[x_tenant]) as operation:
            words = answer(operation, q)
            first = await anext(words, "")  # a failure before the first word can still be an HTTP error
    except openai.APIError as error:
        status = 429 if isinstance(error, tryspan.SpendLimitError) else 503
        raise HTTPException(status, tryspan.record(error).stop_reason) from error

    async def all_words():
        yield first
        async for word in words:
            yield word

    return StreamingResponse(all_words(), media_type="text/plain")


@app.get("/health")
def health():
    return {**tryspan.status(client), "spent": {name: limit.spent for name, limit in LIMITS.items()}}
