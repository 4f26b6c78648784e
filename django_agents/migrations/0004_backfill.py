"""Fills the new columns of the rows that need it, a batch at a time."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django.db import migrations
from django.db.models import BigIntegerField, Case, Q, When

from django_agents.database.migrating import briefly_locking
from django_agents.database.querysets import chunks


def order_of(deadline: datetime | None) -> int:
    if deadline is None:
        return 2**62
    return (deadline - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def fill_inboxes(apps: Any, editor: Any) -> None:
    alias = editor.connection.alias
    approvals = apps.get_model("django_agents", "Approval").objects.using(alias)
    rules = apps.get_model("django_agents", "Approver").objects.using(alias)
    deadlines = dict(approvals.filter(status="pending").values_list("pk", "expires_at"))
    for ids in chunks(list(deadlines)):
        orders = [When(approval_id=pk, then=order_of(deadlines[pk])) for pk in ids]
        batch = rules.filter(approval_id__in=ids).exclude(kind="excluded")
        order = Case(*orders, output_field=BigIntegerField())
        briefly_locking(editor, rules.model, partial(batch.update, inbox_order=order))


def count_last_failures(apps: Any, editor: Any) -> None:
    """Or a monthly schedule that has just failed would look healthy for a month."""
    alarms = apps.get_model("django_agents", "Alarm").objects.using(editor.connection.alias)
    has_failed = Q(state=6)
    for outcome in ("failed", "hung"):
        has_failed |= Q(encoded_record__contains=f'"outcome": "{outcome}"')
    failed = alarms.filter(has_failed, type__in=["cron", "interval"], failed_runs=0)
    for ids in chunks(list(failed.values_list("pk", flat=True))):
        batch = failed.filter(pk__in=ids)
        briefly_locking(editor, alarms.model, partial(batch.update, failed_runs=1))


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("django_agents", "0003_indexes")]
    operations = [
        migrations.RunPython(fill, migrations.RunPython.noop, hints={"model_name": model})
        for model, fill in [("approver", fill_inboxes), ("alarm", count_last_failures)]
    ]
