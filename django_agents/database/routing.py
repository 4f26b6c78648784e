"""Which database the app lives on."""

from django.apps import apps
from django.db import connections, router
from django.db.backends.base.base import BaseDatabaseWrapper


def alias() -> str:
    """The write database. It serves reads too: a replica may not have seen a claim yet."""
    return router.db_for_write(apps.get_registered_model("django_agents", "alarm"))


def connection() -> BaseDatabaseWrapper:
    return connections[alias()]
