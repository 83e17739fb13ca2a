"""Fuzz the stream parser and the dialects with atheris: `python run.py bench fuzz [-max_total_time=120]`.

A good reply, with some values and bytes changed, goes through a chain. Only `tryspan.Error` may come out.
"""

import json
import logging
import sys
from contextlib import suppress
from math import inf

import atheris

with atheris.instrument_imports(include=["tryspan"]):
    import tryspan
    from tryspan import Chain, Classify, Keys, Pace, StreamGuard, drive
    from tryspan.testing import ScriptedTransport, call_to, faults, replies

PATHS = [
    "/chat/completions",
    "/responses",
    "/v1/messages",
    "/m:streamGenerateContent",
    "/m:generateContent",
    "/embeddings",
]
UNSCRIPTED = ["/model/m/invoke-with-response-stream", "/images/generations", "/m:embedContent"]
STEPS = [
    replies.tool_call("f", {"a": 1}, text="one two").replace(reasoning="Hmm"),
    faults.error_in_stream("Hi"),
    faults.quota_exhausted(),
]
NAMES = """error type code status message details metadata usage index delta content choices tool_calls function custom
    finish_reason x_groq response output item input candidates parts functionCall promptFeedback blockReason""".split()  # noqa: SIM905
VALUES = [None, True, 0, -1, 1.5, inf, 10**30, "", "error", "stop", "\ud83c", "429", [], [[]], [{}], {}, {"type": []}]
HEADERS = [
    "retry-after",
    "retry-after-ms",
    "x-request-id",
    *(f"x-ratelimit-{name}-requests" for name in ("limit", "remaining", "reset")),
]


def good_reply(path, step, stream):
    request = json.dumps({"model": "m", "stream": stream, "input": "?"}).encode()
    playback = drive(ScriptedTransport(step).play("POST", f"http://x{path}", request, {}, None, inf, True))
    return playback.status, list(iter(lambda: drive(playback.read(inf)), b""))


SEEDS = [
    (path, stream, *good_reply(path, step, stream))
    for path in PATHS
    for step in STEPS
    for stream in (False, True)
    if not (stream and "embed" in path)
]
SEEDS += [(path, *SEEDS[1][1:]) for path in UNSCRIPTED]


def bend(piece, data):
    """Put an odd value somewhere in the piece's JSON."""
    head, brace, rest = piece.partition(b"{")
    with suppress(ValueError):
        root = place = json.loads(brace + rest)
        while inner := [
            each for each in (place.values() if type(place) is dict else place) if type(each) in (dict, list)
        ]:
            if not data.ConsumeIntInRange(0, 3):
                break
            place = data.PickValueInList(inner)
        value = json.loads(json.dumps(data.PickValueInList(VALUES)))
        place.append(value) if type(place) is list else place.update({data.PickValueInList([*place, *NAMES]): value})
        return head + json.dumps(root).encode() + (b"\n\n" if head else b"")
    return piece


def one_input(given):
    data = atheris.FuzzedDataProvider(given)
    path, stream, status, pieces = data.PickValueInList(SEEDS)
    pieces, headers = list(pieces), {}
    for _ in range(data.ConsumeIntInRange(0, 8)):
        index, how = data.ConsumeIntInRange(0, len(pieces) - 1), data.ConsumeIntInRange(0, 7)
        if how == 0:
            at = data.ConsumeIntInRange(0, len(pieces[index]))
            pieces[index : index + 1] = pieces[index][:at] + data.ConsumeBytes(6), pieces[index][at + 1 :]
        elif how == 1:
            pieces.insert(index, data.PickValueInList(pieces))
        elif how == 2:
            headers[data.PickValueInList(HEADERS)] = data.ConsumeBytes(8).decode("latin-1")
        else:
            pieces[index] = bend(pieces[index], data)
    transport = ScriptedTransport(replies.http(status, content=list(filter(None, pieces)), headers=headers))
    chain = Chain([Keys(["sk-fuzz-key"]), Pace(), StreamGuard(), Classify()], transport, clock=transport.clock)
    call = call_to(f"http://x{path}", {"model": "m", "stream": stream})
    call = call.replace(request=call.request.replace(streams=stream or "tream" in path))
    with suppress(tryspan.Error):
        reply = chain.run_sync(call)
        while reply.body and drive(reply.body.read()):
            pass
    if transport.open_replies:
        raise AssertionError("a reply was left open")


if __name__ == "__main__":
    logging.getLogger("tryspan").warning = lambda *said: sys.exit(f"a listener raised: {said}")
    atheris.Setup([sys.argv[0], "-max_total_time=120", "-len_control=0", "-max_len=128", *sys.argv[1:]], one_input)
    atheris.Fuzz()
