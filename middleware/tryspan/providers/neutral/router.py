"""What the routers of `wrap` and of `Client` share: when a call is translated, and how."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, cast

from ...core.call import Call
from ...core.errors import Skipped
from ...core.json_values import as_object, dumps
from ...core.request import Target
from ...core.values import Json
from ...middlewares.fallbacks import Fallback, Router
from ..dialect import Dialect
from .answers import translated_reply
from .api import OUR_MARK, Api
from .conversation import Conversation


class Translation(NamedTuple):
    """One call's request, in a target's API."""

    call: Call
    path: str
    body: Json
    conversation: Conversation

    def sent_as(self, fresh: Call) -> Call:
        """`fresh` is the call that the target's client has made of this."""
        if not fresh.dialect.guarded:
            raise Skipped("its client sends to a path whose answers tryspan cannot read")
        return fresh.replace(
            request=fresh.request.replace(is_translated=True, dropped=tuple(sorted(self.conversation.hints))),
            for_caller=partial(translated_reply, self.call, self.conversation),
        )


class TranslatingRouter(Router):
    def api_of(self, call: Call, fallback: Fallback) -> tuple[Api | None, Target]:
        """The API to translate to, or None to send the call as it is; and where it goes."""
        raise NotImplementedError

    def first(self, call: Call) -> Call:
        return without_translated(call)

    def translates(self, call: Call, fallback: Fallback) -> bool:
        return self.api_of(call, fallback)[0] is not None

    def check(self, call: Call, fallback: Fallback, *, thoroughly: bool = False) -> None:
        (api, target), own = self.api_of(call, fallback), dialect_of(call).api
        if api is None:
            super().check(call, fallback)
        elif own is None:
            raise Skipped("this kind of request is not translated")
        if own and call.dialect.stores_reply(call.request.body or {}) and not fallback.assume_stateless:
            is_elsewhere = target.origin != call.target.origin and not own.stores_unasked
            if api or is_elsewhere:
                raise Skipped(f"a later request may name this answer; {own.to_be_stateless}")
        if api and thoroughly:
            translate(call, api, target, "")


def dialect_of(call: Call) -> Dialect:
    return cast(Dialect, call.dialect)


def without_translated(call: Call) -> Call:
    api, body = dialect_of(call).api, call.request.body
    if not (changes := api and body and api.without_translated(body, call.request.content)):
        return call
    call, settings = call.with_body(**changes), [name for name, value in changes.items() if type(value) is not list]
    return call.replace(request=call.request.replace(dropped=(*call.request.dropped, *settings)))


def without_our_marks(call: Call, apis: Iterable[Api]) -> Call:
    """For a request that is not inference but holds a conversation, such as one to count its tokens."""
    content = call.request.content
    if OUR_MARK.encode() in content and (body := as_object(content.decode(errors="replace"))):
        for api in apis:
            if changes := api.without_translated(body, content):
                return call.replace(request=call.request.replace(content=dumps(body | changes)))
    return call


def translate(call: Call, api: Api, target: Target, model: str) -> Translation:
    """Raises `Skipped` if some meaning would be lost."""
    conversation = Conversation(call.dialect.prompt(call.request.body or {}))
    path, body = api.address(api.write(conversation, target.provider), model, call.stream, target)
    return Translation(call, path, body, conversation)
