"""The database refuses a cell that would fail every query that reads it."""

from datetime import timedelta

import pytest
from django.apps import apps
from django.db import DatabaseError, connection, models, transaction

from django_agents.core.moments import EARLIEST, LATEST

TABLES = [m for m in apps.get_app_config("django_agents").get_models() if not m._meta.proxy]
NO_TIMES = {
    "sqlite": [
        *["soon", "", 0, 1.5, b"2026-03-01 09:00:00", "2026-13-01 00:00:00"],
        *["2026-02-31 00:00:00", "2026-03-01 24:00:00", "2026-03-01 09:00:00 or so"],
    ],
    "postgresql": ["infinity", "-infinity", "10000-01-01", "0001-01-01 BC"],
    "mysql": ["0000-00-00 00:00:00", "2026-00-01 00:00:00", "2026-03-00 00:00:00"],
}


def usual(field):
    if field.choices:
        return field.flatchoices[0][0]
    if isinstance(field, models.DateTimeField):
        return EARLIEST
    return field.get_default() if field.has_default() else 1


def unreadable(field):
    if field.choices:
        return [99]
    if isinstance(field, models.DateTimeField):
        return [*NO_TIMES[connection.vendor], "9999-12-31 23:59:59"]
    if connection.vendor != "sqlite":
        return []  # The column's type sees to it.
    is_text = isinstance(field, models.CharField | models.TextField | models.JSONField)
    return [b"[]"] if is_text else ["one", 1.5, b"1"]


def is_stored(field, value):
    names = map(connection.ops.quote_name, [field.model._meta.db_table, field.column])
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("UPDATE {} SET {} = %s".format(*names), [value])
    except DatabaseError:
        return False
    return True


def one_row(table):
    table.objects.all().erase()
    return table.objects.create(**{f.attname: usual(f) for f in table._meta.concrete_fields})


@pytest.mark.parametrize("table", TABLES)
def test_no_column_takes_a_wrong_type_or_an_unknown_choice(db, table):
    one_row(table)
    for field in table._meta.concrete_fields:
        assert is_stored(field, field.get_db_prep_save(usual(field), connection))
        assert [value for value in unreadable(field) if is_stored(field, value)] == [], field
    assert len(table.objects.all()) == 1


@pytest.mark.parametrize("moment", [EARLIEST, LATEST - timedelta(microseconds=1), LATEST])
def test_every_time_that_the_app_accepts_is_stored(db, moment):
    table = apps.get_model("django_agents.Alarm")
    one_row(table)
    table.objects.update(due_at=moment)
    assert table.objects.get().due_at == moment
