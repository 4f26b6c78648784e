"""Values as ASCII JSON text that gives back an equal value of the same type on any database."""

from datetime import datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any

from django_agents.core.conf import conf
from django_agents.core.conversion import hint_for, plain_form
from django_agents.core.errors import InvalidType, UnreadableValue
from django_agents.core.names import quoted, type_name
from django_agents.core.packing import MAX_PLAIN_INT_BITS, Packer, Refusal, dump, merged_keys
from django_agents.core.plain_json import read_json, strict_decoder
from django_agents.core.value_tags import COLLECTIONS, SCALARS, SURROGATE_SEAM, looks_tagged, revive

_UNTAGGED = strict_decoder()
_TAGGED = strict_decoder(revive)


def encode(value: object, what: str = "value") -> str:
    """The text to store. An error names the path to the bad item, starting with `what`."""
    if value is None:
        return "null"
    packer = _ValuePacker(conf.max_value_bytes)
    text = packer.encode(value, what)
    if packer.unwrapped:
        # Unwrapping can make two keys equal. Find out now, rather than on every read.
        try:
            decode(text)
        except UnreadableValue:
            raise merged_keys().explain(what) from None
    return text


def decode(text: str) -> Any:
    """The value that `encode` was given."""
    if text == "null":
        return None
    if isinstance(text, str) and "\N{REPLACEMENT CHARACTER}" in text:  # `encode` gives ASCII.
        raise UnreadableValue(f"The stored text {quoted(text)} has bytes that are not UTF-8.")
    return read_json(_TAGGED if isinstance(text, str) and "$" in text else _UNTAGGED, text)


def same(text_a: str, text_b: str) -> bool:
    """Whether the values are equal and of the same types throughout. NaN equals NaN."""
    return text_a == text_b or canonical(text_a) == canonical(text_b)


def canonical(text: str) -> str:
    """A form to hash, shared by exactly the values that are the `same`. It is not decodable."""
    return _canonical(decode(text))


class _ValuePacker(Packer):
    __slots__ = ("unwrapped",)
    size_advice = (
        "Keep large data in a model or a file and pass its key, "
        'or raise DJANGO_AGENTS["MAX_VALUE_BYTES"].'
    )

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.unwrapped = False

    def pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.spend(len(value) + 2)
            if value.isascii() or not SURROGATE_SEAM.search(value):
                return value
        elif kind is int:
            bits = value.bit_length()
            self.spend(bits // 4 or 1)
            if bits <= MAX_PLAIN_INT_BITS:
                return value
        elif value is None or kind is bool or (kind is float and isfinite(value)):
            self.spend(3)
            return value
        elif kind is dict:
            return self._pack_dict(value, depth)
        elif kind is list:
            return self.pack_items(value, depth)
        elif kind in COLLECTIONS:
            items = self.pack_items(value, depth)
            return {COLLECTIONS[kind]: items if kind is tuple else sorted(items, key=dump)}
        elif kind not in SCALARS:
            return self.pack(self._unwrap(value), depth)
        return self._pack_tagged(value)

    def _pack_dict(self, value: dict[Any, Any], depth: int) -> Any:
        pairs = self.pack_pairs(value, depth)
        try:
            node = dict(pairs)
            "".join(node)
        except TypeError:  # the quickest way to learn that some key is not text
            return {"$dict": pairs}
        return {"$dict": pairs} if len(node) < len(pairs) or looks_tagged(node) else node

    def _pack_tagged(self, value: Any) -> Any:
        kind = type(value)
        if kind is bytes:
            self.spend(len(value))
        tag, write, _ = SCALARS[kind]
        body = write(value)
        counted = kind in (bytes, int) or type(body) is not str
        self.spend(len(tag) + 5 + (0 if counted else len(body)))
        return {tag: body}

    def _unwrap(self, value: object) -> Any:
        plain = plain_form(value)
        if plain is value:
            problem = f"is of type {type_name(value)}, which cannot be stored. {hint_for(value)}"
            raise Refusal(InvalidType, problem)
        self.unwrapped = True
        return plain


def _canonical(value: Any) -> str:
    kind = type(value)
    if kind is dict:
        parts = sorted([f"{_canonical(key)}:{_canonical(item)}" for key, item in value.items()])
    elif kind in (set, frozenset):
        parts = sorted(map(_canonical, value))
    elif kind in (list, tuple):
        parts = list(map(_canonical, value))
    elif kind in SCALARS:
        parts = [dump(_normalize(value))]
    else:
        return dump(value)
    return f"{kind.__name__}({','.join(parts)})"


def _normalize(value: Any) -> Any:
    """A scalar without what `==` ignores: trailing zeros, the sign of zero, the choice of zone."""
    if isinstance(value, float):
        value += 0.0
    elif isinstance(value, Decimal):
        if value.is_nan():
            return "nan"
        if value.is_finite():
            digits, exponent = f"{value:E}".split("E")
            return f"{digits.replace('.', '').rstrip('0')}E{exponent}" if value else "0"
    elif isinstance(value, datetime | time):
        day = value.toordinal() if isinstance(value, datetime) else 0
        wall = timedelta(day, value.second, value.microsecond, 0, value.minute, value.hour)
        offset = value.utcoffset()
        return [offset is None, SCALARS[timedelta].write(wall - (offset or timedelta()))]
    return SCALARS[type(value)].write(value)
