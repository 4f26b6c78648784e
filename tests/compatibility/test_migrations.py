from importlib import import_module

from django.core.management import call_command
from django.db import connection, migrations, models
from django.db.migrations.autodetector import MigrationAutodetector
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.state import ModelState
from django.test.utils import isolate_apps
from django.utils.module_loading import import_string

from django_agents import WorkTimeoutError
from django_agents.database.models import Table
from django_agents.models import Alarm, Schedule
from django_agents.tasks.api import path_of
from tests.schedules.test_failing import FailingReports

# A release adds to this list. It never edits, renames or squashes away what is there.
MIGRATIONS = [
    "0001_initial",
    "0002_tables",
    "0003_indexes",
    "0004_backfill",
]


def test_there_are_no_migrations_but_the_listed_ones():
    found = MigrationLoader(None).disk_migrations
    assert sorted(name for app, name in found if app == "django_agents") == MIGRATIONS


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "django_agents", "--check", "--dry-run", verbosity=0)


def test_adding_a_column_leaves_the_constraints_alone():
    before = MigrationLoader(None).project_state()
    with isolate_apps("django_agents"):

        class Narrow(Table):
            class Meta:
                app_label = "django_agents"

        narrow = ModelState.from_model(Narrow)
    with isolate_apps("django_agents"):

        class Narrow(Table):
            more = models.SmallIntegerField(choices=[(1, "one")], db_default=1)

            class Meta:
                app_label = "django_agents"

        wider = ModelState.from_model(Narrow)
    after = before.clone()
    before.add_model(narrow)
    after.add_model(wider)

    (migration,) = MigrationAutodetector(before, after)._detect_changes()["django_agents"]

    assert narrow.options["constraints"]
    assert [type(one) for one in migration.operations] == [migrations.AddField]


def test_a_stored_error_of_the_app_keeps_its_path():
    path = path_of(WorkTimeoutError)

    assert path == "django_agents.basics.errors.WorkTimeoutError"
    assert import_string(path) is WorkTimeoutError


def test_a_schedule_that_last_failed_before_the_upgrade_is_failing(agents):
    reports = FailingReports()
    failed = reports.schedule_every(60, "refuse")
    reports.schedule_every(60, "send")
    agents.advance(60, raise_errors=False)
    Alarm.objects.update(failed_runs=0)

    backfill = import_module("django_agents.migrations.0004_backfill")
    apps = MigrationLoader(None).project_state().apps
    backfill.count_last_failures(apps, connection.schema_editor())

    assert list(Schedule.objects.failing()) == [failed]
