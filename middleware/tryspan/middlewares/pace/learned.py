"""The rate that a provider's 429s teach, for one key and model. Nothing here guesses from the size of a request.

A single 429 may be about its own request, or chance, so it delays no other call. Several in a row show a limit, and
so does one whose headers say that nothing is left. Sending then pauses, for longer as the refusals go on, and resumes
with a gap between requests. Each request narrows the gap, ever faster, until it is gone or the limit is met again.
"""

from __future__ import annotations

from typing import NamedTuple

MEMORY_SECONDS = 120.0
_FIRST_GAP, _LEAST_GAP, _LEAST_PAUSE = 0.25, 1e-4, 0.1
_CAUTION = 1.3  # times the gap at which requests have been getting through
_NARROWING = 0.005  # for each request since the last refusal: the gap halves in about 17
_ROUND_TRIPS_TO_NARROW = 8
_TRIAL_REQUESTS = 3
_DENSE = 0.6  # the share of the requests in a run that must be refused
_LEAST_RUN, _MOST_RUN = 2, 8
_UNKNOWN_ROOM = 10**9


class Refusal(NamedTuple):
    """One 429."""

    number: int
    """Of the request, among those of its key and model."""
    seconds: float
    told: float | None
    """The wait that it asks for."""
    under_way: int
    """How many other requests were out when it came."""
    had_room: bool
    """It was sent ahead of its turn, because another request had ended."""
    none_left: bool


class Rate(NamedTuple):
    sent: int = 0
    """How many requests have gone, which is also the number of the latest."""
    sent_at: float = 0.0
    next_at: float = 0.0
    gap: float = 0.0
    """Seconds between two requests. 0: they are not paced."""
    measured_from: float = 0.0
    taken: int = 0
    """How many of the requests sent since `measured_from` were not refused."""
    run_needed: int = 4
    """How many refusals in a row show a limit. It grows where lone ones are common."""
    room: int = _UNKNOWN_ROOM
    """The fewest requests under way at any 429, in case the limit is on concurrency. 0: it is known not to be."""
    room_uses: int = 0
    """How many requests went early because fewer than `room` were under way."""

    # The latest run of refusals. `first` and `last` are numbers of requests.
    first: int = 0
    last: int = -1
    refusals: int = 0
    began: float = 0.0
    heard_at: float = 0.0
    round_trip: float = 0.0
    told_until: float = 0.0
    is_limit: bool = False

    @property
    def is_refusing(self) -> bool:
        """Nothing has been sent since the limit was met."""
        return self.is_limit and self.sent <= self.last

    @property
    def is_unsure(self) -> bool:
        """The next request may well be refused, so it had better not be a call's last."""
        return self.refusals > 0 and self.sent < self.last + _TRIAL_REQUESTS

    def wait(self, now: float, *, is_last: bool) -> float:
        """Seconds until the next turn. A call's last attempt leaves a margin, or waits for room."""
        margin = 4 if self.room and self.room_uses >= _TRIAL_REQUESTS else 0.5
        return self.next_at - now + self.gap * margin * is_last

    def has_room(self, now: float, under_way: int, *, is_last: bool) -> bool:
        is_fit_for_trial = not is_last and now >= self.sent_at + 2 * self.round_trip
        return under_way < self.room < _UNKNOWN_ROOM and (self.room_uses >= _TRIAL_REQUESTS or is_fit_for_trial)

    def after_sending(self, now: float, *, had_room: bool) -> Rate:
        if not self.gap:
            start, taken = (now, 0) if now - self.sent_at > 1 else (self.measured_from, self.taken)  # a new burst
            return Rate(self.sent + 1, now, now, 0.0, start, taken + 1, *self[6:])
        # Narrow no faster than 429s can come back, or many requests would pass the limit before the first is heard.
        narrowing = min(
            _NARROWING * (self.sent - self.last), self.gap / (_ROUND_TRIPS_TO_NARROW * self.round_trip or 1)
        )
        gap = step = self.gap if had_room else self.gap * max(1 - narrowing, 0.5)
        if self.is_refusing:  # one request goes ahead, and the rest wait to see whether it is refused
            step = max(gap, 2 * self.round_trip)
        elif self.sent == self.last:  # test a single 429 with two close requests: a real limit refuses one
            step = min(gap / 4, 2 * self.round_trip)
        return self._replace(
            sent=self.sent + 1,
            sent_at=now,
            next_at=now + step,
            gap=gap if gap > _LEAST_GAP else 0.0,
            taken=self.taken + 1,
            room_uses=self.room_uses + had_room,
        )

    def after_count(self, now: float, number: int, left: int, seconds: float) -> Rate:
        """The answer to request `number` says how many were left. If they have all gone since, go on gently."""
        if self.gap or left > self.sent - number:
            return self
        gap = min(seconds, _FIRST_GAP)
        return self._replace(gap=gap, next_at=now + gap, last=self.sent - 1, measured_from=now, taken=0)

    def after_refusal(self, now: float, refusal: Refusal, max_wait: float) -> Rate:
        rate = self._with_refusal(now, refusal)
        if not rate.is_limit:
            if not refusal.none_left and rate.refusals < max(rate.run_needed, _DENSE * (rate.last - rate.first + 1)):
                # Not known to be a limit yet. Only spread out the retries of requests that were refused together.
                return rate._replace(next_at=now, gap=rate.gap or rate.round_trip * (rate.refusals > 2))
            rate = rate._slowed(now, refusal.told)
        lasted, told = now - rate.began, refusal.told
        if max(lasted, told or 0.0) > max_wait:
            return rate._replace(next_at=now, gap=0.0)  # too long to queue for, so let calls fail as without Pace
        # At first, pause for less than Retry-After, which may be meant for one large request alone.
        pause = max(min(lasted, 1.0), lasted / 4) if told is None else lasted
        pause = min(max(pause, rate.gap, _LEAST_PAUSE), max_wait if told is None else told)
        return rate._replace(next_at=now + pause, last=rate.sent)

    def _with_refusal(self, now: float, refusal: Refusal) -> Rate:
        """Added to the latest run, or as the start of another. Refusals come back in any order."""
        rate, number, sent_at = self, refusal.number, now - refusal.seconds
        is_later = sent_at >= rate.heard_at
        is_sparse = 2 * (rate.refusals + 1) < number - rate.first + 1
        is_apart = number > rate.last + (1 if rate.is_limit else 2) and (is_later or is_sparse)
        # Refusals scattered over a burst must not hide the unbroken run that follows it.
        follows_burst = is_sparse and not rate.is_limit and number > rate.last and sent_at > rate.began
        if not rate.refusals or is_apart or follows_burst:
            if rate.refusals and is_apart and is_later and not rate.is_limit:  # that run was chance
                rate = rate._replace(gap=rate.gap / 2, run_needed=min(rate.run_needed + 2, _MOST_RUN))
            rate = rate._replace(first=number, last=number, refusals=0, began=now, is_limit=False)
        return rate._replace(
            taken=rate.taken - (sent_at >= rate.measured_from),
            room=0 if refusal.had_room or refusal.none_left else min(rate.room, refusal.under_way),
            first=min(rate.first, number),
            last=max(rate.last, number),
            refusals=rate.refusals + 1,
            heard_at=now,
            round_trip=min(refusal.seconds, 1.0),
            told_until=now + (refusal.told or 0.0),
        )

    def _slowed(self, now: float, told: float | None) -> Rate:
        """Slow down to a little under the rate that has been getting through, but by no more than half."""
        seconds = now - self.measured_from
        most = max(2 * self.gap, _LEAST_PAUSE, min(_FIRST_GAP, 2 * (told or _FIRST_GAP)))
        gap = min(most, max(seconds / max(self.taken, 1) * _CAUTION, 1e-3))
        if not self.gap or seconds < 2 * self.round_trip:
            gap = max(gap, self.round_trip)  # a burst only shows the provider's bucket, not its rate
        run_needed = max(self.run_needed - 1, _LEAST_RUN)
        return self._replace(gap=gap, is_limit=True, measured_from=now, taken=0, run_needed=run_needed)
