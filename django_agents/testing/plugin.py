"""The pytest plugin. It loads in every project that has the package, so it imports lazily."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from django_agents.testing.kit import Kit


@pytest.fixture
def agents(request: pytest.FixtureRequest) -> "Iterator[Kit]":
    """Runs due work inline, on the test's own connection, under a clock that the test moves."""
    try:
        request.getfixturevalue("db")
    except pytest.FixtureLookupError:
        pytest.fail("The `agents` fixture needs pytest-django. Install it.", pytrace=False)
    from django_agents.testing.mixin import open_kit

    with open_kit() as kit:
        yield kit
