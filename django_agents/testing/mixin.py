"""The test kit for Django's `TestCase`."""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from unittest import TestCase

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from django_agents.testing.kit import Kit


def open_kit() -> "AbstractContextManager[Kit]":
    if not apps.is_installed("django_agents"):
        raise ImproperlyConfigured('The test kit needs "django_agents" in INSTALLED_APPS.')
    if find_spec("time_machine") is None:
        raise ImproperlyConfigured(
            'The test kit needs time-machine. Install this package with its "test" extra.'
        )
    from django_agents.testing.kit import Kit

    return Kit().opened()


class AgentsTestMixin:
    """Gives each test `self.agents`, already in `setUp`."""

    agents: "Kit"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if TestCase in cls.__mro__[: cls.__mro__.index(AgentsTestMixin)]:
            raise ImproperlyConfigured(
                f"Put the mixin first: class {cls.__name__}(AgentsTestMixin, TestCase)."
            )

    # Not `setUp` itself, which a test class can override without calling `super()`.
    def _callSetUp(self: Any) -> None:
        self.agents = self.enterContext(open_kit())
        super()._callSetUp()  # type: ignore[misc]
