"""`Classify` reads errors and whole replies, and states what they mean. It never acts."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

from ..core.body import Body
from ..core.call import Call, Reply
from ..core.errors import Fault, over_limit
from ..core.layer import Layer, Next
from ..core.values import COMPLETED, Category, Failure, State
from ..streams.watched import WatchedBody

MAX_ERROR_BYTES = 1024 * 1024
MAX_ANSWER_BYTES = 256 * 1024 * 1024
_ERROR_BODY_SECONDS = 2.0  # the status alone will do, so a body that stalls does not hold up the retry
_LEAST_ERROR_BODY_SECONDS = 0.25


@dataclass(frozen=True)
class Classify(Layer):
    place = "Classify"
    judges = True

    async def __call__(self, call: Call, next: Next) -> Reply:
        reply = await next(call)
        if reply.failure or reply.status is None:
            return reply
        if reply.status >= 300:
            return await _error(call, reply, reply.status)
        if call.stream:
            return reply if call.dialect.guarded else _watched(call, reply)
        inference = bool(call.dialect.operation)
        content, failure = await _read(reply, call.answer_by, MAX_ANSWER_BYTES if inference else inf)
        outcome = None if failure else COMPLETED
        if (inference or call.dialect.reads_replies) and not failure:
            outcome, failure = call.dialect.read_whole(content, call.request.body)
            if outcome.state is State.ACCEPTED and not call.dialect.may_be_queued(call.request.body or {}):
                failure = Failure(
                    Category.PROTOCOL, "the server sent an unfinished answer to a request that was to wait for it"
                )
            if failure and (key := reply.credential or call.credential):
                content = key.scrub(content)
                failure = call.dialect.read_whole(content, call.request.body)[1] or failure
        reply = reply.replace(body=None, content=content, outcome=outcome)
        return call.failed(reply, call.with_retry_hints(failure, reply)) if failure else reply


def _watched(call: Call, reply: Reply) -> Reply:
    if not (reply.body and (watcher := call.dialect.watcher(reply.headers))):
        return reply
    scrub = key.scrub if (key := reply.credential or call.credential) else bytes
    return reply.replace(body=WatchedBody(reply.body, watcher, reply.attempt, scrub))


async def _error(call: Call, reply: Reply, status: int) -> Reply:
    seconds = _ERROR_BODY_SECONDS
    if status == 429 and call.retry_hooks:  # leave time for the retry
        seconds = min(seconds, max(call.retry_hooks.rate_limit_time_left(call) / 4, _LEAST_ERROR_BODY_SECONDS))
    until = min(call.answer_by, call.clock.now() + seconds)
    content, broke = await _read(reply, until, MAX_ERROR_BYTES)
    headers = reply.headers
    if key := reply.credential or call.credential:
        content = key.scrub(content)
        if broke and not call.dialect.is_whole(content):
            content = content[: -len(key.secret)]  # the cut may have gone through an echo of the key
        headers = {name: key.scrub_text(value) for name, value in headers.items()}
    content = content[:MAX_ERROR_BYTES]
    failure = call.with_retry_hints(call.dialect.read_error(status, headers, content), reply)
    return call.failed(reply.replace(content=content, headers=headers), failure)


async def _read(reply: Reply, until: float, limit: float) -> tuple[bytes, Failure | None]:
    """As much of the body as could be had, and what went wrong if that is not all of it."""
    body: Body | None = reply.body
    if body is None:
        return reply.content, None
    pieces, size = [], 0
    try:
        while piece := await body.read(until):
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                raise over_limit("body_bytes", int(limit), size)
    except Fault as fault:
        is_error = (reply.status or 0) >= 300
        return b"".join(pieces) if is_error else b"", fault.failure
    return b"".join(pieces), None
