"""The pytest plugin. It loads in every project that has the package, so it imports lazily."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from django_agents.testing.kit import Kit


@pytest.fixture
def agents(db: None) -> "Iterator[Kit]":
    """Runs due work inline, on the test's own connection, under a clock that the test moves."""
    # `db` must be an argument: pytest-django makes a test database only if it sees one there.
    from django_agents.testing.mixin import open_kit

    with open_kit() as kit:
        yield kit
