"""Splits rows or ids into pieces that one statement can take."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

CHUNK = 500


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    """Pieces that stay below every database's limit on parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))
