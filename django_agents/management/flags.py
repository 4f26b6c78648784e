"""Turns the app's refusals into a command's one-line errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.management import CommandError

from django_agents.core.errors import AgentsError


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except AgentsError as error:
        raise CommandError(error) from error


def comma_separated(texts: str | list[str] | None) -> list[str]:
    """The items of a flag that takes `a,b` and may be repeated."""
    joined = texts if isinstance(texts, str) else ",".join(texts or [])
    return [item.strip() for item in joined.split(",") if item.strip()]
