"""The benchmarks' provider: a fast HTTP server on loopback, in a process of its own.

It speaks every API through `tryspan.testing`'s formats. The model's name sets the size of the answer, as in
"words-400", "tool-400" or "vectors-1536". A `Weather`, sent to /control, sets what goes wrong.
"""

import asyncio
import base64
import json
import random
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from math import inf

import tryspan
from tryspan.testing import ScriptedTransport, replies

FALLBACK = "/fallback"
"""Requests under this path are always answered."""
HEADERS = {
    "date": "Fri, 01 Jan 2027 00:00:00 GMT",
    "server": "benchmark",
    "x-request-id": "req_0123456789abcdef",
    "openai-processing-ms": "212",
    "openai-version": "2020-10-01",
    "x-content-type-options": "nosniff",
}


@dataclass
class Weather:
    seed: int = 0
    latency: float = 0.0
    overloaded: float = 0.0
    """This and the next three are shares of the requests."""
    dies_early: float = 0.0
    cut_half_way: float = 0.0
    stalls: float = 0.0
    stall_seconds: float = 3.0
    outage: tuple[float, float] = (0.0, 0.0)
    """From and until, in seconds after the first request."""
    dead_keys: list[str] = field(default_factory=list)
    rate: float = 0.0
    """Requests a second for each key. 0: no limit."""
    burst: float = 10.0
    one_account: bool = False
    cookie: bool = False
    gap: float = 0.0
    """Seconds between the events of a stream. 0: they are written together."""


def words(count):
    return " ".join(f"word{n % 97}" for n in range(count))


@cache
def answer(path, model, stream):
    """The pieces of a good reply."""
    kind, _, size = model.partition("-")
    if kind == "vectors":
        vector = base64.b64encode(random.Random(0).randbytes(4 * int(size))).decode()
        data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(16)]
        return [
            json.dumps(
                {"object": "list", "model": model, "data": data, "usage": {"prompt_tokens": 9, "total_tokens": 9}}
            ).encode()
        ]
    step = replies.tool_call("note", {"text": words(int(size))}) if kind == "tool" else words(int(size))
    request = json.dumps({"model": model, "stream": stream, "stream_options": {"include_usage": True}}).encode()
    playback = tryspan.drive(ScriptedTransport(step).play("POST", f"http://x{path}", request, {}, None, inf, True))
    pieces = list(iter(lambda: tryspan.drive(playback.read(inf)), b""))
    return [each for piece in pieces for each in _like_real(piece)] if stream else pieces


def _like_real(piece):
    """With the extra fields that OpenAI sends, and tool arguments in small pieces."""
    head, _, data = piece.partition(b"data: ")
    if data.startswith(b"[DONE]"):
        return [piece]
    event = json.loads(data)
    if "choices" in event:
        event = {"usage": None, **event, "service_tier": "default", "system_fingerprint": "fp_1", "obfuscation": "x7Qa"}
    elif event.get("type", "").endswith(".delta"):
        event["obfuscation"] = "x7Qa"
    calls = (event.get("choices") or [{}])[0].get("delta", {}).get("tool_calls")
    function = calls[0]["function"] if calls else {}
    text, frames = function.get("arguments", ""), []
    for start in range(0, len(text) or 1, 7):
        function["arguments"] = text[start : start + 7]
        frames.append(b"%bdata: %b\n\n" % (head, json.dumps(event, separators=(",", ":")).encode()))
    return frames


def chunked(pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


def head(status, headers):
    lines = "".join(f"{name}: {value}\r\n" for name, value in {**HEADERS, **headers}.items())
    return f"HTTP/1.1 {status} X\r\n{lines}transfer-encoding: chunked\r\n\r\n".encode()


def whole(status, body, headers=None):
    return head(status, {"content-type": "application/json", **(headers or {})}) + chunked(
        [json.dumps(body).encode(), b""]
    )


def error(status, code, headers=None):
    return whole(status, {"error": {"message": code, "type": code, "code": code}}, headers)


class Server:
    def __init__(self):
        self.connections = 0
        self.begin(Weather())

    def begin(self, weather):
        self.weather, self.counts, self.buckets, self.started = weather, Counter(), {}, None
        self.chance = random.Random(weather.seed)

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                path = first.split()[1].partition("?")[0]
                if path == "/control":
                    writer.write(whole(200, {**self.counts, "connections": self.connections - 1}))
                    if body:
                        self.begin(Weather(**json.loads(body)))
                else:
                    await self.reply(
                        writer, path, headers.get("authorization", "").removeprefix("Bearer "), json.loads(body)
                    )
        self.connections -= 1
        writer.close()

    async def reply(self, writer, path, key, body):
        now, healthy = time.monotonic(), path.startswith(FALLBACK)
        weather = Weather(latency=self.weather.latency) if healthy else self.weather
        self.started = self.started or now
        self.counts["fallback" if healthy else "requests"] += 1
        shares = [weather.overloaded, weather.dies_early, weather.cut_half_way, weather.stalls]
        (fate,) = self.chance.choices(["overloaded", "dies", "cut", "stalls", "fine"], [*shares, 1 - sum(shares)])
        if weather.outage[0] <= now - self.started < weather.outage[1]:
            fate = "overloaded"
        if key in weather.dead_keys:
            return writer.write(error(401, "invalid_api_key"))
        if fate == "overloaded":
            return writer.write(error(503, "server_is_overloaded"))
        limits = self.take(weather, key, now)
        if "retry-after-ms" in limits:
            self.counts["rate_limited"] += 1
            return writer.write(error(429, "rate_limit_exceeded", limits))
        if delay := weather.latency + weather.stall_seconds * (fate == "stalls"):
            await asyncio.sleep(delay)
        stream = bool(body.get("stream")) or ":stream" in path
        pieces = answer(path, body.get("model") or path.rpartition("/")[2].partition(":")[0], stream)
        if fate in ("dies", "cut"):
            pieces = pieces[: 1 if fate == "dies" else len(pieces) // 2] if stream else [pieces[0][:20]]
        cookie = {"set-cookie": "visit=0123456789abcdef; path=/; HttpOnly"} if weather.cookie else {}
        start = head(200, {"content-type": "text/event-stream" if stream else "application/json", **limits, **cookie})
        if not weather.gap:
            return writer.write(start + chunked([*pieces, b""]))
        writer.write(start)
        for piece in (*pieces, b""):
            writer.write(chunked([piece]))
            time.sleep(weather.gap)  # asyncio's timers are too coarse, and this mode serves one client
        return None

    def take(self, weather, key, now):
        """A token bucket, and OpenAI's headers for it."""
        if not weather.rate:
            return {}
        account = "all" if weather.one_account else key
        level, at = self.buckets.get(account, (weather.burst, now))
        level = min(weather.burst, level + (now - at) * weather.rate)
        refused = {"retry-after-ms": f"{(1 - level) / weather.rate * 1000 + 1:.0f}"} if level < 1 else {}
        level -= not refused
        self.buckets[account] = level, now
        return {
            "x-ratelimit-limit-requests": int(weather.rate * 60),
            "x-ratelimit-remaining-requests": int(level),
            "x-ratelimit-reset-requests": f"{(weather.burst - level) / weather.rate * 1000 + 0.5:.0f}ms",
            **refused,
        }


def control(url, weather=None):
    """The counts so far. With a `weather`, start afresh under it."""
    with urllib.request.urlopen(url + "/control", json.dumps(asdict(weather)).encode() if weather else b"") as reply:
        return Counter(json.load(reply))


@contextmanager
def running():
    """Gives the URL of a new provider."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


async def main():
    server = await asyncio.start_server(Server().serve, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
