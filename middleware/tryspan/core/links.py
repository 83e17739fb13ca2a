"""Connecting each middleware to the next, so that attempts and records stay right whatever a middleware does."""

from __future__ import annotations

from collections.abc import Sequence

from .body import JudgedBody
from .call import Call, Reply
from .errors import Fault
from .journal import Attempt
from .json_values import dumps, loads
from .layer import Layer, Middleware, Next
from .request import Request


def link(middlewares: Sequence[Middleware], last: Next) -> Next:
    """One function that takes a call through `middlewares` to `last`."""
    next = last
    for position in reversed(range(len(middlewares))):
        each = middlewares[position]
        if not isinstance(each, Layer):
            below = [layer for layer in middlewares[position:] if isinstance(layer, Layer)]
            next = _Extension(each, next, below)
        elif type(each).__call__ is not Layer.__call__:  # one that only listens needs no link
            next = _judge(each, next) if each.judges else _plain(each, next)
    return next


async def end_if_judged(reply: Reply) -> Reply:
    """Whichever layer first knows how an attempt went ends it, so that none depends on another being there."""
    attempt = reply.attempt
    if attempt and attempt.ended is None and (reply.failure or reply.outcome):
        if reply.failure and reply.status:
            attempt.headers, attempt.error_content = reply.headers, reply.content  # now without echoes of the key
        attempt.end(reply.outcome, reply.failure)
        if attempt.body:
            await attempt.body.close()
    return reply


def _plain(layer: Layer, next: Next) -> Next:
    run = layer.__call__
    return lambda call: run(call, next)


def _judge(layer: Layer, next: Next) -> Next:
    async def step(call: Call) -> Reply:
        return await end_if_judged(await layer(call, next))

    return step


class _Extension:
    """Runs a middleware of the user's, which may edit the body in place, abandon a reply or make its own."""

    def __init__(self, middleware: Middleware, next: Next, below: Sequence[Layer]) -> None:
        self._middleware, self._next = middleware, next
        self._judges = [layer for layer in below if layer.judges]
        # If only reply-reading layers are below, it runs for each request and may sign the bytes, which must then stay.
        self._per_request = len(self._judges) == len(below)

    async def __call__(self, call: Call) -> Reply:
        for layer in self._judges if self._per_request else ():
            call = layer.prepare(call)
        given, replies = _own_copy(call.request), list[Reply]()
        under_way: dict[object, list[Attempt]] = {}

        async def next(passed: Call) -> Reply:
            if not isinstance(passed, Call):
                raise TypeError(f"next takes the Call, not {type(passed).__name__}")
            passed = passed.replace(request=_as_sent(passed.request, given, call.request))
            replies.append(reply := await self._send_on(passed, under_way))
            return reply

        try:
            reply = await self._middleware(call.replace(request=given), next)
        except Fault as fault:  # from `call.sleep`, or from a body that it read
            return call.failed(Reply(), fault.failure) if fault.failure.sent else call.held_back(fault.failure)
        if not isinstance(reply, Reply):
            raise TypeError(f"the middleware {self._middleware!r} returned {type(reply).__name__}, not a Reply")
        if not any(_says_the_same(reply, each) for each in replies):
            reply = await self._judged(call, reply)
        if self._per_request and reply.failure and not reply.attempt:
            # The layers above learn from the attempt, such as which key was refused.
            failed = [each.attempt for each in replies if each.attempt and each.failure]
            return reply.replace(attempt=failed[-1]) if failed else reply
        return reply

    async def _send_on(self, call: Call, under_way: dict[object, list[Attempt]]) -> Reply:
        """`under_way` has the attempts of each `next` of this middleware that has not returned."""
        made = under_way[this := object()] = list[Attempt]()
        try:
            reply = await self._next(call.replace(on_attempt=(*call.on_attempt, made.append)))
            if isinstance(reply.body, JudgedBody) and any(
                other is not made and all(each.ended is not None for each in other) for other in under_way.values()
            ):
                await reply.body.read_ahead()  # the other may be queueing for the place that this stream holds
        except BaseException as error:
            for attempt in made:  # the middleware may catch this, and try again
                await attempt.abandon(error)
            if isinstance(error, Fault):
                return call.held_back(error.failure)
            raise
        finally:
            del under_way[this]
        for attempt in made:
            attempt.with_middleware = True
        return reply

    async def _judged(self, call: Call, reply: Reply) -> Reply:
        if not isinstance(reply.content, bytes):
            raise TypeError(f"the content of a Reply must be bytes, not {type(reply.content).__name__}")
        attempt = reply.attempt if reply.attempt and reply.attempt.journal is call.journal else None
        if reply.failure:
            return await end_if_judged(call.failed(reply.replace(attempt=attempt), reply.failure))
        headers = {name.lower(): value for name, value in reply.headers.items()}
        made = Reply(reply.status or 200, headers, reply.content, reply.body, native=reply.native if attempt else None)

        async def answer(_: Call) -> Reply:
            return made

        return await end_if_judged((await link(self._judges, answer)(call)).replace(attempt=attempt))


def _own_copy(request: Request) -> Request:
    """So that an edit in place reaches no other attempt, and no span of one that is over."""
    body = None if request.body is None else loads(request.content)
    return request.replace(body=body, headers=dict(request.headers))


def _as_sent(request: Request, given: Request, original: Request) -> Request:
    """`request` with its bytes and its JSON in agreement again, and out of the middleware's reach."""
    body, content = request.body, request.content
    if body is not None:
        written = dumps(body)  # compared as bytes, since True == 1 == 1.0
        unedited = body is given.body and (written == original.content or written == dumps(original.body))
        if not unedited and written != content and written != dumps(loads(content)):
            content = written
        body = original.body if content is original.content else loads(content)
    return request.replace(body=body, content=content, headers=dict(request.headers))


def _says_the_same(reply: Reply, other: Reply) -> bool:
    same_bytes = reply.content is other.content and reply.body is other.body
    same_verdict = reply.outcome is other.outcome and reply.failure is other.failure
    return same_bytes and same_verdict and reply.status == other.status
