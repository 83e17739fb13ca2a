"""Taking a long conversation around the SDK's walk of a request, through its public `extra_body`.

The walk follows type hints in Python, and leaves plain data as it is. It is most of the SDK's time on a long request.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, get_args, get_type_hints

from typing_extensions import is_typeddict

from ...http.origins import is_shipped, runs_as_shipped
from ..seam import Hook

_LEAST_ITEMS = 3  # fewer are walked as quickly as they are checked
_SEE_THE_BODY = "post", "request", "_prepare_options", "_build_request"


def around_the_walk(*names: str) -> Hook:
    """For a resource's method that does nothing with these arguments but send them."""

    def hook(original: Any, resource: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        long = [name for name in names if type(given := kwargs.get(name)) is list and len(given) >= _LEAST_ITEMS]
        extra = kwargs.get("extra_body")
        if not long or not (extra is None or type(extra) is dict) or not _nobody_watches(original, resource):
            return original(*args, **kwargs)
        params, walk = _walk_of(original.__module__)
        moved = {name: _walked(name, kwargs[name], params, walk) for name in long if _is_sent_as_given(params, name)}
        # An empty list keeps each field's place in the body.
        return original(*args, **{**kwargs, **{name: [] for name in moved}, "extra_body": {**moved, **(extra or {})}})

    return hook


def _nobody_watches(original: Any, resource: Any) -> bool:
    """Someone's patch or override would look for the messages where they usually are."""
    if not (is_shipped(original) and is_shipped(_walk_of(original.__module__)[1])):
        return False
    client = getattr(resource, "_client", None)
    return getattr(getattr(resource, "_post", None), "__self__", None) is client and runs_as_shipped(
        client, *_SEE_THE_BODY
    )


def _walk_of(module_name: str) -> tuple[Any, Any]:
    """The type of a resource's request, and the function that walks it."""
    names = vars(import_module(module_name))
    params = names.get("completion_create_params") or names.get("response_create_params")
    kind = getattr(params, "CompletionCreateParams", None) or getattr(params, "ResponseCreateParams", None)
    return kind, names.get("maybe_transform")


def _walked(name: str, items: list[Any], params: Any, walk: Callable[..., Any]) -> list[Any]:
    """What the SDK would make of `items`. It is given only those that are not plain data, such as its own messages."""
    if (copy := _plain_copy(items)) is not None:
        return list(copy)
    copies = [_plain_copy(item) for item in items]
    odd = [item for item, each in zip(items, copies, strict=True) if each is None]
    walked = iter(walk({name: odd}, get_args(params)[0])[name])
    return [next(walked) if each is None else each for each in copies]


def _plain_copy(value: Any) -> Any:
    """None unless it is made of built-in types alone. marshal checks and copies that many times faster than a loop."""
    try:
        return marshal.loads(marshal.dumps(value))
    except ValueError:
        return None


@cache
def _is_sent_as_given(params: Any, field: str) -> bool:
    """Whether nothing under this field is renamed or reformatted on its way out."""
    try:
        variants, seen = get_args(params), set()
        todo = [get_type_hints(each, include_extras=True)[field] for each in variants]
        while todo:
            hint = todo.pop()
            if type(hint).__name__ == "PropertyInfo" and (hint.alias or hint.format):
                return False
            todo += get_args(hint)
            is_alias = type(hint).__name__ == "TypeAliasType"
            if (is_alias or is_typeddict(hint)) and hint not in seen:  # either may contain itself
                seen.add(hint)
                todo += [hint.__value__] if is_alias else get_type_hints(hint, include_extras=True).values()
    except (TypeError, AttributeError, KeyError, NameError):
        return False
    return bool(variants)
