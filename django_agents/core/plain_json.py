"""Plain JSON, for what browsers and database filters read: state, metadata, progress, frames."""

import json
from collections.abc import Callable
from math import isfinite
from typing import Any

from django.utils.datastructures import MultiValueDict

from django_agents.core.conversion import hint_for, plain_form
from django_agents.core.errors import (
    InvalidArgument,
    InvalidType,
    LimitExceeded,
    UnknownValue,
    UnreadableValue,
)
from django_agents.core.names import printable, quoted, type_name
from django_agents.core.packing import MAX_PLAIN_INT_BITS, Packer, Refusal, merged_keys

# Daphne drops a connection over a message of more than 1 MiB.
MAX_FRAME_BYTES = 1024 * 1024 - 1024
# State travels inside a frame.
MAX_STATE_BYTES = MAX_FRAME_BYTES - 4 * 1024


def encode(value: object, what: str, limit: int = MAX_FRAME_BYTES) -> str:
    """Compact ASCII text.

    Tuples become lists, and subclasses of JSON's types become those. As in a browser, a high
    surrogate followed by a low one is one character.
    """
    return _PlainPacker(limit).encode(value, what)


def decode(text: str) -> Any:
    """The value of strict JSON text, with no NaN or infinity in it."""
    return read_json(_DECODER, text)


def read_json(decoder: json.JSONDecoder, text: str) -> Any:
    """Decode `text`, with one kind of error for everything that can be wrong with it."""
    if not isinstance(text, str):
        raise UnreadableValue(f"Expected JSON text, not {type_name(text)}.")
    try:
        return decoder.decode(text)
    except UnknownValue:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        OSError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = printable(str(error)[:200])
        raise UnreadableValue(f"Cannot read the JSON text {quoted(text)}: {cause}") from error


def strict_decoder(object_hook: Callable[[dict[str, Any]], Any] | None = None) -> json.JSONDecoder:
    """A decoder without Python's leniency for NaN, Infinity and 1e999."""
    return json.JSONDecoder(object_hook=object_hook, parse_constant=_finite, parse_float=_finite)


def _finite(text: str) -> float:
    number = float(text)
    if not isfinite(number):
        raise ValueError(f"{text} is not a JSON number")
    return number


_DECODER = strict_decoder()


class _PlainPacker(Packer):
    __slots__ = ()
    size_advice = "Keep large data in a model or a file, and pass its key."

    def pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if issubclass(kind, str):
            self.spend(len(value) + 2)
            return value
        if value is None or issubclass(kind, (int, float)):
            self.spend(_size_of_literal(value))
            return value
        if issubclass(kind, dict) and not issubclass(kind, MultiValueDict):
            node = dict(self.pack_pairs(value, depth))
            if len(node) < len(value):
                raise merged_keys()
            return node
        if issubclass(kind, (list, tuple)):
            return self.pack_items(value, depth)
        plain = plain_form(value)
        if plain is value:
            problem = f"is of type {type_name(value)}, which is not plain JSON. {hint_for(value)}"
            raise Refusal(InvalidType, problem)
        return self.pack(plain, depth)

    def pack_key(self, key: Any, depth: int) -> Any:
        text = key if type(key) is str else plain_form(key)
        if not isinstance(text, str):
            problem = f"is of type {type_name(key)}. JSON keys are text: convert it with str()."
            raise Refusal(InvalidType, problem)
        return self.pack(text, depth)


def _size_of_literal(value: float | None) -> int:
    if isinstance(value, int):
        if value.bit_length() > MAX_PLAIN_INT_BITS:
            raise Refusal(LimitExceeded, "is too large for a JSON number. Pass it as text.")
        return value.bit_length() // 4 or 1
    if value is not None and not isfinite(value):
        raise Refusal(InvalidArgument, f"is {value}, which JSON has no number for. Use None.")
    return 3
