"""Building replies and events with pydantic's validator, where that gives what the SDK would build."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from ...http.shipped import LIBRARIES, is_shipped

Build = Callable[[Any], Any]
_REPLIES = frozenset({"ChatCompletion", "ChatCompletionChunk", "Message", "Response"})
_builders: dict[tuple[int, object], tuple[Any, Build | None]] = {}


def build(cast_to: Any, original: Build, data: Any) -> Any:
    """The SDK builds the first of each kind. If validation gives the very same object, it takes over from there."""
    tag = data.get("type") if type(data) is dict else None
    key = id(cast_to), tag if type(tag) is str else None
    if (known := _builders.get(key)) is None:
        theirs = original(data)
        _learn(key, cast_to, data, theirs)
        return theirs
    if fast := known[1]:
        try:
            return fast(data)
        except (ValidationError, LookupError):
            pass
    return original(data)


def _is_reply(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__name__ in _REPLIES and kind.__module__.startswith(LIBRARIES)


def _learn(key: tuple[int, object], cast_to: Any, data: Any, theirs: Any) -> None:
    kind, fast = type(theirs), None
    if kind is cast_to and _is_reply(kind):
        fast = _like_construct(kind)
    elif isinstance(theirs, BaseModel) and kind is not cast_to and str(key[1]).endswith("delta"):
        fast = _validator(kind)  # the SDK validates a member of a union too, once it has found which
    try:
        same = fast and _identical(fast(data), theirs)
    except (ValidationError, LookupError):
        return  # this one was odd; try with the next
    if len(_builders) < 1000:
        _builders[key] = cast_to, fast if same else None  # keeping `cast_to` keeps its id unique


def _validator(kind: type[BaseModel]) -> Build:
    kind.model_rebuild()
    validate = kind.__pydantic_validator__.validate_python
    return lambda data: validate(data, strict=True)  # lax would turn "12" into 12


def _like_construct(kind: type[BaseModel]) -> Build:
    validate, parts = _validator(kind), _constructed_parts(kind)
    floats = [name for name, field in kind.model_fields.items() if field.annotation is float]

    def fast(data: Any) -> Any:
        model = validate(data)
        for name in floats:
            if model.__dict__[name] != data[name]:
                raise LookupError  # the SDK keeps an integer that no float equals
        _unset_extras([model], parts)
        return model

    return fast


def _constructed_parts(kind: type[BaseModel]) -> tuple[Any, ...]:
    """The fields that the SDK builds without validation: a model or a list of them, in no union."""
    parts = []
    for name, field in kind.model_fields.items():
        many = get_origin(field.annotation) is list
        inner = get_args(field.annotation)[0] if many else field.annotation
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            parts.append((name, many, _constructed_parts(inner)))
    return tuple(parts)


def _unset_extras(models: list[Any], parts: tuple[Any, ...]) -> None:
    """Where the SDK does not validate, unknown fields are kept but do not count as set."""
    for model in models:
        if extra := model.__pydantic_extra__:
            if "_fields_set" in extra:
                raise LookupError  # the SDK takes that one for an argument
            model.__pydantic_fields_set__.difference_update(extra)
        for name, many, inner in parts:
            part = model.__dict__[name]
            if many or inner or part.__pydantic_extra__:
                _unset_extras(part if many else [part], inner)


def _identical(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, BaseModel):
        return (
            ours == theirs and ours.model_fields_set == theirs.model_fields_set and _identical(vars(ours), vars(theirs))
        )
    if isinstance(ours, dict | list):
        pairs = (
            zip(ours.values(), theirs.values(), strict=False)
            if isinstance(ours, dict)
            else zip(ours, theirs, strict=False)
        )
        return bool(ours == theirs) and all(_identical(*pair) for pair in pairs)
    return bool(ours == theirs)


def process_data(original: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    cast_to = kwargs.get("cast_to")
    if not (_is_reply(cast_to) and is_shipped(original)) or getattr(client, "_strict_response_validation", True):
        return original(*args, **kwargs)
    return build(cast_to, lambda _: original(*args, **kwargs), kwargs.get("data"))
