"""The VCR recipe of docs/testing.md records a real exchange, keeps keys out of the cassette, and replays it."""

import re
from pathlib import Path

import pytest
from support.loopback import serve
from support.sdks import KEYS, OWN_KEY, Sdk
from vcr.errors import CannotOverwriteExistingCassetteException

import tryspan
from tryspan.testing import faults, replies

PAGE = Path(__file__).parents[2] / "docs/testing.md"


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"^```python\n(import vcr\n.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S)
    exec(code, recipe := {})
    return recipe["recorder"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_recording_has_no_key_and_replays_without_the_server(sdk, recorder, stream):
    async def ask(url, keys):
        client = sdk.wrap_at(url, keys=keys)
        with recorder.use_cassette("answer.yaml"), tryspan.operation() as operation:
            assert await sdk.ask(client, stream=stream) == "From the server"
        await sdk.close(client)
        return operation.calls[0]

    quotes_the_key = faults.auth()
    sdk.provider.script(quotes_the_key, replies.text("From the server", headers={"set-cookie": "session=private"}))
    with serve(lambda http: http.play(sdk.provider)) as server:
        recorded = await ask(server.url, KEYS[:2])
    cassette = Path("cassettes/answer.yaml").read_text(encoding="utf-8")
    assert [attempt.category for attempt in recorded.attempts] == ["auth", None]
    assert "server" in cassette and "!!binary" not in cassette  # or a search of its text would prove nothing
    assert not [secret for secret in (*KEYS, OWN_KEY, "session=private") if secret in cassette]

    replayed = await ask(server.url, ["sk-any-other-key"])
    assert (replayed.state, replayed.usage, replayed.request_id) == ("completed", recorded.usage, recorded.request_id)
    assert len(server.requests) == 2


async def test_a_changed_request_is_neither_replayed_nor_sent(sync, provider, spans, recorder):
    chat = Sdk("chat", sync, provider, spans)
    provider.always("From the server")
    with serve(lambda http: http.play(provider)) as server:
        client = chat.wrap_at(server.url)
        with recorder.use_cassette("answer.yaml"):
            await chat.ask(client)
        with recorder.use_cassette("answer.yaml"), pytest.raises(CannotOverwriteExistingCassetteException):
            await chat.ask(client, temperature=0)
        await chat.close(client)
    assert len(server.requests) == 1
