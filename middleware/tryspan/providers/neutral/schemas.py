"""Whether an API can enforce a JSON schema. One that it cannot is never made weaker."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ...core.errors import Skipped
from ...core.json_values import as_dict, as_text
from ...core.values import Json

_HOLD_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_HOLD = ("items", "prefixItems", "anyOf", "allOf", "oneOf", "not", "additionalProperties", "if", "then", "else")


def nodes_of(schema: Any) -> Iterator[Json]:
    """The schema and all those inside it. A property that is called `minimum` is no keyword."""
    todo = [schema]
    while todo:
        node = todo.pop()
        if type(node) is list:
            todo += node
        elif type(node) is dict:
            yield node
            for keyword, value in node.items():
                if keyword in _HOLD:
                    todo.append(value)
                elif keyword in _HOLD_BY_NAME:
                    todo += as_dict(value).values()


def require_none_of(keywords: frozenset[str], node: Json) -> None:
    if not keywords.isdisjoint(node):
        raise Skipped(f"this API cannot enforce {min(keywords.intersection(node))} in a schema")


def require_closed(node: Json) -> None:
    kind = node.get("type")
    is_object = kind == "object" or "properties" in node or (type(kind) is list and "object" in kind)
    if is_object and node.get("additionalProperties") is not False:
        raise Skipped("this API cannot enforce a schema with an object that allows other properties")


def require_no_recursion(schema: Json) -> None:
    named = {f"#/{place}/{name}": each for place in _HOLD_BY_NAME for name, each in as_dict(schema.get(place)).items()}
    refers_to = {name: {as_text(node.get("$ref")) for node in nodes_of(each)} for name, each in named.items()}
    refers_to["#"] = {as_text(node.get("$ref")) for node in nodes_of(schema)}
    try:
        TopologicalSorter(refers_to).prepare()
    except CycleError:
        raise Skipped("this API cannot enforce a recursive schema") from None


def object_schema(parameters: Json | None) -> Json:
    """For an API that wants the type spelt out, also for a function with no parameters."""
    if parameters and "type" in parameters:
        return parameters
    return {"type": "object", "properties": {}, **(parameters or {})}
