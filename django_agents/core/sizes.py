"""Amounts of memory, as people write them."""

import re

from django_agents.core.errors import InvalidArgument
from django_agents.core.names import normalize_text, shown

SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:(b)|([kmgt])i?b?)")


def to_bytes(value: object, what: str) -> int:
    """K, M, G and T are powers of 1,024, with or without "i" and "B"."""
    parts = SIZE.fullmatch(normalize_text(str(value)))
    size = (
        0 if parts is None else int(float(parts[1]) * 1024 ** "bkmgt".index(parts[2] or parts[3]))
    )
    if not size:
        raise InvalidArgument(
            f"{what} must be a size with a unit, such as 500M or 2G, not {shown(value)}."
        )
    return size
