"""The pytest plugin. It loads in every project that has the package, so it imports lazily."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from django_agents.testing.kit import Kit


@pytest.fixture
def _pytest_django() -> None:
    if "pytest_django.plugin" not in sys.modules:
        pytest.fail("The agents fixture needs pytest-django. Install it.", pytrace=False)


@pytest.fixture
def agents(_pytest_django: None, db: None, request: pytest.FixtureRequest) -> "Iterator[Kit]":
    """Runs due work inline, on the test's own connection, under a clock that the test moves."""
    # `db` must be an argument: pytest-django makes a test database only if it sees one there.
    from django_agents.testing.autocommit import shared_with_async_code
    from django_agents.testing.mixin import open_kit

    is_async = inspect.iscoroutinefunction(inspect.unwrap(request.function))
    with shared_with_async_code() if is_async else nullcontext(), open_kit() as kit:
        yield kit
