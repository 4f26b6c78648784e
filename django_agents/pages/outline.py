"""Reads stored values for display, without the project's classes or keys."""

from dataclasses import dataclass
from typing import Any

from django_agents.core import secrets, values


class Fields(dict[str, Any]):
    """Stands for a dataclass, a pydantic model or a named tuple."""

    name: str
    __hash__ = object.__hash__  # type: ignore[assignment]  # It may be a key, or in a set.

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={one!r}' for name, one in self.items())})"


@dataclass(frozen=True, eq=False)
class Word:
    """Stands for a member of an enum, a secret, or the like of a URL."""

    exact: str
    plain: str

    def __repr__(self) -> str:
        return self.exact

    def __str__(self) -> str:
        return self.plain


def _name(path: str) -> str:
    return path.partition(":")[2]


def _fields(body: list[Any]) -> Fields:
    fields = Fields(body[1])
    fields.name = _name(body[0])
    return fields


def _member(body: list[Any]) -> Word:
    path, name, *value = body
    if name is None:
        return Word(f"{_name(path)}({value[0]!r})", str(value[0]))
    return Word(f"{_name(path)}.{name}", name.replace("_", " ").capitalize())


_DECODER = values.decoder_with(
    {
        values.OBJECT: _fields,
        values.ENUM: _member,
        values.PYDANTIC: lambda body: Word(f"{_name(body[0])}({body[1]!r})", str(body[1])),
        values.SECRET: lambda token: Word(secrets.MASKED, "********"),
    }
)


def read(encoded: str) -> Any:
    return values.decode(encoded, _DECODER)


def as_python(value: Any, indent: str = "", width: int = 80) -> str:
    """Like `pprint.pformat`, which cannot break the line of a `Fields`."""
    if len(indent) + len(line := repr(value)) <= width or not value:
        return line
    inner = indent + "  "
    if isinstance(value, Fields):
        opening, closing = f"{value.name}(", ")"
        items = [f"{name}={as_python(one, inner)}" for name, one in value.items()]
    elif isinstance(value, dict):
        opening, closing = "{", "}"
        items = [f"{key!r}: {as_python(one, inner)}" for key, one in value.items()]
    elif isinstance(value, list | tuple | set):
        opening, closing = line[0], line[-1]
        items = [as_python(one, inner) for one in value]
    else:
        return line
    return "".join([f"{opening}\n", *(f"{inner}{item},\n" for item in items), indent, closing])
