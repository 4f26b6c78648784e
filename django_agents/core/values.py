"""Values as ASCII JSON text that gives back an equal value of the same type on any database.

Each type that JSON lacks is written as an object with one key, such as `{"$date": ...}`. Stored
values outlive releases. Add tags, but never change what an existing one means.
"""

import json
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from math import isfinite
from typing import Any, TypeAlias

from django_agents.core import classes, instances, secrets
from django_agents.core.conf import conf
from django_agents.core.conversion import hint_for, plain_form
from django_agents.core.errors import InvalidType, UnknownValue, UnreadableValue
from django_agents.core.names import quoted, type_name
from django_agents.core.packing import (
    INSIDE,
    MAX_PLAIN_INT_BITS,
    Packer,
    Refusal,
    dump,
    merged_keys,
)
from django_agents.core.plain_json import read_json, strict_decoder
from django_agents.core.scalars import SCALARS, SURROGATE_SEAM, normalize
from django_agents.core.secrets import Secret

Readers: TypeAlias = Mapping[str, Callable[[Any], Any]]

OBJECT = "$object"  # [class, fields], then any other attributes and any unset fields.
ENUM = "$enum"  # [class, name], or [class, None, value] for a member that has no name.
PYDANTIC = "$pydantic"  # [class, scalar]
SECRET = "$secret"  # A Fernet token of its value's text.
COLLECTIONS: dict[type, str] = {
    tuple: "$tuple",
    set: "$set",
    frozenset: "$frozenset",
    dict: "$dict",
}


def _read_collection(kind: type, body: Any) -> Any:
    if type(body) is not list or (kind is dict and any(type(p) is not list for p in body)):
        raise ValueError(f"malformed {COLLECTIONS[kind]}")
    value = kind(body)
    if len(value) != len(body):
        raise ValueError(f"repeats in a {COLLECTIONS[kind]}")
    return value


def _read_object(body: Any) -> Any:
    fields, attributes, unset = [*body[1:], (), ()][:3]
    parts = instances.Parts(dict(fields), dict(attributes), list(unset))
    return instances.put_together(classes.find(body[0]), parts)


def _read_secret(token: Any) -> Secret[Any]:
    try:
        return Secret(decode(secrets.decrypt(token)))
    except UnreadableValue as error:
        # The original has the plain text in its frames, and perhaps in its message.
        is_unknown = isinstance(error, UnknownValue)
        problem = UnknownValue(str(error)) if is_unknown else ValueError(f"malformed {SECRET}")
    raise problem


_BUILT_IN: Readers = {
    **{scalar.tag: scalar.read for scalar in SCALARS.values()},
    **{tag: partial(_read_collection, kind) for kind, tag in COLLECTIONS.items()},
}
# These need the project's classes or keys.
_TYPED: Readers = {
    OBJECT: _read_object,
    ENUM: lambda body: instances.member_of(classes.find(body[0]), *body[1:]),
    PYDANTIC: lambda body: instances.from_scalar(classes.find(body[0]), body[1]),
    SECRET: _read_secret,
}
_OPENINGS = [f'{{"{tag}":' for tag in _TYPED]


def _looks_tagged(node: dict[str, Any]) -> bool:
    return len(node) == 1 and next(iter(node)).startswith("$")


def decoder_with(typed: Readers) -> json.JSONDecoder:
    readers = {**_BUILT_IN, **typed}

    def revive(node: dict[str, Any]) -> Any:
        """The value that a JSON object stands for, given that its contents are revived already."""
        if not _looks_tagged(node):
            return node
        [(tag, body)] = node.items()
        if tag not in readers:
            raise ValueError("an unknown tag, perhaps of a newer release")
        return readers[tag](body)

    return strict_decoder(revive)


_UNTAGGED = strict_decoder()
_TAGGED = decoder_with(_TYPED)
_KEYLESS = decoder_with({**_TYPED, SECRET: Secret})  # Each secret holds its token.
BUILT_IN_ONLY = decoder_with(dict.fromkeys(_TYPED, lambda body: object()))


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


def decode(text: str, decoder: json.JSONDecoder = _TAGGED) -> Any:
    """The value that `encode` was given."""
    if text == "null":
        return None
    if isinstance(text, str) and "\N{REPLACEMENT CHARACTER}" in text:  # `encode` gives ASCII.
        raise UnreadableValue(f"The stored text {quoted(text)} has bytes that are not UTF-8.")
    return read_json(decoder if isinstance(text, str) and "$" in text else _UNTAGGED, text)


def same(text_a: str, text_b: str) -> bool:
    """Whether the values are equal and of the same types throughout. NaN equals NaN."""
    return text_a == text_b or _canonical(decode(text_a), True) == _canonical(decode(text_b), True)


def canonical(text: str) -> str:
    """A form to hash, shared by the values that are the `same` but for their secrets.

    A hash of those could be guessed at, and a keyed one would change with the key.
    """
    return _canonical(decode(text, _KEYLESS), False)


def is_typed(text: str) -> bool:
    """Whether it holds an instance of a class or a secret, which the first release cannot read."""
    return "$" in text and any(opening in text for opening in _OPENINGS)


def check_known(row: object) -> None:
    """Raise `UnknownValue` now, before code that is given this row has done half of its work."""
    for name in ("payload", "result", "snapshot", "details", "metadata"):
        if is_typed(vars(row).get(f"encoded_{name}", "")):
            getattr(row, name)


def has_secret(text: str) -> bool:
    return f'{{"{SECRET}":' in text


def is_built_in(value: object) -> bool:
    """Whether it can be stored, and read again without the project's classes or keys."""
    try:
        return not is_typed(encode(value))
    except InvalidType:
        return False


class _ValuePacker(Packer):
    __slots__ = ("owner", "unwrapped")
    size_advice = (
        "Keep large data in a model or a file and pass its key, "
        'or raise DJANGO_AGENTS["MAX_VALUE_BYTES"].'
    )

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.unwrapped = False
        self.owner: type | None = None  # The class whose fields are being packed.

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
            return self._pack_other(value, depth)
        return self._pack_tagged(value)

    def _pack_dict(self, value: dict[Any, Any], depth: int) -> Any:
        pairs = self.pack_pairs(value, depth)
        try:
            node = dict(pairs)
            "".join(node)
        except TypeError:  # the quickest way to learn that some key is not text
            return {"$dict": pairs}
        return {"$dict": pairs} if len(node) < len(pairs) or _looks_tagged(node) else node

    def _pack_tagged(self, value: Any) -> Any:
        kind = type(value)
        if kind is bytes:
            self.spend(len(value))
        tag, write, _ = SCALARS[kind]
        body = write(value)
        counted = kind in (bytes, int) or type(body) is not str
        self.spend(len(tag) + 5 + (0 if counted else len(body)))
        return {tag: body}

    def _pack_other(self, value: Any, depth: int) -> Any:
        kind = type(value)
        # In a field, a choice keeps the type that its class has declared.
        is_declared = self.owner is not None and isinstance(value, Enum)
        if not is_declared and (plain := plain_form(value)) is not value:
            self.unwrapped = True
            return self.pack(plain, depth)
        if kind is Secret:
            return {SECRET: self._encrypt(value, depth)}
        if issubclass(kind, Enum):
            name = instances.name_of(value)
            body = [name] if name else [None, value.value]
            return {ENUM: self.pack_items([classes.path_of(value), *body], depth)}
        if instances.has_fields(kind):
            return {OBJECT: self._pack_object(value, depth)}
        is_in_a_model = hasattr(self.owner, "__pydantic_fields__")
        is_pydantics = is_in_a_model or hasattr(kind, "__get_pydantic_core_schema__")
        if is_pydantics and (scalar := instances.to_scalar(value)) is not None:
            return {PYDANTIC: self.pack_items([classes.path_of(value), scalar], depth)}
        problem = f"is of type {type_name(value)}, which cannot be stored. {hint_for(value)}"
        raise Refusal(InvalidType, problem)

    def _pack_object(self, value: Any, depth: int) -> list[Any]:
        path = self.pack(classes.path_of(value), depth)
        fields, attributes, unset = instances.take_apart(value)
        if name := instances.missing_field(type(value), fields):
            raise Refusal(InvalidType, f"has no {quoted(name)}, which its class requires.")
        outer, self.owner = self.owner, type(value)
        try:
            body = [path, self._pack_dict(fields, depth), self._pack_dict(attributes, depth), unset]
        except Refusal as refusal:
            refusal.passes_attribute_of(value)
            raise
        self.owner = outer
        return body if unset else body[: 3 if attributes else 2]

    def _encrypt(self, secret: Secret[Any], depth: int) -> str:
        self.enter((), depth)
        encrypt, problem = secrets.encrypter(), None
        try:
            token = encrypt(dump(self.pack(secret.reveal(), depth + 1)))
        except Refusal as refusal:
            # Its path would name keys, and an error tracker would read its frames' variables.
            problem = Refusal(refusal.error, refusal.problem, whole=refusal.whole)
            problem.path.append((secret, INSIDE))
        if problem is not None:
            raise problem
        self.spend(100)
        return token


def _canonical(value: Any, with_secrets: bool) -> str:
    kind, of = type(value), partial(_canonical, with_secrets=with_secrets)
    if kind is dict:
        parts = sorted([f"{of(key)}:{of(item)}" for key, item in value.items()])
    elif kind in (set, frozenset):
        parts = sorted(map(of, value))
    elif kind in (list, tuple):
        parts = list(map(of, value))
    elif kind in SCALARS:
        parts = [dump(normalize(value))]
    elif value is None or kind is bool:
        return dump(value)
    elif kind is Secret:
        parts = [of(value.reveal())] if with_secrets else []
    elif issubclass(kind, Enum):
        parts = [of(instances.name_of(value) or [value.value])]
    elif instances.has_fields(kind):
        parts = [of(instances.identifying_fields(value))]
    else:
        parts = [of(instances.to_scalar(value))]
    # Without its module, so that a class can move, and without a generic one's arguments.
    return f"{kind.__name__.partition('[')[0]}({','.join(parts)})"
