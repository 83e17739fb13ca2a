"""The scripted provider, as an HTTP transport under real SDK clients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from math import inf
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast
from weakref import WeakSet

from ..core.clock import drive
from ..core.takeover import take_over
from ..http.deadlines import Timeouts
from ..http.proxy import unproxied, wiring_of
from ..http.responses import ByteStream, stream_class
from ..http.transport import credential_of, httpx_of
from ..providers.seam import seam_named, seam_of
from .playback import Playback
from .script import Script
from .unwrapped import watch_senders

if TYPE_CHECKING:
    from anthropic import Anthropic, AsyncAnthropic
    from google.genai import Client as Gemini
    from openai import AsyncOpenAI, OpenAI

C = TypeVar("C")
_KEY = "sk-scripted-provider-key"
_SCRIPTED: WeakSet[Any] = WeakSet()


class UnwrappedClient(AssertionError):
    """A client that tryspan does not wrap was about to send a real request."""


class FakeLLM(Script):
    """In a `with` block it takes over the transport and clock of every wrapped client, with fresh state."""

    def openai(self, **options: Any) -> OpenAI:
        """A bare client that talks to this provider. `options` go to its constructor."""
        return cast("OpenAI", self._client("openai", True, options))

    def async_openai(self, **options: Any) -> AsyncOpenAI:
        return cast("AsyncOpenAI", self._client("openai", False, options))

    def anthropic(self, **options: Any) -> Anthropic:
        return cast("Anthropic", self._client("anthropic", True, options))

    def async_anthropic(self, **options: Any) -> AsyncAnthropic:
        return cast("AsyncAnthropic", self._client("anthropic", False, options))

    def gemini(self, **options: Any) -> Gemini:
        """Its `.aio` is the async client."""
        return cast("Gemini", self._client("google.genai", True, options))

    def http_client(self, httpx: Any, blocking: bool) -> Any:
        """A client of the package `httpx` (or httpx2) whose requests all come here."""
        kind = httpx.Client if blocking else httpx.AsyncClient
        _SCRIPTED.add(made := kind(transport=_Transport(self, httpx), trust_env=False, follow_redirects=True))
        return made

    def allow(self, client: C) -> C:
        """Let a client that is not wrapped, and its copies, send real requests."""
        seam = seam_of(client)
        http, name = seam.sender_of(client)
        if wiring_of(http):
            raise TypeError(f"{name} is wrapped, and so always scripted; allow the client that it was made from")
        self._allowed.extend(map(unproxied, seam.http_clients_of(client)))
        return client

    def __enter__(self) -> Self:
        clients = cache(self.http_client)
        watch_senders()
        self._stack = ExitStack()
        self._stack.enter_context(
            take_over(
                clock=self.clock,
                http_client=lambda request, blocking: clients(httpx_of(request), blocking),
                check_sender=self._check_sender,
            )
        )
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._stack.close()
        if error is None:
            self.verify()

    @cached_property
    def _allowed(self) -> list[Any]:
        return []

    def _check_sender(self, http: Any, name: str) -> None:
        if not (
            wiring_of(http) or unproxied(http) in _SCRIPTED or any(unproxied(http) is each for each in self._allowed)
        ):
            advice = "wrap it with tryspan.wrap, or let it through with fake_llm.allow(client)"
            raise self.fail_test(
                UnwrappedClient(f"{name} is not wrapped, and was about to send a real request; {advice}")
            )

    def _client(self, package: str, blocking: bool, options: dict[str, Any]) -> Any:
        return seam_named(package).new_client(self.http_client, blocking, **{"api_key": _KEY, **options})


class _Transport:
    def __init__(self, script: Script, httpx: Any) -> None:
        self._script, self._httpx = script, httpx

    def handle_request(self, request: Any) -> Any:
        return drive(self._handle(request, b"".join(request.stream), blocking=True))

    async def handle_async_request(self, request: Any) -> Any:
        return await self._handle(request, b"".join([piece async for piece in request.stream]), blocking=False)

    async def _handle(self, request: Any, content: bytes, blocking: bool) -> Any:
        credential = credential_of(request)
        key, headers = credential.secret if credential else None, dict(request.headers)
        with _as_httpx_errors(self._httpx):
            playback = await self._script.play(
                request.method, str(request.url), content, headers, key, _limit(request), blocking
            )
        stream = stream_class(_Stream, self._httpx)(playback, request, self._httpx)
        return self._httpx.Response(playback.status, headers=playback.headers, stream=stream)

    def close(self, *_: object) -> None:
        pass

    async def aclose(self, *_: object) -> None:
        pass

    __enter__ = __exit__ = close
    __aenter__ = __aexit__ = aclose


class _Stream(ByteStream):
    def __init__(self, playback: Playback, request: Any, httpx: Any) -> None:
        self._playback, self._request, self._httpx = playback, request, httpx

    async def read(self) -> bytes:
        with _as_httpx_errors(self._httpx):
            return await self._playback.read(_limit(self._request))

    async def aclose(self) -> None:
        self._playback.closed = True


def _limit(request: Any) -> float:
    timeouts = request.extensions.get("timeout", {})
    seconds = timeouts.left("read") if isinstance(timeouts, Timeouts) else timeouts.get("read")
    return inf if seconds is None else seconds


@contextmanager
def _as_httpx_errors(httpx: Any) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise httpx.ReadTimeout("scripted silence") from None
    except EOFError:
        raise httpx.RemoteProtocolError("scripted cut") from None
    except ConnectionRefusedError:
        raise httpx.ConnectError("scripted refusal") from None
    except ConnectionError:
        raise httpx.ReadError("scripted reset") from None
