"""A script: the steps still to play, and the requests that have come."""

from __future__ import annotations

import json
import re
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import cast

from ..core.clock import Clock
from ..providers.dialect import Dialect
from ..providers.routes import PROVIDERS, route_of
from .clock import FakeClock
from .faults import overloaded
from .playback import Playback
from .step import Received, Step
from .wire import Wire

Answer = Step | str
Responder = Callable[[Received], Answer]


class ScriptExhausted(AssertionError):
    """A request came, and the script had no step left."""


class Script:
    def __init__(self, *steps: Answer | Responder, clock: Clock | None = None) -> None:
        self.clock = clock or FakeClock()
        self.requests: list[Received] = []
        self._steps: deque[Answer | Responder] = deque()
        self._otherwise: Answer | Responder | None = None
        self._down: dict[str, Answer | Responder] = {}
        self._playbacks: list[Playback] = []
        self._failures: list[AssertionError] = []
        self._lock = threading.RLock()
        self.script(*steps)

    def script(self, *steps: Answer | Responder) -> None:
        """Add steps, one for each request. A function is given the request and returns the step."""
        self._steps += map(_checked, steps)

    def always(self, step: Answer | Responder) -> None:
        """Answer this way whenever the script has no step left."""
        self._otherwise = _checked(step)

    def down(self, provider: str, fault: Answer | Responder | None = None) -> None:
        """Fail every request to a provider or a host, as overloaded or with `fault`. They use up no step."""
        self._down[_place(provider)] = _checked(fault or overloaded())

    def up(self, provider: str) -> None:
        self._down.pop(_place(provider), None)

    @property
    def open_replies(self) -> int:
        """How many replies were started and not closed."""
        return sum(not playback.closed for playback in self._playbacks)

    def verify(self) -> None:
        """Raise if the script ever ran out or a request went astray, though the code under test swallowed that."""
        failures, self._failures = self._failures, []
        if failures:
            raise type(failures[0])(*failures[0].args)

    def fail_test(self, error: AssertionError) -> AssertionError:
        """Keep `error` for `verify`, and give it back to be raised."""
        self._failures.append(error)
        return error

    async def play(
        self,
        method: str,
        url: str,
        content: bytes,
        headers: Mapping[str, str],
        key: str | None,
        limit: float,
        blocking: bool,
    ) -> Playback:
        route = route_of(method, url, "")
        body = None
        with suppress(ValueError):
            body = json.loads(content)
        fields = body if isinstance(body, dict) else {}
        model, stream = route.model or fields.get("model"), route.stream or fields.get("stream") is True
        dialect, target = cast(Dialect, route.dialect), route.target
        api = dialect.api
        provider = target.provider or (api.provider if api else "")
        request = Received(
            method, url, body, model, stream, self.clock.now(), key, headers, content, provider, api and api.name
        )
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            given = self._down.get(target.host, self._down.get(provider))
            if given is None:
                given = self._steps.popleft() if self._steps else self._otherwise
            if given is None:
                message = f"the script has no step left for request {number}, {method} {route.path}"
                raise self.fail_test(ScriptExhausted(message))
            step = given(request) if callable(given) else given
        wire = Wire(Step(step) if isinstance(step, str) else step, request, dialect, number)
        playback = Playback(wire, self.clock, blocking)
        await playback.head(limit)
        self._playbacks.append(playback)
        return playback


def _place(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f'name a provider or a host, such as "openai"; not {type(name).__name__}')
    name = name.lower()
    known = name if name in PROVIDERS else next((each for each in PROVIDERS if each.endswith(f".{name}")), None)
    if not (known or re.fullmatch(r"localhost|[\w-]+(\.[\w-]+)+", name)):
        raise ValueError(f"{name!r} is neither a host's name nor one of {', '.join(PROVIDERS)}")
    return known or name


def _checked(step: Answer | Responder) -> Answer | Responder:
    if getattr(step, "__module__", "") in (f"{__package__}.faults", f"{__package__}.replies"):
        raise TypeError(f"call the function to get a step: {getattr(step, '__name__', '')}()")
    if not (isinstance(step, Step | str) or callable(step)):
        raise TypeError(f"a step is a string, or comes from `replies` or `faults`; not {type(step).__name__}")
    return step
