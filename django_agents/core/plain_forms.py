"""The plain value behind Django's stand-ins for one."""

from typing import Any

from django.db.models import Choices
from django.utils.functional import Promise
from django.utils.safestring import SafeString


def plain_form(value: Any) -> Any:
    """Unwrap a choice, lazy text or safe text. Anything else is returned as it is."""
    if isinstance(value, Choices):
        return plain_form(value.value)
    # A lazy object has the methods of the type that it promises.
    if type(value) is SafeString or (isinstance(value, Promise) and hasattr(value, "casefold")):
        return str.__str__(str(value))
    return value
