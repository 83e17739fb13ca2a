"""Whether other threads are still on their way to a wait, so that a fake clock must not move on yet."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Container
from types import FrameType

POLL_SECONDS = 0.001
_WAITS = {  # by module and function
    *(("threading", name) for name in ("wait", "join", "_wait_for_tstate_lock")),
    ("concurrent.futures.thread", "_worker"),
    ("selectors", "select"),
}
_SECONDS_IN_A_WAIT = 0.003  # for a thread that has just been woken to show it
_SECONDS_ELSEWHERE = 0.05  # in `time.sleep` or on a socket, say
_SECONDS_AT_MOST = 2.0

_Position = tuple[int, int]


class OtherThreads:
    """No thread says when it is about to wait. One that has not moved for a moment is taken to be waiting."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[_Position, float]] = {}
        self._busy_since: dict[int, float] = {}

    def are_idle(self, on_the_clock: Container[int]) -> bool:
        """Ask again after `POLL_SECONDS` if not. Threads that are `on_the_clock` are known to wait."""
        now, frames, seen, busy = time.monotonic(), _frames(), {}, {}
        for thread in threading.enumerate():
            ident = thread.ident or 0
            if thread is threading.current_thread() or ident in on_the_clock:
                continue
            frame = frames.get(ident)
            position = (id(frame), frame.f_lasti) if frame else (0, 0)  # with no frame, it is starting or foreign
            before, since = self._seen.get(ident, (None, now))
            seen[ident] = position, since if before == position else now
            if now - seen[ident][1] < _seconds_to_show_idle(frame):
                busy[ident] = self._busy_since.get(ident, now)
        self._seen, self._busy_since = seen, busy
        return all(now - since > _SECONDS_AT_MOST for since in busy.values())  # it is busy with other work

    def expect_moves(self) -> None:
        """A thread has come to the clock, and whatever started it may have woken others too."""
        self._seen.clear()


def _seconds_to_show_idle(frame: FrameType | None) -> float:
    """`Thread.start` waits too, but only for the new thread to run, so on a busy machine it merely looks idle."""
    caller = frame
    while caller and caller.f_globals is vars(threading):
        if caller.f_code.co_name == "start":
            return _SECONDS_AT_MOST
        caller = caller.f_back
    if frame is None or (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _WAITS:
        return _SECONDS_ELSEWHERE
    is_a_poll = frame.f_locals.get("timeout") == 0  # an event loop with work to do
    return _SECONDS_ELSEWHERE if is_a_poll else _SECONDS_IN_A_WAIT


def _frames() -> dict[int, FrameType]:
    """On Python 3.11, a collection inside this call can deadlock (CPython issue 106883)."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if was_enabled:
            gc.enable()
