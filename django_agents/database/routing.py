"""Which database the app lives on."""

from typing import Any

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Manager, QuerySet


def alias() -> str:
    """The write database. It serves reads too: a replica may not have seen a claim yet."""
    if not router.routers:
        return DEFAULT_DB_ALIAS
    return router.db_for_write(apps.get_registered_model("django_agents", "alarm"))


def connection() -> BaseDatabaseWrapper:
    return connections[alias()]


def fresh(manager: Manager[Any]) -> QuerySet[Any]:
    """The rows of another app's model, such as the users, read where they are written."""
    return manager.using(router.db_for_write(manager.model))
