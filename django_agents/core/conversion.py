"""Converts Django's wrappers to plain values, and says how to convert what cannot be stored."""

import dataclasses
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import isawaitable
from io import IOBase
from pathlib import PurePath
from types import UnionType
from typing import Any
from uuid import UUID

from django.core.files import File
from django.db.models import Choices, Manager, Model, QuerySet
from django.utils.datastructures import MultiValueDict
from django.utils.functional import Promise
from django.utils.safestring import SafeString

# The first match wins, so subclasses come before their bases.
_HINTS: list[tuple[type | UnionType, str]] = [
    (Model, "For a model instance, pass its pk."),
    (QuerySet | Manager, 'Pass a list of pks: list(rows.values_list("pk", flat=True)).'),
    (Enum, "Pass its .value."),
    (MultiValueDict, "Pass its .dict(), or dict(its.lists()) to keep every value."),
    (File | IOBase, "Save the file, and pass its name."),
    (BaseException | PurePath | str | Decimal | UUID, "Convert it with str()."),
    (date | time, "Pass its .isoformat()."),
    (timedelta, "Pass its .total_seconds()."),
    (bytes | bytearray | memoryview, "Convert it with bytes(), or to base64 text for plain JSON."),
    (int, "Convert it with int()."),
    (float, "Convert it with float()."),
    (tuple, "Convert it with tuple()."),
    (Mapping, "Convert it with dict()."),
]


def hint_for(value: object) -> str:
    """One sentence that says what to pass instead."""
    if isinstance(value, type):
        return "Pass data, not a class."
    for kind, hint in _HINTS:
        if isinstance(value, kind):
            return hint
    if hasattr(type(value), "reveal"):
        return "Browsers and filters read this, so keep a secret in a payload or a result."
    if hasattr(type(value), "model_dump"):
        return 'For a pydantic model, pass its model_dump(mode="json").'
    if dataclasses.is_dataclass(value):
        return "Convert it with dataclasses.asdict()."
    if hasattr(type(value), "tolist"):
        return "Pass its .tolist()."
    if isawaitable(value):
        return "Await it, and pass the result."
    if isinstance(value, Iterable):
        return "Convert it with list()."
    if callable(value):
        return "Call it, and pass the result."
    return "Pass the data that it holds, as a dict or a list."


def plain_form(value: Any) -> Any:
    """Unwrap a choice, lazy text or safe text. Anything else is returned as it is."""
    if isinstance(value, Choices):
        return plain_form(value.value)
    # A lazy object has the methods of the type that it promises.
    if type(value) is SafeString or (isinstance(value, Promise) and hasattr(value, "casefold")):
        return str.__str__(str(value))
    return value
