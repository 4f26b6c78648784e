"""django-tasks-db. Its worker runs one task at a time, and has no setting for more."""

from contextlib import nullcontext

import django
from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django_tasks import task

from tests.benchmarks.contenders import django_database
from tests.benchmarks.tally import record

settings.configure(
    # Otherwise the worker reconnects for every task.
    DATABASES={"default": django_database() | {"CONN_MAX_AGE": None}},
    INSTALLED_APPS=["django_tasks", "django_tasks_db"],
    TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
)
django.setup()


@task
def note(number):
    record(number)


client = nullcontext
enqueue = note.enqueue


def install():
    call_command("migrate", verbosity=0)


def work():
    call_command("db_worker", "--no-startup-delay", verbosity=0)


def fill(count):
    with transaction.atomic():
        for number in range(count):
            enqueue(number)
