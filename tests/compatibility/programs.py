"""Loads the program that made a stored database, for one test."""

import sys
from contextlib import contextmanager
from importlib import import_module

from django.test import override_settings

from django_agents.schedules import decorators


@contextmanager
def imported(name):
    """Its classes register anew with each import, so a test also needs `own_classes`."""
    try:
        program = import_module(name)
        with override_settings(**getattr(program, "SETTINGS", {})):
            yield program
    finally:
        sys.modules.pop(name, None)
        scheduled = {path for path in decorators.on_functions if path.startswith(f"{name}.")}
        decorators.on_functions.difference_update(scheduled)
