"""The approvers' pages with 5,000 pending requests, and with 50,000."""

import statistics
import time
from datetime import timedelta

from django.contrib.auth.models import Group, User
from django.db import connection
from django.test import Client, override_settings
from django.utils import timezone

from django_agents.models import Approval, Approver
from django_agents.workflows.approvals.models import inbox_order

DATABASES = ["postgresql", "sqlite", "mysql"]

VISITS = 15
# Of every hundred requests, how many name each group. The owner is a superuser.
SHARES = {"finance": 89, "legal": 10, "board": 1, "idle": 0, "owner": 0}
PAGES = {
    "inbox": "/approvals/",
    "all": "/approvals/?show=all",
    "decision": "/approvals/{first}/",
    "admin inbox": "/admin/django_agents/approval/",
}


def fill(first, last):
    """Every other one has a deadline, and for each there is one that was settled."""
    now = timezone.now()
    groups = [name for name, share in SHARES.items() for _ in range(share)]
    approvals, rules = [], []
    for pk in range(2 * first + 1, 2 * last + 1):
        number, is_pending = divmod(pk, 2)
        deadline = now + timedelta(days=1, seconds=pk * 7919 % 86_400) if pk % 4 == 1 else None
        approvals.append(
            Approval(
                pk=pk,
                title=f"Pay out {pk}",
                status="pending" if is_pending else "approved",
                created_at=now,
                expires_at=deadline,
            )
        )
        order = inbox_order(deadline) if is_pending else None
        rules.append(
            Approver(approval_id=pk, kind="group", value=groups[number % 100], inbox_order=order)
        )
    Approval.objects.bulk_create(approvals, batch_size=500)
    Approver.objects.bulk_create(rules, batch_size=500)
    with connection.cursor() as cursor:
        for model in (Approval, Approver):
            verb = {"postgresql": "VACUUM ANALYZE", "mysql": "ANALYZE TABLE", "sqlite": "ANALYZE"}
            cursor.execute(f"{verb[connection.vendor]} {model._meta.db_table}")


def milliseconds(client, path):
    times = []
    for _ in range(VISITS):
        started = time.perf_counter()
        assert client.get(path).status_code == 200
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


@override_settings(ROOT_URLCONF="tests.pages.urls", ALLOWED_HOSTS=["testserver"], DEBUG=False)
def run(bench):
    clients = {}
    for name in SHARES:
        user = User.objects.create(username=name, is_staff=True, is_superuser=name == "owner")
        user.groups.add(Group.objects.create(name=name))
        clients[name] = Client()
        clients[name].force_login(user)
    few, many = bench.size(5000), bench.size(50_000)
    visits = [
        (name, page)
        for name in SHARES
        for page in PAGES
        if page != "decision" or name in ("finance", "owner")
    ]
    figures = []
    for first, last in ((0, few), (few, many)):
        fill(first, last)
        figures.append(
            [milliseconds(clients[n], PAGES[page].format(first=1)) for n, page in visits]
        )
    for (name, page), before, after in zip(visits, *figures, strict=True):
        bench.report(
            f"{page}, for {name}, with {few:,} and {many:,} pending",
            f"{before:.0f} ms and {after:.0f} ms",
            target="within 2 times",
            met=after <= 2 * before,
        )
