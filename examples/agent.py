"""A streaming agent whose refund runs at most once, however often the model asks.

pip install ".[ledger]"
python examples/agent.py                          # on the scripted provider
python examples/agent.py examples/tryspan.toml    # on the provider that the file names
"""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import tryspan
from tryspan.testing import FakeLLM, faults, replies

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "refund", "description": "Refund an order", "parameters": ORDER}}]


def refund(order):
    print(f"(refund ran for order {order})")
    return {"order": order, "refunded": True}


def use_tool(ledger, call):
    order = json.loads(call.arguments).get("order")
    if call.name != "refund" or not isinstance(order, int):
        return {"error": "the only tool is refund(order: integer)"}
    return ledger.run(f"refund:{order}", refund, order)  # keyed by the order, since each repeat has a new call ID


def run_agent(client: tryspan.ChatClient, ledger, question):
    messages = [{"role": "user", "content": question}]
    for _ in range(5):
        stream = client.stream_chat(messages, tools=TOOLS, max_tokens=100)
        for text in stream:
            print(text, end="", flush=True)
        answer = stream.response
        print(f"\n[{answer.state}: {answer.provider}/{answer.model}, {len(answer.attempts)} attempt(s)]")
        if not answer.tool_calls:
            return
        messages.append(answer.message)
        for call in answer.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(use_tool(ledger, call))})


with ExitStack() as stack:
    if len(sys.argv) == 1:
        asks = replies.tool_call("refund", {"order": 42})
        stack.enter_context(FakeLLM(asks, faults.cut_stream(), asks, "Order 42 is refunded."))
        stack.enter_context(patch.dict(os.environ, OPENAI_API_KEY="sk-never-sent"))
    config = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("tryspan.toml")
    client = stack.enter_context(tryspan.Client.from_config(config))
    ledger = stack.enter_context(tryspan.Ledger(Path(stack.enter_context(TemporaryDirectory()), "tools.db")))
    with tryspan.operation(id="ticket-42", prompt_version="v1"):
        run_agent(client, ledger, "Please refund order 42.")
