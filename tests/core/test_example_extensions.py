"""The retry loop, the cache and the signer of examples/ keep the contract, and every reply is judged."""

import inspect
import runpy
from pathlib import Path

import httpx2
import pytest
import test_contract as contract
from support.sdks import KEYS, MESSAGES, Sdk, done, items

import tryspan
from tryspan import Fallback, Reply, StreamGuard
from tryspan.testing import faults

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = {name: runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("own_retry", "cache", "signer")}
own_retry, Cache = NAMES["own_retry"]["own_retry"], NAMES["cache"]["Cache"]
sign, signature = NAMES["signer"]["sign"], NAMES["signer"]["signature"]
streaming = contract.streaming


@pytest.mark.parametrize("name", NAMES)
def test_each_is_short_and_uses_public_names(name):
    code = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8").partition("if __name__")[0]
    assert sum(bool(line.strip()) for line in code.splitlines()) < 30
    assert "._" not in code and "tryspan.core" not in code


class Extended(Sdk):
    def wrap(self, client=None, **options):
        middleware = [Cache(), *options.pop("middleware", ())]
        options = {"retry": own_retry, "attempt_middleware": [sign], **options}
        return super().wrap(client, middleware=middleware, **options)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(
            (name, {"stream": stream, "state": "refused", "when": "after"})
            for stream in (False, True)
            for name in (
                "an_answer_has_a_record_and_two_spans",
                "the_record_is_found_from_the_reply",
                "tool_calls_are_assembled",
                "a_refusal_or_truncation_is_named_and_not_retried",
                "the_deadline_bounds_the_whole_call",
                "a_bug_in_a_middleware_is_raised_as_itself",
            )
        ),
        ("a_permanent_fault_is_raised_at_once", {"category": "protocol"}),
        ("the_last_error_is_the_sdks_own_with_a_note_and_no_key", {}),
        ("a_stream_past_a_limit_is_refused", {}),
        *(("an_abandoned_stream_is_cancelled_once_and_freed", {"how": how}) for how in ("close", "drop", "operation")),
        *(
            ("a_stream_that_breaks_is_retried_before_output_and_raises_after", {"fault": fault, "category": category})
            for fault, category in [
                (faults.cut_stream, "stream_interrupted"),
                (faults.keep_alives, "timeout"),
                (faults.error_in_stream, "server_error"),
            ]
        ),
    ],
)
async def test_the_contract_holds_with_all_three(sdk, name, arguments):
    test = getattr(contract, f"test_{name}")
    wanted = {key: value for key, value in arguments.items() if key in inspect.signature(test).parameters}
    await test(Extended(sdk.api, sdk.sync, sdk.provider, sdk.spans), **wanted)


@streaming
async def test_an_own_loop_is_the_only_one_and_is_traced(sdk, stream, caplog):
    sdk.provider.script(faults.auth(), faults.overloaded(retry_after=3), faults.server_error(), faults.server_error())
    with caplog.at_level("DEBUG", "tryspan"):
        record = await sdk.record(sdk.wrap(retry=own_retry, keys=KEYS), stream)
    assert sdk.keys_used == [0, 1, 1, 1]
    assert [each.wait for each in record.attempts] == [0, 3, 1, None]
    call = sdk.spans.assert_call(state="failed", categories=["auth", "overloaded", "server_error", "server_error"])
    assert [each.wait for each in call.attempts[1:3]] == [3, 1]
    assert "overloaded" in caplog.text


@streaming
async def test_a_cache_hit_has_a_true_record(sdk, stream):
    sdk.provider.script(faults.invalid_request(), "Hello there")
    client = sdk.wrap(middleware=[Cache()])
    records = [await sdk.record(client, stream) for _ in range(3)]
    assert [(each.text, len(each.attempts)) for each in records] == [(None, 1), ("Hello there", 1), ("Hello there", 0)]
    assert records[1].usage and not records[2].usage
    assert await sdk.ask(client, stream) == "Hello there"
    assert [call.state for call in sdk.spans.calls] == ["failed", *["completed"] * 3]
    assert sdk.provider.open_replies == 0


async def test_a_cut_stream_is_not_cached_and_one_from_a_cache_fails(sdk):
    sdk.provider.script(faults.cut_stream("one two"), "one two three four five six seven eight")
    client = sdk.wrap(middleware=[cache := Cache()])
    assert ((await sdk.record(client, True)).state, cache) == ("failed", {})
    await sdk.ask(client, True)
    ((key, content),) = cache.items()
    cache[key] = content[: content.index(b"five")].rpartition(b"\n\n")[0] + b"\n\n"
    record = await sdk.record(client, True)
    assert (record.category, record.partial_text, record.attempts) == ("stream_interrupted", "one two three four ", ())


@streaming
@pytest.mark.parametrize("place", ["middleware", "attempt_middleware"])
async def test_a_reply_rebuilt_from_its_bytes_is_judged(sdk, stream, place):
    async def drain(call, next):
        reply = await next(call)
        content = reply.content
        while reply.body and (piece := await reply.body.read()):
            content += piece
        return Reply(status=200, content=content)

    sdk.provider.script("Hello there", faults.cut_stream("Hello"))
    client = sdk.wrap(**{place: [drain]}, retry=tryspan.Retry(max_attempts=1))
    record = await sdk.record(client, stream)
    assert (record.text, [each.state for each in record.attempts]) == ("Hello there", ["completed"])
    assert (await sdk.record(client, stream)).state == "failed"


@pytest.mark.parametrize(
    ("step", "stream", "expected"),
    [("Hi", False, ("Hi", None)), ("Hi", True, (None, "stream_interrupted")), (faults.auth(), False, (None, "auth"))],
    ids=["whole", "spent stream", "error"],
)
async def test_a_kept_reply_object_belongs_to_no_attempt(sdk, step, stream, expected):
    kept = []

    async def keep(call, next):
        kept.append(kept[0] if kept else await next(call))
        return kept[0]

    sdk.provider.script(step)
    client = sdk.wrap(middleware=[keep])
    first, second = await sdk.record(client, stream), await sdk.record(client, stream)
    assert (second.text, second.category, second.attempts, len(first.attempts)) == (*expected, (), 1)


@streaming
async def test_a_made_error_is_the_sdks_own(sdk, stream):
    async def refuse(call, next):
        return Reply(status=429, headers={"Retry-After": "7"}, content=b'{"error": {"message": "No"}}')

    record = await sdk.record(sdk.wrap(middleware=[refuse]), stream)
    assert (record.category, record.retry_after, record.attempts) == ("rate_limited", 7, ())


async def test_the_small_client_reads_from_a_cache(provider, sync):
    provider.always("one two three")
    kind, http = tryspan.Client if sync else tryspan.AsyncClient, provider.http_client(httpx2, sync)
    client = kind(model="m", http_client=http, middleware=[cache := Cache()], clock=provider.clock)
    for attempts in (1, 0):
        response, stream = await done(client.chat(MESSAGES)), client.stream_chat(MESSAGES)
        assert "".join(await items(stream)) == stream.response.content == response.content == "one two three"
        assert len(response.attempts) == len(stream.response.attempts) == attempts
    cache.update({key: content[: content.index(b"three")] for key, content in cache.items()})
    with pytest.raises(tryspan.StreamError):
        await items(client.stream_chat(MESSAGES))
    with pytest.raises(tryspan.Error):
        await done(client.chat(MESSAGES))


@streaming
async def test_a_signature_matches_the_bytes_and_the_key_on_the_wire(sdk, stream):
    async def edit(call, next):
        call.request.body["note"] = "é"
        return await next(call)

    sdk.provider.script(faults.auth(), faults.not_found(), faults.not_found(), "Hello")
    fallbacks = [Fallback(model="second"), Fallback(sdk.bare(api_key=KEYS[4]), model="third")]
    options = {"keys": KEYS[:2], "fallbacks": fallbacks, "stream": StreamGuard(ask_usage=True)}
    assert await sdk.ask(sdk.wrap(middleware=[edit], attempt_middleware=[sign], **options), stream) == "Hello"
    assert sdk.keys_used[::3] == [0, 4]
    for request in sdk.provider.requests:
        assert request.headers["x-signature"] == signature(request.key, request.content)
        assert request["note"] == "é"
        assert ("stream_options" in request.body) == (stream and sdk.api == "chat")
