"""Makes the arguments of an approved call those that the approver saw or entered."""

import copy
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

Arguments: TypeAlias = dict[str, Any]

MASK = "**********"  # How pydantic shows a secret.
ENTERED = object()  # In what is expected, a value that validation may yet convert.


def with_defaults(value: Any, schema: Any, root: Any = None) -> Any:
    """With those that a tool's JSON schema gives for what the model left out."""
    if not isinstance(schema, dict):
        return value
    root = root or schema
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return with_defaults(value, root.get("$defs", {}).get(name), root)
    if len(kinds := [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]) == 1:
        return with_defaults(value, kinds[0], root)
    if isinstance(value, list):
        return [with_defaults(one, schema.get("items"), root) for one in value]
    if not isinstance(value, dict):
        return value
    known = {name: one for name, one in schema.get("properties", {}).items() if one is not True}
    given = {name: with_defaults(one, known.get(name), root) for name, one in value.items()}
    return given | {
        name: one["default"]
        for name, one in known.items()
        if name not in given and one and "default" in one
    }


def holders(arguments: Arguments) -> dict[str, Arguments]:
    """For each name that a form can set, the dict that has it: a tool may take an object."""
    objects = [one for one in reversed(arguments.values()) if isinstance(one, dict)]
    return {name: holder for holder in (*objects, arguments) for name in holder}


def approved(
    sent: Arguments, schema: Arguments, seen: Arguments, entered: Mapping[str, Any]
) -> tuple[Arguments, Arguments]:
    """What to give the tool, and what to expect of that once it is validated.

    It starts from what the model sent, since what was seen has been converted, or masked.
    """
    given = _pinned(copy.deepcopy(sent), seen, with_defaults(sent, schema))
    expected = copy.deepcopy(seen)
    places = dict.fromkeys(schema.get("properties", ()), expected) | holders(expected)
    for name in entered.keys() & places.keys():
        holder, value = places[name], entered[name]
        shown = holder.get(name)
        if value == shown or (value in (None, "") and shown in (None, "")):
            continue
        target = given
        if holder is not expected:
            outer = next(key for key, one in expected.items() if one is holder)
            if not isinstance(given.get(outer), dict):
                given[outer] = copy.deepcopy(seen[outer])
            target = given[outer]
        target[name], holder[name] = value, ENTERED
    return given, expected


def _pinned(sent: Arguments, seen: Arguments, usual: Arguments) -> Arguments:
    """Adds the defaults that were seen and might not come again: of a factory, or of old code."""
    for name, value in seen.items():
        if name not in sent:
            if (name not in usual or usual[name] != value) and MASK not in json.dumps(value):
                sent[name] = value
        elif isinstance(value, dict) and isinstance(sent[name], dict):
            _pinned(sent[name], value, usual[name])
    return sent


def matches(expected: Any, actual: Any) -> bool:
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(
            matches(one, actual[name]) for name, one in expected.items()
        )
    return expected is ENTERED or bool(_unordered(expected) == _unordered(actual))


def _unordered(value: Any) -> Any:
    """A set is shown as a list, in an order that differs between processes."""
    if isinstance(value, dict):
        return {name: _unordered(value[name]) for name in sorted(value)}
    return sorted(map(_unordered, value), key=repr) if isinstance(value, list) else value
