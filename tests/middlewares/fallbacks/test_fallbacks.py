import openai
import pytest
from support.sdks import KEYS, OWN_KEY, Sdk, done, httpx

import tryspan
from tryspan import Fallback, Retry
from tryspan.testing import faults, replies

OTHER_KEY = "sk-test-other-0123456789"


def elsewhere(sdk):
    url = "https://elsewhere.example/"
    return sdk.bare(
        api_key=OTHER_KEY, **({"http_options": {"base_url": url}} if sdk.api == "gemini" else {"base_url": url})
    )


@pytest.mark.parametrize("stream", [False, True])
async def test_another_model_and_then_another_client_with_its_own_keys(sdk, stream):
    sdk.provider.script(faults.overloaded(), faults.cut_stream(), faults.quota_exhausted(), faults.auth(), "Hello")
    fallbacks = [Fallback(model="small"), Fallback(elsewhere(sdk), model="other", keys=KEYS[3:])]
    record = await sdk.record(sdk.wrap(keys=KEYS[:1], retry=Retry(max_attempts=2), fallbacks=fallbacks), stream)
    assert (record.text, record.model, record.target) == ("Hello", "other", 2)
    assert [attempt.target for attempt in record.attempts] == [0, 0, 1, 2, 2]
    sent = [(each.model, "elsewhere" in each.url, each.stream) for each in sdk.provider.requests]
    assert sent == [("m", False, stream)] * 2 + [("small", False, stream)] + [("other", True, stream)] * 2
    assert sdk.keys_used == [0, 0, 0, 3, 4]
    call = sdk.spans.assert_call(model="other", fallback=2, attributes={"server.address": "elsewhere.example"})
    assert call.name.endswith(" other") and call.attributes["tryspan.request.model"] == "m"
    assert "by fallback 2" in sdk.spans.waterfall() and f"fallback 1: {call.provider} small" in sdk.spans.waterfall()
    assert call.attempts[2].attributes["tryspan.request.model"] == "small"


async def test_another_client_gets_a_middlewares_changes_and_none_of_the_first_ones_keys(sdk):
    async def redact(call, next):
        return await next(call.with_body(user="redacted").with_headers({"x-tenant": "a", "api-key": OWN_KEY}))

    sdk.provider.script(faults.auth(), "Hello")
    await sdk.ask(sdk.wrap(keys=KEYS[:1], fallbacks=[Fallback(elsewhere(sdk))], middleware=[redact]))
    first, second = sdk.provider.requests
    assert (second.key, second.body, second.headers["x-tenant"]) == (OTHER_KEY, first.body, "a")
    assert OWN_KEY not in str(second.headers) and KEYS[0] not in str(second.headers)


@pytest.mark.parametrize("by_middleware", [False, True])
@pytest.mark.parametrize("same_origin", [False, True])
async def test_a_gateways_credentials_go_no_further_than_the_gateway(chat, by_middleware, same_origin):
    secrets = dict.fromkeys(["cf-aig-authorization", "Helicone-Auth", "x-portkey-api-key", "Cookie"], "secret")
    plain = {"anthropic-beta": "a", "Idempotency-Key": "1"}
    (plain if by_middleware else secrets)["x-bf-vk"] = "a name that says nothing"

    async def add(call, next):
        return await next(call.with_headers(secrets | plain) if by_middleware else call)

    chat.provider.script(faults.auth(), "Hello")
    other = chat.bare(api_key=OTHER_KEY) if same_origin else elsewhere(chat)
    client = chat.wrap(fallbacks=[Fallback(other)], middleware=[add])
    await chat.ask(client, extra_headers={} if by_middleware else secrets | plain)
    seen = [{name for name in secrets | plain if name.lower() in each.headers} for each in chat.provider.requests]
    assert seen == [{*secrets, *plain}, {*secrets, *plain} if same_origin else {*plain}]


async def test_openai_can_fall_back_to_azure(chat):
    kind = openai.AzureOpenAI if chat.sync else openai.AsyncAzureOpenAI
    http = chat.provider.http_client(httpx, chat.sync)
    azure = kind(azure_endpoint="https://x.openai.azure.com", api_version="1", azure_ad_token="token", http_client=http)
    chat.provider.script(faults.auth(), "Hello")
    record = await chat.record(
        chat.wrap(fallbacks=[Fallback(azure, model="dep")]), extra_headers={"Authorization": "Bearer mine"}
    )
    assert (record.provider, chat.keys_used) == ("azure.ai.openai", ["mine", "token"])
    assert "/openai/deployments/dep/chat/completions?api-version=1" in chat.provider.requests[1].url


async def test_a_dead_first_target_leaves_time_for_the_next(sdk):
    sdk.provider.script(faults.timeout(), replies.text("one two three", interval=2))
    record = await sdk.record(sdk.wrap(retry=Retry(deadline=60), fallbacks=[Fallback(model="b")]), True)
    assert (record.text, sdk.gaps) == ("one two three", [pytest.approx(30)])


async def test_a_stream_that_has_begun_may_use_the_whole_deadline(chat):
    chat.provider.script(replies.text("word " * 45, interval=1))
    assert (
        await chat.record(chat.wrap(retry=Retry(deadline=60), fallbacks=[Fallback(model="b")]), True)
    ).state == "completed"


async def test_context_length_goes_only_to_a_fallback_that_asks_for_it(chat):
    chat.provider.script(faults.context_length(), "Hello")
    await chat.ask(chat.wrap(fallbacks=[Fallback(model="small"), Fallback(model="long", on_context_length=True)]))
    assert [each.model for each in chat.provider.requests] == ["m", "long"]


@pytest.mark.parametrize(
    ("fault", "fields"),
    [
        (faults.cut_stream("Half"), {}),
        (faults.invalid_request(), {}),
        (faults.rate_limited(), {"background": True}),
        (faults.overloaded(), {"previous_response_id": "resp_0"}),
        (faults.overloaded(), {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}),
    ],
)
async def test_what_never_falls_back(sync, provider, spans, fault, fields):
    sdk = Sdk("responses", sync, provider, spans)
    provider.script(fault)
    record = await sdk.record(
        sdk.wrap(retry=Retry(max_attempts=1), fallbacks=[Fallback(elsewhere(sdk))]), True, **fields
    )
    assert (record.state, len(provider.requests)) == ("failed", 1)


async def test_embeddings_never_come_from_another_model(chat):
    chat.provider.script(faults.auth(), "")
    client = chat.wrap(fallbacks=[Fallback(model="chatty"), Fallback(elsewhere(chat))])
    await done(client.embeddings.create(model="e", input="a"))
    assert [each.model for each in chat.provider.requests] == ["e", "e"]


@pytest.mark.parametrize("fault", [faults.invalid_request(), faults.connection(), faults.error_in_stream("Half an")])
async def test_a_fallbacks_error_names_its_own_url_and_holds_no_key(chat, fault):
    chat.provider.script(faults.overloaded(), fault)
    with pytest.raises(openai.APIError) as caught:
        await chat.ask(chat.wrap(retry=Retry(max_attempts=1), fallbacks=[Fallback(elsewhere(chat))]), True)
    assert caught.value.request.url == "https://elsewhere.example/chat/completions"
    assert "authorization" not in caught.value.request.headers


async def test_a_secret_in_the_query_stays_with_its_host(chat):
    chat.provider.script(faults.overloaded(), "Hello")
    client = chat.wrap(retry=Retry(max_attempts=1), fallbacks=[Fallback(elsewhere(chat))])
    await chat.ask(client, extra_query={"code": "s3cret", "api-version": "1"})
    assert chat.provider.requests[1].url == "https://elsewhere.example/chat/completions?api-version=1"


@pytest.mark.parametrize("other", [False, True])
async def test_edit_changes_what_one_target_is_sent(sdk, other):
    def edit(body):
        body["labels"] = {"via": "edit"}
        return body

    sdk.provider.script(faults.overloaded(), faults.overloaded(), "Hello")
    fallbacks = [Fallback(elsewhere(sdk) if other else None, model="a", edit=edit), Fallback(model="b")]
    assert await sdk.ask(sdk.wrap(retry=Retry(max_attempts=1), fallbacks=fallbacks)) == "Hello"
    assert ["labels" in each.body for each in sdk.provider.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda body: body["nothing"], "edit failed with KeyError"),
        (lambda body: body.update(seed=1), "edit returned NoneType, and not the body"),
        (lambda body: {**body, "stream": True}, "edit changed whether the request streams"),
    ],
)
async def test_a_request_that_edit_fails_on_is_not_sent(chat, edit, why):
    chat.provider.always(faults.overloaded())
    record = await chat.record(chat.wrap(retry=Retry(max_attempts=1), fallbacks=[Fallback(model="a", edit=edit)]))
    assert (record.skipped, record.category, len(record.attempts)) == ((f"fallback 1: {why}",), "overloaded", 1)


@pytest.mark.parametrize("option", ["middleware", "attempt_middleware"])
def test_a_fallbacks_own_middleware_is_not_lost_in_silence(provider, option):
    async def redact(call, next):
        return await next(call)

    fallback = Fallback(tryspan.wrap(provider.anthropic(), **{option: [redact]}), model="spare")
    with pytest.raises(TypeError, match=f"its own {option}"):
        tryspan.wrap(provider.openai(), fallbacks=[fallback])
    client = tryspan.wrap(provider.openai(), fallbacks=[fallback], **{option: [redact]})
    with pytest.raises(TypeError, match=f"its own {option}"):
        tryspan.with_options(client, **{option: []})
    with tryspan.Client(**{option: [redact]}) as neutral, pytest.raises(TypeError, match=f"its own {option}"):
        tryspan.Client(http_client=object(), fallbacks=[Fallback(neutral)])


def test_a_fallback_that_cannot_work_is_refused_at_wrap(provider):
    for other, reason in ((provider.async_openai(), "must be sync"), (provider.anthropic(), "needs model=")):
        with pytest.raises(TypeError, match=reason):
            tryspan.wrap(provider.openai(), fallbacks=[Fallback(other)])
    with pytest.raises(TypeError, match=r"model=\.\.\."):
        Fallback("gpt-4o")
    with pytest.raises(TypeError, match="must be a list"):
        tryspan.wrap(provider.openai(), fallbacks=Fallback(model="a"))


async def test_a_fallbacks_keys_stay_with_their_origin(chat):
    chat.provider.script(faults.auth(), "Hello")
    client = chat.wrap(fallbacks=[Fallback(model="b", keys=KEYS)]).with_options(
        base_url="https://tenant.example", api_key=OTHER_KEY
    )
    await chat.ask(client, temperature=1, extra_body={"temperature": openai.Omit()})
    assert chat.keys_used == [OTHER_KEY] * 2 and "temperature" not in chat.provider.requests[1].body


async def test_two_paths_of_one_gateway_have_a_breaker_each(chat):
    chat.provider.always(lambda request: "Hello" if "/b/" in request.url else faults.overloaded())
    first, second = (chat.bare(base_url=f"https://gateway.example/{path}/v1") for path in "ab")
    client = chat.wrap(first, breaker=tryspan.Breaker(failures=2), fallbacks=[Fallback(second)])
    assert [await chat.ask(client) for _ in range(3)] == ["Hello"] * 3


def test_a_model_cannot_change_a_deployment():
    with (
        openai.AzureOpenAI(
            azure_endpoint="https://x.example", azure_deployment="d", api_key="k", api_version="1"
        ) as azure,
        pytest.raises(TypeError, match="names a deployment"),
    ):
        tryspan.wrap(azure, fallbacks=[Fallback(model="other")])


def by_model(**steps):
    """Each model's steps in turn, and its last one for ever."""
    return lambda request: left.pop(0) if len(left := steps[request.model]) > 1 else left[0]


@pytest.mark.parametrize(
    ("fault", "models", "seconds"),
    [(faults.rate_limited(40), "mb", 0), (faults.rate_limited(1), "mm", 1), (faults.not_found(), "mb", 0)],
)
async def test_only_a_brief_wait_is_kept_beside_a_fallback(sdk, fault, models, seconds):
    sdk.provider.script(fault, "Hello")
    await sdk.ask(sdk.wrap(fallbacks=[Fallback(model="b")]))
    assert ("".join(each.model for each in sdk.provider.requests), sdk.gaps) == (models, [pytest.approx(seconds)])


BAD_FALLBACKS = [
    faults.connection(),
    faults.overloaded(),
    faults.auth(),
    faults.rate_limited(50),
    faults.timeout(),
    faults.invalid_request(),
    faults.context_length(),
]


@pytest.mark.parametrize("bad", BAD_FALLBACKS, ids=lambda step: step.error)
@pytest.mark.parametrize("deadline", [None, 60])
async def test_a_bad_fallback_fails_no_call_that_the_first_target_would_answer(chat, bad, deadline):
    chat.provider.always(by_model(m=[faults.rate_limited(10), faults.overloaded(), "Hello"], b=[bad]))
    record = await chat.record(chat.wrap(retry=Retry(deadline=deadline), fallbacks=[Fallback(model="b")]))
    assert (record.text, record.target) == ("Hello", 0)
    assert [each.at for each in chat.provider.requests if each.model == "m"][1] >= 10


@pytest.mark.parametrize("bad", BAD_FALLBACKS, ids=lambda step: step.error)
async def test_a_bad_fallback_fails_no_call_that_the_next_would_answer(chat, bad):
    chat.provider.always(by_model(m=[faults.auth()], b=[bad], c=["Hello"]))
    client = chat.wrap(retry=Retry(deadline=60), fallbacks=[Fallback(model="b"), Fallback(model="c")])
    assert (await chat.record(client)).target == 2


async def test_an_open_breaker_fails_no_call_when_the_fallback_is_dead(chat):
    chat.provider.always(by_model(m=[faults.overloaded(), "Hello"], b=[faults.auth()]))
    client = chat.wrap(breaker=tryspan.Breaker(failures=1), fallbacks=[Fallback(model="b")])
    assert [await chat.ask(client) for _ in range(2)] == ["Hello"] * 2


async def test_after_a_hung_target_the_last_has_all_the_time_that_is_left(chat):
    chat.provider.always(by_model(m=[faults.timeout()], b=[replies.text("Hello", latency=25)]))
    client = chat.wrap(retry=Retry(deadline=60), fallbacks=[Fallback(model="b")])
    assert [(await chat.record(client)).text for _ in range(8)] == ["Hello"] * 8


@pytest.mark.parametrize(
    "options",
    [
        {"retry": Retry(deadline=60, attempt_timeout=45)},
        {"retry": Retry(deadline=60), "stream": tryspan.StreamGuard(first_token_timeout=45)},
    ],
)
async def test_a_stated_timeout_replaces_the_half_time_rule(chat, options):
    chat.provider.script(replies.text("slow", latency=40), faults.timeout(), "Hello")
    client = chat.wrap(fallbacks=[Fallback(model="b")], **options)
    assert [(await chat.record(client, True)).target for _ in range(2)] == [0, 1]
    assert chat.gaps == [40, pytest.approx(45)]


@pytest.mark.parametrize("other", [replies.text("Hello", latency=40), faults.connection(), faults.timeout()])
async def test_a_run_of_slow_but_healthy_answers_loses_one_call_at_most(chat, other):
    chat.provider.always(by_model(m=[replies.text("Hello", latency=40)], b=[other]))
    client = chat.wrap(retry=Retry(deadline=60), fallbacks=[Fallback(model="b")])
    assert [(await chat.record(client)).text for _ in range(20)][1:] == ["Hello"] * 19


async def test_a_middlewares_change_of_model_is_kept(chat):
    async def cheaper(call, next):
        return await next(call.with_body(model="cheap"))

    chat.provider.script(faults.auth(), "Hello")
    await chat.ask(chat.wrap(middleware=[cheaper], fallbacks=[Fallback(elsewhere(chat))]))
    assert [each.model for each in chat.provider.requests] == ["cheap", "cheap"]


async def test_a_rate_limited_fallback_does_not_wait_behind_a_first_target_that_is_down(chat):
    chat.provider.script("Hello", faults.overloaded(), faults.rate_limited(10))
    chat.provider.always(lambda request: "Hello" if request.model == "b" else faults.overloaded())
    client = chat.wrap(
        breaker=tryspan.Breaker(failures=1), retry=Retry(max_attempts=30), fallbacks=[Fallback(model="b")]
    )
    await chat.ask(client)
    assert (await chat.record(client)).target == 1
    assert 10 <= chat.provider.clock.elapsed < 12
