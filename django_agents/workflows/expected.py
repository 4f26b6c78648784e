"""The errors that a step names in `raises`, stored so that a replay can raise them again.

Nothing is imported by a stored name: a class is looked for among those that the step names.
"""

from collections.abc import Callable, Iterator
from types import MemberDescriptorType
from typing import Any, TypeAlias

from django_agents.core import values
from django_agents.core.errors import AgentsError, InvalidType
from django_agents.core.names import type_name
from django_agents.execution.attempt import UnstorableResult

Raises: TypeAlias = type[Exception] | tuple[type[Exception], ...]
Classes: TypeAlias = tuple[type[Exception], ...]

# Stands for another error of the same tree, such as one field's in a `ValidationError`.
REFERENCE = "$error"


def check_raises(raises: object) -> Classes:
    classes = tuple(raises) if isinstance(raises, tuple | list) else (raises,)
    for cls in classes:
        if not isinstance(cls, type) or not issubclass(cls, Exception):
            given = cls.__name__ if isinstance(cls, type) else f"an instance of {type_name(cls)}"
            raise InvalidType(f"raises must be an Exception class or a tuple of them, not {given}.")
    return classes


def encode(error: BaseException, classes: Classes) -> str:
    errors = [error]

    def refer(value: Any) -> Any:
        if not isinstance(value, classes):
            return value
        if not any(value is one for one in errors):
            errors.append(value)
        return {REFERENCE: [value is one for one in errors].index(True)}

    name = type(error).__name__
    try:
        stored = [
            {"class": _path(type(one)), **_convert(_attributes(one), refer)} for one in errors
        ]
        text = values.encode(stored[0], name)  # Alone first, for a plain path in the message.
        text = values.encode(stored, name)
        decode(text, classes)
    except (AgentsError, TypeError, AttributeError, RecursionError) as trouble:
        # What is wrong, without the advice for a result, which does not fit an error.
        reason = str(trouble).partition(". ")[0].rstrip(".")
        if not isinstance(trouble, AgentsError):
            reason = "it cannot be made again from its attributes"
        raise UnstorableResult(
            f"The step names {name} in raises=, but it cannot be stored: {reason}. "
            "Catch it in the step's function, and raise an error of your own."
        ) from error
    return text


def decode(text: str, classes: Classes) -> Exception | None:
    """None if the step no longer names its class."""
    stored = values.decode(text)
    known = list(_with_subclasses(classes))
    errors: list[Exception] = []
    for attributes in stored:
        if (cls := _find(attributes.pop("class"), known)) is None:
            return None
        # Without its constructor, whose parameters need not be its `args`.
        built_in: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        errors.append(built_in.__new__(cls))

    def resolve(value: Any) -> Any:
        return errors[value[REFERENCE]] if type(value) is dict and REFERENCE in value else value

    for error, attributes in zip(errors, stored, strict=True):
        slots = _slots(type(error))
        for name, value in _convert(attributes, resolve).items():
            if name == "args" or name in slots:
                object.__setattr__(error, name, value)
            else:
                vars(error)[name] = value
    return errors[0]


def _attributes(error: BaseException) -> dict[str, Any]:
    attributes = {"args": error.args, **vars(error)}
    for name, is_built_in in _slots(type(error)).items():
        # To an `OSError`, a file name of None is not the same as none.
        if hasattr(error, name) and not (is_built_in and getattr(error, name) is None):
            attributes[name] = getattr(error, name)
    return attributes


def _slots(cls: type) -> dict[str, bool]:
    return {
        name: base.__module__ == "builtins"
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and not name.startswith("__")
    }


def _convert(value: Any, change: Callable[[Any], Any]) -> Any:
    if (changed := change(value)) is not value:
        return changed
    if type(value) is dict:
        return {key: _convert(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_convert(item, change) for item in value)
    return value


def _path(cls: type) -> str:
    """With its bases, since a library may give a subclass the very name of its base."""
    return f"{cls.__module__}:{cls.__qualname__}:{','.join(b.__name__ for b in cls.__bases__)}"


def _find(path: str, known: list[type[Exception]]) -> type[Exception] | None:
    """By its name alone if it must be, since a deploy may have moved the class."""
    module, name, *_ = path.split(":")
    alike = [cls for cls in known if cls.__qualname__ == name]
    return max(alike, key=lambda cls: (cls.__module__ == module, _path(cls) == path), default=None)


def _with_subclasses(classes: Classes) -> Iterator[type[Exception]]:
    yield from classes
    for cls in classes:
        yield from _with_subclasses(tuple(reversed(cls.__subclasses__())))
