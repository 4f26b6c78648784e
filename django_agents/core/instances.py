"""Takes dataclasses, pydantic models, named tuples and enums apart, and puts them together again.

As in `copy`, no constructor or validator runs again. One that converts its input, or compares it
with the clock, could refuse what it once accepted.
"""

import dataclasses
import sys
from collections.abc import Callable
from enum import Enum
from functools import cache, cached_property, partial, reduce
from operator import or_
from types import MemberDescriptorType
from typing import Any, NamedTuple

from django.utils import functional

from django_agents.core.errors import UnknownValue
from django_agents.core.names import quoted
from django_agents.core.secrets import Secret

Default = Callable[[], Any] | None


class Parts(NamedTuple):
    fields: dict[str, Any]
    attributes: dict[str, Any]  # What it holds besides, such as what `__post_init__` has set.
    unset: list[str]  # The fields of a pydantic model that were left to their defaults.


def is_model(cls: type) -> bool:
    main = sys.modules.get("pydantic.main")  # Without it, there are no models.
    return hasattr(main, "BaseModel") and hasattr(cls, "__pydantic_fields_set__")


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_field_defaults")


def has_fields(cls: type) -> bool:
    if dataclasses.is_dataclass(cls):
        # One that is also a dict or an exception holds more than its attributes.
        return all(base.__module__ != "builtins" for base in cls.__mro__[:-1])
    return is_model(cls) or _is_named_tuple(cls)


def take_apart(value: Any) -> Parts:
    cls = type(value)
    if _is_named_tuple(cls):
        return Parts(dict(zip(cls._fields, value, strict=True)), {}, [])
    if is_model(cls):
        fields = {name: vars(value)[name] for name in cls.model_fields if name in vars(value)}
        unset = [name for name in fields if name not in value.model_fields_set]
        attributes = _besides(fields, cls, vars(value)) | (value.__pydantic_private__ or {})
        return Parts(fields | (value.model_extra or {}), attributes, unset)
    held: Any = object.__getstate__(value) or {}
    held = (held[0] or {}) | held[1] if type(held) is tuple else held  # It has slots.
    fields = {
        name: held[name] if name in held else getattr(value, name)
        for name in (field.name for field in dataclasses.fields(cls))
        if hasattr(value, name)
    }
    return Parts(fields, _besides(fields, cls, held), [])


def _besides(fields: dict[str, Any], cls: type, held: dict[str, Any]) -> dict[str, Any]:
    return {
        name: one
        for name, one in held.items()
        if name not in fields and not name.startswith("__") and not _is_cached(cls, name)
    }


def _declared(cls: Any) -> dict[str, Any]:
    return getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})


def missing_field(cls: Any, fields: dict[str, Any]) -> str | None:
    """One that it could not be put together without, as `model_construct` can leave out."""
    if _declared(cls).keys() <= fields.keys():
        return None
    lacking = (n for n, default in _defaults(cls, {}).items() if not default and n not in fields)
    return next((name for name in lacking if _is_required(cls, name)), None)


def _is_cached(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), cached_property | functional.cached_property)


def put_together(cls: Any, parts: Parts) -> Any:
    """A stored field that the class has lost is left out, and a new one takes its default."""
    if not has_fields(cls):
        raise UnknownValue(f"{cls.__name__} is no dataclass, pydantic model or named tuple.")
    fields: dict[str, Any] = {}
    for name, default in _defaults(cls, fields).items():
        if name in parts.fields:
            fields[name] = parts.fields[name]
        elif default is not None:
            fields[name] = default()
        elif _is_required(cls, name):
            raise UnknownValue(
                f"A stored {cls.__name__} has no {quoted(name)}. Give that field a default."
            )
    if _is_named_tuple(cls):
        return tuple.__new__(cls, fields.values())
    if is_model(cls):
        return _model(cls, fields, parts)
    value = object.__new__(cls)
    for name, one in (parts.attributes | fields).items():
        is_new = name in fields and name not in parts.fields
        if is_new or isinstance(getattr(cls, name, None), MemberDescriptorType):
            object.__setattr__(value, name, one)
        else:  # Past any setter, which would convert it a second time.
            getattr(value, "__dict__", {})[name] = one
    return value


def _defaults(cls: Any, earlier: dict[str, Any]) -> dict[str, Default]:
    """For each field, what makes its default. In pydantic, that may read the `earlier` ones."""
    if _is_named_tuple(cls):
        known = cls._field_defaults
        return {name: partial(known.get, name) if name in known else None for name in cls._fields}
    if (described := getattr(cls, "__pydantic_fields__", None)) is not None:
        return {
            name: None
            if field.is_required()
            else partial(field.get_default, call_default_factory=True, validated_data=earlier)
            for name, field in described.items()
            if not field.init_var
        }
    return {field.name: _default_of(field) for field in dataclasses.fields(cls)}


def _default_of(field: dataclasses.Field[Any]) -> Default:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else lambda: field.default


def _is_required(cls: Any, name: str) -> bool:
    return not dataclasses.is_dataclass(cls) or cls.__dataclass_fields__[name].init


def _model(cls: Any, fields: dict[str, Any], parts: Parts) -> Any:
    extra = None
    if cls.model_config.get("extra") == "allow":
        extra = {name: one for name, one in parts.fields.items() if name not in fields}
    private = {}
    for name, attribute in cls.__private_attributes__.items():
        if name in parts.attributes:
            private[name] = parts.attributes[name]
        elif attribute.default_factory is not None:
            private[name] = attribute.default_factory()
        elif attribute.default is not sys.modules["pydantic_core"].PydanticUndefined:
            private[name] = attribute.get_default()
    given = {*fields, *(extra or ())} & parts.fields.keys() - {*parts.unset}
    value = cls.__new__(cls)
    others = {n: one for n, one in parts.attributes.items() if n not in private}
    object.__setattr__(value, "__dict__", fields | others | fields)
    object.__setattr__(value, "__pydantic_fields_set__", given)
    for name, one in {
        "__pydantic_extra__": extra,
        "__pydantic_private__": private if cls.__pydantic_post_init__ else None,
    }.items():
        if one is not None or not cls.__pydantic_root_model__:  # Its class has these as None.
            object.__setattr__(value, name, one)
    return value


def identifying_fields(value: Any) -> dict[str, Any]:
    """Those that are not at a fixed default, so that a deploy which adds one changes nothing."""
    cls = type(value)
    declared = _declared(cls)
    defaults = dict(getattr(cls, "_field_defaults", {}))
    for name, field in declared.items():
        is_empty = field.default_factory in (list, dict, set, tuple)
        defaults[name] = field.default_factory() if is_empty else field.default
    return {
        name: one
        for name, one in take_apart(value).fields.items()
        if getattr(declared.get(name), "compare", True)
        and not (name in defaults and type(one) is type(defaults[name]) and one == defaults[name])
    }


def name_of(member: Enum) -> str | None:
    """A name outlasts a deploy that renumbers the members. Combined flags have one like "R|W"."""
    members, name = type(member).__members__, member._name_ or ""
    return name if name in members or all(part in members for part in name.split("|")) else None


def member_of(cls: Any, name: str | None, value: Any = None) -> Any:
    if not issubclass(cls, Enum):
        raise UnknownValue(f"{cls.__name__} is not an enum.")
    members = cls.__members__
    try:
        if name is None:
            return cls(value)
        return (
            members[name] if name in members else reduce(or_, map(cls.__getitem__, name.split("|")))
        )
    except (KeyError, ValueError):
        raise UnknownValue(
            f"A stored value is a {cls.__name__} that it no longer has"
            + (f": {quoted(name)}. Leave that name as an alias." if name else ".")
        ) from None


# The types that pydantic has besides, such as `HttpUrl` and `IPv4Address`, are one JSON scalar.


def to_scalar(value: Any) -> Any:
    """None unless pydantic makes an equal value of the same type from it."""
    cls: type = type(value)
    try:
        if hasattr(cls, "get_secret_value"):
            scalar = Secret(value.get_secret_value())
        else:
            scalar = _adapter(cls).dump_python(value, mode="json", warnings="error")
        again = from_scalar(cls, scalar)
        return scalar if type(again) is cls and again == value else None
    except Exception:  # The type's own code may raise anything.
        return None


def from_scalar(cls: type, scalar: Any) -> Any:
    if type(scalar) is Secret and hasattr(cls, "get_secret_value"):
        return cls(scalar.reveal())
    if type(scalar) not in (str, int, float):
        raise ValueError("not a scalar")
    return _adapter(cls).validate_python(scalar)


@cache
def _adapter(cls: type) -> Any:
    import pydantic

    if has_fields(cls) or issubclass(cls, pydantic.ImportString):
        raise ValueError("a type that could import by a stored name")
    return pydantic.TypeAdapter(cls)
