"""A caller of one API whose fallback speaks another, and a tool loop in each caller's own terms."""

import json

from support.sdks import Sdk, done, entered
from tryspan import Fallback, Retry

CALLERS = ["chat", "responses", "anthropic"]
PAIRS = [(caller, target) for caller in CALLERS for target in (*CALLERS, "gemini") if caller != target]
SECOND_KEY = "sk-test-second-0123456789"
SECOND_HOST = "second.example"
FIRST_HOSTS = {"chat": "api.openai.com", "responses": "api.openai.com", "anthropic": "api.anthropic.com"}
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"name": "tide", "description": "The tide in a port."}
TOOLS = {
    "chat": [{"type": "function", "function": {**TIDE, "parameters": SCHEMA}}],
    "responses": [{"type": "function", **TIDE, "parameters": SCHEMA, "strict": False}],
    "anthropic": [{**TIDE, "input_schema": SCHEMA}],
}
# The async `stream()` of older OpenAI SDKs takes no other kind.
STRICT_CHAT_TOOLS = [
    {"type": "function", "function": {**TIDE, "parameters": {**SCHEMA, "additionalProperties": False}, "strict": True}}
]


class Failover(Sdk):
    def __init__(self, caller, target, sync, provider, spans):
        super().__init__(caller, sync, provider, spans)
        self.target = target
        provider.down(FIRST_HOSTS[caller])

    def fallback(self, target=None, **options):
        target, url = target or self.target, f"https://{SECOND_HOST}"
        place = {"http_options": {"base_url": url}} if target == "gemini" else {"base_url": url}
        client = Sdk(target, self.sync, self.provider, self.spans).bare(api_key=SECOND_KEY, **place)
        return Fallback(client, **{"model": "spare", "api": target, "assume_stateless": True, **options})

    def client(self, *fallbacks, **options):
        return self.wrap(**{"retry": Retry(max_attempts=1), "fallbacks": fallbacks or [self.fallback()], **options})

    @property
    def sent(self):
        return [each for each in self.provider.requests if SECOND_HOST in each.url]

    async def answer(self, client, stream, history, **fields):
        """The whole answer, as the SDK or its stream helper puts it together."""
        resource, ask, final = {
            "chat": lambda: (client.chat.completions, {"messages": history}, "get_final_completion"),
            "responses": lambda: (client.responses, {"input": history}, "get_final_response"),
            "anthropic": lambda: (client.messages, {"messages": history, "max_tokens": 99}, "get_final_message"),
        }[self.api]()
        if not stream:
            return await done(resource.create(model="m", **ask, **fields))
        if self.api == "chat":
            fields["stream_options"] = {"include_usage": True}
        async with entered(resource.stream(model="m", **ask, **fields)) as events:
            return await done(getattr(events, final)())

    def calls_in(self, answer):
        if self.api == "anthropic":
            return [(each.id, each.name, each.input) for each in answer.content if each.type == "tool_use"]
        if self.api == "chat":
            calls = [(each.id, each.function) for each in answer.choices[0].message.tool_calls or ()]
        else:
            calls = [(each.call_id, each) for each in answer.output if each.type == "function_call"]
        return [(call_id, each.name, json.loads(each.arguments)) for call_id, each in calls]

    def with_results(self, answer):
        """What a program appends to its history: the SDK's own objects, and a result for each call."""
        results = [(call_id, f"high in {arguments['port']}") for call_id, _, arguments in self.calls_in(answer)]
        if self.api == "chat":
            return [answer.choices[0].message, *({"role": "tool", "tool_call_id": i, "content": r} for i, r in results)]
        if self.api == "responses":
            return [*answer.output, *({"type": "function_call_output", "call_id": i, "output": r} for i, r in results)]
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results]
        return [{"role": "assistant", "content": answer.content}, {"role": "user", "content": blocks}]
