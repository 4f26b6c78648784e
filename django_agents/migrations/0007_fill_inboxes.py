"""Puts the requests that are pending in their approvers' inboxes."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import migrations
from django.db.models import BigIntegerField, Case, When

BATCH = 200


def order_of(deadline: datetime | None) -> int:
    if deadline is None:
        return 2**62
    return (deadline - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def fill(apps: Any, editor: Any) -> None:
    alias = editor.connection.alias
    approvals = apps.get_model("django_agents", "Approval").objects.using(alias)
    rules = (
        apps.get_model("django_agents", "Approver").objects.using(alias).exclude(kind="excluded")
    )
    pending = list(approvals.filter(status="pending").values_list("pk", "expires_at"))
    for start in range(0, len(pending), BATCH):
        deadlines = dict(pending[start : start + BATCH])
        orders = [When(approval_id=pk, then=order_of(at)) for pk, at in deadlines.items()]
        batch = rules.filter(approval_id__in=deadlines)
        batch.update(inbox_order=Case(*orders, output_field=BigIntegerField()))


class Migration(migrations.Migration):
    atomic = False  # So that it locks one batch at a time.
    dependencies = [("django_agents", "0006_approvals")]
    operations = [
        migrations.RunPython(fill, migrations.RunPython.noop, hints={"model_name": "approver"})
    ]
