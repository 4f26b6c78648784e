"""The traversal that `values` and `plain_json` share. It enforces the limits, and says where."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

from django_agents.core.conversion import plain_form
from django_agents.core.errors import AgentsError, InvalidArgument, LimitExceeded
from django_agents.core.names import quoted, type_name

MAX_DEPTH = 100
# Python can be set to refuse integers of more than 640 digits, which this stays well under.
MAX_PLAIN_INT_BITS = 1024
# Steps of a path that have no subscript.
A_KEY = object()
A_MEMBER = object()
INSIDE = object()  # Of a secret.

_LONGEST_PATH = 12
_MIN_CACHED_SIZE = 1000

dump = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class Attribute(str):
    """A step of a path that is written with a dot."""


class Refusal(Exception):
    """Aborts a traversal. Containers add themselves as it unwinds, so success builds no path."""

    def __init__(self, error: type[AgentsError], problem: str, *, whole: bool = False) -> None:
        self.error = error
        self.problem = problem
        self.whole = whole  # the error is about the whole value, so it has no path
        self.path: list[tuple[object, object]] = []  # (container, step), innermost first

    def passes_attribute_of(self, instance: object) -> None:
        """Say that the dict which it has just left stood for the attributes of `instance`."""
        if self.path and type(name := self.path[-1][1]) is str:
            self.path[-1] = (instance, Attribute(name))

    def explain(self, what: str) -> AgentsError:
        seen = set()
        steps: list[object] = []
        for container, step in reversed(self.path):
            # A cycle shows as a breach of the depth or size limit.
            if id(container) in seen:
                return InvalidArgument(
                    f"{_path(what, steps)} refers back to a {type_name(container)} that contains "
                    "it. Break the cycle."
                )
            seen.add(id(container))
            steps.append(step)
        return self.error(f"{what if self.whole else _path(what, steps)} {self.problem}")


def _path(what: str, steps: list[object]) -> str:
    path = what
    for step in steps[:_LONGEST_PATH]:
        if step is A_KEY or step is A_MEMBER:
            return f"{path} has a {'key' if step is A_KEY else 'member'} that"
        if step is INSIDE:
            return f"{path} is a Secret that holds something that"
        if type(step) is Attribute:
            path += f".{quoted(step)[1:-1]}"
        else:
            path += f"[{_subscript(plain_form(step))}]"
    return path + ("[...]" if len(steps) > _LONGEST_PATH else "")


def _subscript(key: object) -> str:
    if isinstance(key, str):
        return quoted(key)
    try:
        return quoted(repr(key))[1:-1]
    except ValueError:  # an integer too long to print
        return "..."


class Packed(NamedTuple):
    container: object  # Held, so that nothing else gets its id.
    depth: int
    size: int
    contents: list[Any]


class Packer(ABC):
    """Turns one value into a tree that `json` writes without loss, and that into text."""

    __slots__ = ("large", "limit", "remaining")
    size_advice: ClassVar[str]

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.remaining = limit
        # By id. Lists that share sublists would otherwise take exponential time to walk.
        self.large: dict[int, Packed] = {}

    def encode(self, value: object, what: str) -> str:
        try:
            text = dump(self.pack(value, 0))
            if len(text) > self.limit:
                raise self.too_large()
        except Refusal as refusal:
            raise refusal.explain(what) from None
        return text

    @abstractmethod
    def pack(self, value: Any, depth: int) -> Any:
        """The tree for `value`, which lies inside `depth` containers."""

    def spend(self, size: int) -> None:
        """Count a lower bound of the text's size, so that enormous input is refused early."""
        self.remaining -= size
        if self.remaining < 0:
            raise self.too_large()

    def too_large(self) -> Refusal:
        problem = f"is larger than the limit of {self.limit:,} bytes as JSON. {self.size_advice}"
        return Refusal(LimitExceeded, problem, whole=True)

    def enter(self, container: Collection[Any], depth: int) -> None:
        if depth >= MAX_DEPTH:
            problem = f"is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it."
            raise Refusal(LimitExceeded, problem)
        self.spend(len(container) + 1)  # commas and brackets

    def pack_items(self, items: Collection[Any], depth: int) -> list[Any]:
        if self.large and (known := self._cached(items, depth)):
            return known
        remaining = self.remaining
        self.enter(items, depth)
        packed: list[Any] = []
        try:
            for item in items:
                packed.append(self.pack(item, depth + 1))
        except Refusal as refusal:
            step = A_MEMBER if isinstance(items, set | frozenset) else len(packed)
            refusal.path.append((items, step))
            raise
        if remaining - self.remaining > _MIN_CACHED_SIZE:
            self.large[id(items)] = Packed(items, depth, remaining - self.remaining, packed)
        return packed

    def pack_pairs(self, mapping: dict[Any, Any], depth: int) -> list[tuple[Any, Any]]:
        if self.large and (known := self._cached(mapping, depth)):
            return known
        remaining = self.remaining
        self.enter(mapping, depth)
        pairs = []
        try:
            for key, item in mapping.items():
                step = A_KEY
                packed_key = self.pack_key(key, depth + 1)
                step = key
                pairs.append((packed_key, self.pack(item, depth + 1)))
        except Refusal as refusal:
            refusal.path.append((mapping, step))
            raise
        if remaining - self.remaining > _MIN_CACHED_SIZE:
            self.large[id(mapping)] = Packed(mapping, depth, remaining - self.remaining, pairs)
        return pairs

    def _cached(self, container: object, depth: int) -> list[Any] | None:
        known = self.large.get(id(container))
        if known is None or depth > known.depth:  # Deeper down, it might pass the limit.
            return None
        self.spend(known.size)
        return known.contents

    def pack_key(self, key: Any, depth: int) -> Any:
        return self.pack(key, depth)


def merged_keys() -> Refusal:
    problem = "has keys or members that are equal once they are plain values. Keep one of each."
    return Refusal(InvalidArgument, problem)
