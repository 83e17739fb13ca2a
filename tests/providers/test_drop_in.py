"""The features of the SDKs, and other tools beside them, under both `wrap` and `instrument`."""

import copy
import inspect
import ssl
from contextlib import nullcontext
from unittest.mock import Mock

import anthropic
import anyio
import openai
import pytest
import wrapt
from support.sdks import MESSAGES, OWN_KEY, Sdk, close, done, httpx, items, sse, step

import tryspan
from tryspan.providers.openai import retries
from tryspan.testing import faults, replies

ASK = {"model": "m", "max_tokens": 9, "messages": MESSAGES}
COUNT = "x-stainless-retry-count"
observed = pytest.mark.skipif(not hasattr(openai.lib, "rate_limit_retry_budget"), reason="this release has no hooks")


@pytest.fixture(params=["wrap", "instrument"])
def guarded(request, provider, spans, monkeypatch):
    """From a bare client to one whose calls pass through tryspan."""
    monkeypatch.setattr("anthropic._base_client.BaseClient._calculate_retry_timeout", lambda *_: 0)
    options = {"clock": provider.clock, "tracer_provider": spans.provider}
    if request.param == "wrap":
        yield lambda client: tryspan.wrap(client, **options)
    else:
        tryspan.instrument(**options)
        yield lambda client: client
        tryspan.uninstrument()


@pytest.fixture
def claude(sync, provider, spans):
    return Sdk("anthropic", sync, provider, spans)


@pytest.fixture(params=["chat", "anthropic"])
def either(request, sync, provider, spans):
    return Sdk(request.param, sync, provider, spans)


@pytest.fixture
def traced(spans, monkeypatch):
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", spans.provider)


def middleware(sdk, before=lambda request: None, after=lambda request: None):
    def plain(request, call_next):
        before(request)
        return (call_next(request), after(request))[0]

    async def awaited(request, call_next):
        before(request)
        return (await call_next(request), after(request))[0]

    return [plain if sdk.sync else awaited]


def ask_again(times):
    def check(request):
        if request.retries_taken < times:
            raise anthropic.RetryableError("once more")

    return check


# Copies


@pytest.mark.parametrize("derive", ["none", "subclass", "with_options", "copy", "bind", "wrap", "options"])
async def test_credentials_are_not_swapped_for_the_key_in_the_environment(claude, monkeypatch, derive):
    from anthropic.lib.credentials import StaticToken

    bare = claude.bare(api_key=None, credentials=StaticToken("token-for-test"))
    if derive == "subclass":
        bare.__class__ = type("Mine", (type(bare),), {})
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-of-another-account")
    ways = {
        "with_options": lambda client: client.with_options(timeout=5).copy(),
        "copy": copy.copy,
        "bind": tryspan.operation().bind,
        "wrap": claude.wrap,
        "options": lambda client: tryspan.with_options(client, pace=None),
    }
    claude.provider.script(faults.server_error(), "Hello")
    client = ways.get(derive, lambda client: client)(claude.wrap(bare))
    assert len(tryspan.record(await claude.create(client)).attempts) == 2
    assert type(client) is type(bare)
    assert {each.key for each in claude.provider.requests} == {"token-for-test"}


async def test_a_shallow_copy_sends_its_own_key(either):
    either.provider.always("Hello")
    client = either.wrap()
    other = copy.copy(client)
    other.api_key = "sk-test-other"
    await either.ask(other), await either.ask(client)
    assert either.keys_used == ["sk-test-other", OWN_KEY]


async def test_a_subclass_with_a_constructor_of_its_own(either):
    model = either.bare()

    class Mine(type(model)):
        def __init__(self, tenant):
            super().__init__(api_key=OWN_KEY, http_client=model._client, _strict_response_validation=True)
            self.tenant = tenant

    either.provider.script(faults.server_error(), "Hello")
    client = either.wrap(Mine("a"))
    assert (client.tenant, client._strict_response_validation) == ("a", True)
    assert len((await either.record(client)).attempts) == 2


async def test_a_patch_that_the_constructor_makes_is_made_again(chat):
    seen = []

    class Logged(type(chat.bare())):
        def __init__(self, **options):
            super().__init__(**options)
            create = self.chat.completions.create
            self.chat.completions.create = lambda **given: seen.append(given["model"]) or create(**given)

    chat.provider.script(faults.server_error(), "Hello")
    record = await chat.record(chat.wrap(Logged(api_key=OWN_KEY, http_client=chat.bare()._client)))
    assert (len(record.attempts), seen) == (2, ["m"])


def test_a_patch_on_the_given_client_is_not_dropped_in_silence(sdk):
    bare = sdk.bare()
    path = {"chat": "chat.completions.create", "responses": "post", "anthropic": "messages.create"}
    *parts, name = path.get(sdk.api, "models.generate_content" if sdk.sync else "aio.models.generate_content").split(
        "."
    )
    owner = bare
    for part in parts:
        owner = getattr(owner, part)
    sdk.wrap(sdk.wrap(bare))
    setattr(owner, name, lambda **_: None)
    with pytest.warns(UserWarning, match=".".join([*parts, name])) as caught:
        sdk.wrap(bare)
    assert caught[0].filename.endswith("sdks.py")


# Retries


async def test_the_retries_are_counted_as_the_sdk_counts_them(either, guarded):
    either.provider.script(faults.server_error(), faults.connection(sent=True), "Hello")
    client = guarded(either.bare())
    resource = client.messages if either.api == "anthropic" else client.chat.completions
    raw = await done(resource.with_raw_response.create(**ASK))
    assert (raw.retries_taken, raw.http_request.headers[COUNT]) == (2, "2")
    assert [each.headers[COUNT] for each in either.provider.requests] == ["0", "1", "2"]


async def test_a_count_of_your_own_stays(either, guarded):
    either.provider.script(faults.server_error(), "Hello")
    await either.ask(guarded(either.bare()), extra_headers={COUNT.title(): "7"})
    assert [each.headers[COUNT] for each in either.provider.requests] == ["7", "7"]


@pytest.mark.parametrize("fault", [faults.server_error(), faults.connection(), faults.cut_stream()])
async def test_the_two_loops_never_multiply(either, guarded, fault):
    class Stubborn(type(either.bare())):
        def _should_retry(self, response):
            return True

    either.provider.always(fault)
    client = guarded(Stubborn(api_key=OWN_KEY, http_client=either.bare()._client))
    assert (await either.record(client, True)).state == "failed"
    assert len(either.provider.requests) == 3


async def test_a_subclass_may_retry_more_kinds_of_failure(claude, guarded):
    class Stubborn(type(claude.bare())):
        def _should_retry(self, response):
            return response.status_code == 404 or super()._should_retry(response)

    claude.provider.script(faults.not_found(), "Hello")
    assert await claude.ask(guarded(Stubborn(api_key=OWN_KEY, http_client=claude.bare()._client))) == "Hello"


async def test_a_subclass_may_retry_less_and_wait_in_its_own_way(either, guarded):
    class Picky(type(either.bare())):
        def _should_retry(self, response):
            return response.status_code != 429 and super()._should_retry(response)

        def _calculate_retry_timeout(self, remaining, options, headers=None):
            return remaining

    either.provider.script(faults.server_error(), faults.connection(), faults.rate_limited())
    record = await either.record(guarded(Picky(api_key=OWN_KEY, http_client=either.bare()._client, max_retries=5)))
    assert (record.category, either.gaps) == ("rate_limited", [5, 4])


async def test_a_retryable_error_is_retried_within_the_same_attempts(claude, guarded):
    claude.provider.script("Hello", faults.server_error(), "Refused", "Again")
    assert await claude.ask(guarded(claude.bare(middleware=middleware(claude, ask_again(2))))) == "Hello"
    assert await claude.ask(guarded(claude.bare(middleware=middleware(claude, after=ask_again(1))))) == "Again"
    claude.provider.always(faults.server_error())
    with pytest.raises(anthropic.InternalServerError):
        await claude.ask(guarded(claude.bare(middleware=middleware(claude, ask_again(1)))))
    with pytest.raises(anthropic.RetryableError):
        await claude.ask(guarded(claude.bare(middleware=middleware(claude, after=ask_again(9)))))
    assert len(claude.provider.requests) == 4 + 2 + 3


async def test_a_dropped_token_request_is_retried(claude, guarded):
    from anthropic.lib.credentials import StaticToken

    asked = []

    def token(**options):
        asked.append(True)
        if len(asked) == 1:
            raise ConnectionResetError("reset by peer")
        return StaticToken("token-for-test")(**options)

    claude.provider.script("Hello")
    assert await claude.ask(guarded(claude.bare(api_key=None, credentials=token))) == "Hello"


@pytest.mark.skipif(not hasattr(anthropic, "BetaAutoResumeMiddleware"), reason="this release resumes no stream")
@pytest.mark.parametrize("max_retries", [0, 1, 4])
async def test_max_retries_holds_for_a_request_in_mid_stream(claude, guarded, max_retries):
    start = {"id": "a", "type": "message", "role": "assistant", "model": "m", "content": []}
    details = {"type": "server_timeout", "resumption": {"type": "available", "token": "T"}}
    events = [
        {"type": "message_start", "message": {**start, "usage": {"input_tokens": 1, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "server_timeout", "stop_details": details},
            "usage": {"output_tokens": 1},
        },
        {"type": "message_stop"},
    ]
    frames = [f"event: {each['type']}\n".encode() + sse(each)[0] for each in events]
    claude.provider.script(replies.http(content=frames))
    claude.provider.always(faults.overloaded())
    resuming = [anthropic.BetaAutoResumeMiddleware(max_resumes=1)]
    client = guarded(claude.bare(max_retries=max_retries, middleware=resuming))
    with pytest.raises(anthropic.APIError):
        await items(await done(client.beta.messages.create(**{**ASK, "max_tokens": 8000}, stream=True)))
    assert len(claude.provider.requests) == 2 + max_retries


@observed
@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ("Hello", "success"),
        (faults.server_error(), "retries_exhausted"),
        (faults.connection(), "retries_exhausted"),
    ],
)
async def test_the_hooks_hear_of_every_retry(chat, guarded, last, reason):
    heard, ends = [], []

    async def hear(event):
        heard.append(event)

    chat.provider.script(faults.rate_limited(2), faults.connection(), last)
    await chat.record(guarded(chat.bare(on_retry=heard.append if chat.sync else hear, on_call_finished=ends.append)))
    assert [(each.attempt, each.max_attempts, each.reason, each.status_code) for each in heard] == [
        (1, 3, "http", 429),
        (2, 3, "connection", None),
    ]
    assert (heard[0].server_delay, heard[0].delay_source[:11], heard[1].delay_source) == (2, "retry-after", "backoff")
    assert [(each.call_id, each.attempts_sent, each.stop_reason) for each in ends] == [(heard[0].call_id, 3, reason)]


@observed
async def test_a_call_that_falls_back_finishes_once(chat):
    ends = []
    chat.provider.script(faults.not_found(), "Hello")
    await chat.ask(chat.wrap(chat.bare(on_call_finished=ends.append), fallbacks=[tryspan.Fallback(model="other")]))
    assert [(each.outcome, each.attempts_sent) for each in ends] == [("success", 2)]


@observed
async def test_a_budget_for_rate_limits_shortens_and_lengthens_the_wait(chat, guarded):
    client = guarded(chat.bare())
    chat.provider.script(faults.rate_limited(30), faults.rate_limited(30), faults.rate_limited(200), "Hello")
    for _ in range(2):  # the second would be paced
        with openai.lib.rate_limit_retry_budget(5) if chat.sync else anyio.fail_after(5):
            assert (await chat.record(client)).stop_reason == "wait_too_long"
    assert chat.gaps == [0]
    with openai.lib.rate_limit_retry_budget(600):
        assert await chat.ask(client) == "Hello"


@observed
async def test_a_runner_that_is_cancelled_sends_no_more(chat, guarded):
    from openai.lib import responses_tool_runner as runners

    chat.provider.always(faults.server_error())
    runner = (runners.ResponsesToolRunner if chat.sync else runners.AsyncResponsesToolRunner)()
    with pytest.raises(Exception, match="cancelled"):
        request = {"model": "m", "input": "?"}
        await done(runner.run(guarded(chat.bare()), request, cancelled=lambda: bool(chat.provider.requests)))
    assert len(chat.provider.requests) == 1


@observed
def test_the_sdk_has_every_name_that_its_hooks_need():
    assert retries.missing_names() == []


async def test_instrument_leaves_a_client_outside_asyncio_to_its_sdk(provider, spans, monkeypatch):
    monkeypatch.setattr("tryspan.providers.stainless.asyncio", Mock(**{"get_running_loop.side_effect": RuntimeError}))
    chat = Sdk("chat", False, provider, spans)
    provider.script("Hello")
    tryspan.instrument(tracer_provider=spans.provider)
    try:
        with pytest.warns(UserWarning, match="outside asyncio"):
            assert (await chat.ask(chat.bare()), spans.calls) == ("Hello", [])
    finally:
        tryspan.uninstrument()


# The HTTP client


def failing(sdk, error, **options):
    def fail(_):
        raise error

    kind = sdk.module.DefaultHttpxClient if sdk.sync else sdk.module.DefaultAsyncHttpxClient
    package = inspect.getmodule(kind.__mro__[1]).__name__.partition(".")[0]
    http = kind(transport=__import__(package).MockTransport(fail), **options)
    return type(sdk.bare())(api_key=OWN_KEY, http_client=http)


@pytest.mark.parametrize(
    ("words", "told"), [("certificate verify failed", True), (f"bad line {OWN_KEY}", False), ("bad: b'sk-t'", False)]
)
async def test_a_connection_error_gives_its_reason_but_no_key(chat, guarded, words, told):
    error = httpx.ConnectError("All attempts failed")
    error.__cause__ = ssl.SSLError(words)
    with pytest.raises(openai.APIConnectionError, match=r"api\.openai\.com") as caught:
        await chat.ask(guarded(failing(chat, error)))
    assert (words[-4:] in str(caught.value)) == told


async def test_what_anthropic_takes_for_a_lost_connection(claude, guarded):
    record = await claude.record(guarded(failing(claude, ValueError("oops"))))
    assert (record.category, len(record.attempts)) == ("connection", 3)


async def test_an_error_of_the_sdks_own_is_retried_and_then_raised_as_it_is(claude, guarded):
    error = anthropic.RetryableError("from the transport")
    with pytest.raises(anthropic.RetryableError) as caught:
        await claude.ask(guarded(failing(claude, error)))
    assert (caught.value, len(tryspan.record(error).attempts)) == (error, 3)


async def test_a_reply_that_cannot_be_decoded_is_retried_as_a_connection_error(chat, guarded):
    with pytest.raises(openai.APIConnectionError) as caught:
        await chat.ask(guarded(failing(chat, httpx.DecodingError("bad gzip"))))
    assert len(caught.value.attempts) == 3


async def test_a_send_of_your_own_can_read_a_whole_reply(chat, guarded):
    bare, bodies = chat.bare(), []
    send = bare._client.send

    def keep(response):
        bodies.append(response.text)
        return response

    async def send_async(request, **options):
        return keep(await send(request, **options))

    bare._client.send = (lambda request, **options: keep(send(request, **options))) if chat.sync else send_async
    chat.provider.script(faults.server_error(), "Hello")
    assert await chat.ask(guarded(bare)) == "Hello"
    assert ["Hello" in each for each in bodies] == [False, True]


async def test_closing_a_stream_inside_its_loop_ends_it_quietly(claude, guarded):
    claude.provider.script("Hello there")
    stream = await claude.create(guarded(claude.bare(middleware=middleware(claude))), True)
    while await step(stream):
        await close(stream)


# Traces


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("settings", [None, {"propagation": False}, False])
async def test_anthropic_sends_the_trace_context_unless_told_not_to(claude, guarded, traced, settings, stream):
    claude.provider.script(faults.server_error(), "Hello")
    await claude.ask(guarded(claude.bare(open_telemetry=settings)), stream)
    sent = [each.headers.get("traceparent", "")[36:52] for each in claude.provider.requests]
    ids = [f"{span.context.span_id:016x}" for span in claude.spans.spans[:2]]
    assert sent == (ids if settings is None else ["", ""])


async def test_anthropics_tool_runner_keeps_its_spans(claude, guarded, traced):
    def weather() -> str:
        """The weather."""
        return "sun"

    async def forecast() -> str:
        """The weather."""
        return "sun"

    tool = anthropic.beta_tool(weather) if claude.sync else anthropic.beta_async_tool(forecast)
    claude.provider.script(replies.tool_call(tool.name), "Sunny")
    await done(guarded(claude.bare()).beta.messages.tool_runner(**ASK, tools=[tool]).until_done())
    operations = [span.attributes.get("gen_ai.operation.name") for span in claude.spans.spans]
    assert [each for each in operations if each] == ["chat", "execute_tool", "chat", "invoke_agent"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_span_of_anthropics_that_you_set_up_stays_and_has_the_tokens(claude, guarded, stream):
    claude.provider.script("Hello")
    await claude.ask(guarded(claude.bare(open_telemetry={"tracer_provider": claude.spans.provider})), stream)
    counting = [span for span in claude.spans.spans if "gen_ai.usage.output_tokens" in span.attributes]
    assert [span.instrumentation_scope.name for span in counting] == ["com.anthropic.sdk.python"]


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ({"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai"}, "tryspan"),
        ({"openinference.span.kind": "LLM"}, "tryspan"),
        ({"gen_ai.operation.name": "invoke_agent", "gen_ai.provider.name": "openai"}, "gen_ai"),
        (None, "gen_ai"),
    ],
)
async def test_tokens_are_left_to_another_tools_span_for_the_same_call(chat, guarded, facts, name):
    chat.provider.script("Hello")
    tracer = chat.spans.provider.get_tracer("other")
    with tracer.start_as_current_span("theirs", attributes=facts) if facts else nullcontext():
        await chat.ask(guarded(chat.bare()))
    assert [key for key in chat.spans.spans[1].attributes if key.endswith("usage.input_tokens")] == [
        f"{name}.usage.input_tokens"
    ]


async def test_tokens_are_left_to_a_tool_that_makes_its_span_afterwards(sync, provider, spans, traced, monkeypatch):
    def afterwards(run, _, args, kwargs):
        return run(*args, **kwargs)

    afterwards.__module__ = "opentelemetry.instrumentation.openai.utils"
    sdk = Sdk("responses", sync, provider, spans)
    kind = type(sdk.bare().responses)
    monkeypatch.setattr(kind, "create", wrapt.FunctionWrapper(kind.create, afterwards))
    provider.script("Hello")
    await sdk.ask(sdk.wrap())
    assert "gen_ai.usage.input_tokens" not in spans.spans[1].attributes


async def test_another_tools_patch_gets_the_arguments_where_the_sdk_puts_them(chat, guarded, monkeypatch):
    seen, bare = [], chat.bare()
    patch = wrapt.FunctionWrapper(
        type(bare).request, lambda run, _, args, kwargs: seen.append(args[1].json_data) or run(*args, **kwargs)
    )
    monkeypatch.setattr(type(bare), "request", patch)
    chat.provider.script(faults.server_error(), "Hello")
    await chat.ask(guarded(bare))
    assert [each["messages"] for each in seen] == [MESSAGES]


def test_other_tools_can_tell_that_a_method_is_async(provider, guarded):
    client = guarded(provider.async_openai())
    for method in (client.chat.completions.create, client.chat.completions.parse, client.responses.create):
        assert inspect.iscoroutinefunction(method) or inspect.iscoroutinefunction(method.__wrapped__)
