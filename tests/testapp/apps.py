import os
from importlib import import_module

from django.apps import AppConfig


class TestappConfig(AppConfig):
    name = "tests.testapp"

    def ready(self):
        # Test agents live beside their tests, so a child process has to be told where.
        for module in filter(None, os.environ.get("TEST_MODULES", "").split(",")):
            import_module(module)
