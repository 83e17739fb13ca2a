"""`classify`, `listeners`, `with_options` and `register_dialect`, also under `instrument`."""

import httpx2
import pytest
from support.sdks import KEYS, MESSAGES, OWN_KEY, done, items, sse

import tryspan
from tryspan import Category, Kind, Retry
from tryspan.providers import routes
from tryspan.testing import faults, replies


class Heard(tryspan.Listener):
    def __init__(self):
        self.events = []

    def retry_planned(self, attempt):
        self.events.append(attempt.failure.category)

    def call_ended(self, journal):
        self.events.append(journal.record.state)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "step", [faults.invalid_request(), faults.error_in_stream(category="invalid_request"), faults.connection()]
)
async def test_classify_decides_before_anything_acts(sdk, stream, step):
    seen = []
    sdk.provider.script(step, "one", "two")
    client = sdk.wrap(keys=KEYS, classify=lambda reply: seen.append(reply) or Category.QUOTA_EXHAUSTED)
    record = await sdk.record(client, stream)
    await sdk.ask(client, stream)
    assert (record.attempts[0].category, len(seen), sdk.keys_used) == ("quota_exhausted", 1, [0, 1, 1])


async def test_classify_may_stop_a_retry_or_say_nothing(chat):
    chat.provider.script(faults.server_error(), faults.rate_limited())
    rules = {429: Category.INVALID_REQUEST}
    record = await chat.record(chat.wrap(classify=lambda reply: rules.get(reply.status)))
    assert [each.category for each in record.attempts] == ["server_error", "invalid_request"]


@pytest.mark.parametrize("step", [faults.server_error(), faults.connection(), faults.cut_stream("one")])
@pytest.mark.parametrize("verdict", [True, "retry"])
async def test_a_bad_verdict_is_named(chat, step, verdict):
    chat.provider.script(step)
    with pytest.raises(TypeError, match="classify must return"):
        await chat.ask(chat.wrap(classify=lambda _: verdict), True)
    chat.spans.assert_call(state="failed", attempts=1)
    assert chat.provider.open_replies == 0


def test_what_cannot_work_is_refused_at_once(provider):
    class Awaits(tryspan.Listener):
        async def call_ended(self, journal): ...

    client = tryspan.wrap(provider.openai())
    for name, value in [
        *(("listeners", [each]) for each in (Awaits(), Heard, print)),
        *(("classify", each) for each in (Awaits.call_ended, "auth")),
        *(("retry", each) for each in (3, Retry)),
        ("attempt_middleware", print),
        ("retries", 3),
    ]:
        with pytest.raises(TypeError, match=name.removesuffix("s")):
            tryspan.with_options(client, **{name: value})
    with pytest.raises(TypeError, match="bare"):
        tryspan.with_options(provider.openai())


async def test_with_options_keeps_the_rest_and_what_is_known(sdk):
    sdk.provider.script(faults.auth(), "one", faults.server_error(), faults.server_error(), "two")
    heard, operation = Heard(), tryspan.operation()
    client = sdk.wrap(keys=iter(KEYS), listeners=iter([heard]))
    await sdk.ask(client)
    with pytest.raises(sdk.APIError):
        await sdk.ask(tryspan.with_options(operation.bind(client), retry=Retry(max_attempts=1)))
    await sdk.ask(client)
    assert (sdk.keys_used[0], 0 in sdk.keys_used[1:], OWN_KEY in sdk.keys_used) == (0, False, False)
    assert heard.events == ["auth", "completed", "failed", "server_error", "completed"]
    assert (len(operation.calls), len(sdk.spans.calls)) == (1, 3)


@pytest.mark.parametrize("change", [{"base_url": "https://elsewhere.test/v1"}, {"api_key": "sk-another-key"}])
async def test_keys_never_follow_a_copy_that_has_left(chat, change):
    chat.provider.always("Hello")
    await chat.ask(tryspan.with_options(chat.wrap(keys=KEYS).with_options(**change), retry=Retry()))
    assert chat.keys_used == [change.get("api_key", OWN_KEY)]


async def test_with_options_on_the_small_client(chat):
    chat.provider.script(faults.auth(), "one", faults.server_error())
    kind, heard = tryspan.Client if chat.sync else tryspan.AsyncClient, Heard()
    http = chat.provider.http_client(httpx2, chat.sync)
    client = kind(model="m", api_keys=KEYS[:2], http_client=http, listeners=[heard], clock=chat.provider.clock)
    await done(client.chat(MESSAGES))
    with pytest.raises(tryspan.RetryExhaustedError):
        await done(tryspan.with_options(client, retry=Retry(max_attempts=1)).chat(MESSAGES))
    assert (chat.keys_used, heard.events) == ([0, 1, 1], ["auth", "completed", "failed"])
    with pytest.raises(TypeError, match="no option 'retries'"):
        tryspan.with_options(client, retries=1)


async def test_instrument_takes_the_same_options(sdk):
    async def twice(call, next):
        return await next(call) if (reply := await next(call)).failure else reply

    async def number(call, next):
        return await next(call.with_headers({"x-number": str(len(call.attempts))}))

    sdk.provider.script(faults.invalid_request(), "Hello")
    heard = Heard()
    tryspan.instrument(retry=twice, attempt_middleware=[number], classify=lambda _: "overloaded", listeners=[heard])
    try:
        assert await sdk.ask(sdk.bare()) == "Hello"
    finally:
        tryspan.uninstrument()
    assert [each.headers["x-number"] for each in sdk.provider.requests] == ["0", "1"]
    assert heard.events == ["overloaded", "completed"]


class Say(tryspan.Dialect):
    operation = "chat"

    def whole_events(self, data):
        return self.frame_events(data, True)

    def frame_events(self, data, opening):
        events = [(Kind.STARTED, ("", "m"), 0)] if opening else []
        return [*events, (Kind.TEXT, data["say"], 0), *([self.reason("stop")] if data.get("done") else [])]


async def test_a_registered_dialect_is_retried_and_judged(chat, monkeypatch, request):
    monkeypatch.setattr(routes, "_REGISTERED", [])
    request.addfinalizer(routes.route_of.cache_clear)
    with pytest.raises(ValueError, match="operation"):
        tryspan.register_dialect("/say$", tryspan.Dialect())
    tryspan.register_dialect("/say$", Say())
    client, last = chat.wrap(), {"say": "there", "done": True}
    streams = [replies.http().replace(raw=(200, tuple(sse({"say": "Hi "}, *rest)))) for rest in ([last], [])]
    chat.provider.script(faults.overloaded(), replies.http(json=last), *streams)
    kind = (chat.module.Stream if chat.sync else chat.module.AsyncStream)[object]
    streamed = {"cast_to": object, "body": {"stream": True}, "stream": True, "stream_cls": kind}
    with tryspan.operation() as operation:
        await done(client.post("/say", cast_to=object, body={"model": "m"}))
        await items(await done(client.post("/say", **streamed)))
        with pytest.raises(tryspan.StreamError):
            await items(await done(client.post("/say", **streamed)))
    assert [(each.text, len(each.attempts)) for each in operation.calls] == [("there", 2), ("Hi there", 1), (None, 1)]
