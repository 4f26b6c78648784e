"""Each page of the admin with a thousand finished runs, and with a million."""

import logging
import statistics
import sys
import time
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents.admin import overview
from django_agents.admin.links import token_of
from django_agents.models import StepRecord, WorkflowRun
from django_agents.testing.kit import Kit
from tests.admin.pages import FRAGMENT, OVERVIEW, url
from tests.admin.scenery import pages_of, populate
from tests.admin.work import AdminLabel

DATABASES = ["postgresql"]

FEW = 1_000
MANY = 1_000_000
VISITS = 15

# SQL for the columns that differ between the copies of a real run, of which `n` is the number.
# They span the default retention of 7 days, oldest first, and one in 20 has errored.
MOMENT = "now() - interval '7 days' * (1 - n::float / {count})"
VARYING = {
    "workflow_id": "'order-' || n",
    "workflow": "(ARRAY['AdminEcho', 'AdminLabel', 'AdminShipping'])[1 + n % 3]",
    "agent_name": "(ARRAY['berlin', 'paris', 'rome', 'oslo'])[1 + n % 4]",
    "status": "CASE WHEN n % 20 = 0 THEN 'errored' ELSE 'complete' END",
    "error": "CASE WHEN n % 20 = 0 THEN error END",
    "traceback": "''",
    "created_at": MOMENT,
    "started_at": MOMENT,
    "finished_at": MOMENT,
}


def copy_rows(model, varying, source):
    columns = [field.column for field in model._meta.concrete_fields if not field.primary_key]
    values = [varying.get(column, f'model."{column}"') for column in columns]
    table, names = model._meta.db_table, ", ".join(f'"{column}"' for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) SELECT {', '.join(values)} FROM {table} model, {source}"
        )
        cursor.execute(f"VACUUM ANALYZE {table}")


def fill(count):
    """Returns a logged-in client, and the pages by name."""
    operator = User.objects.create(username="operator", is_staff=True, is_superuser=True)
    with Kit().opened() as kit:
        model = AdminLabel.start()
        kit.drain(raise_errors=False)
        copy_rows(
            WorkflowRun,
            {name: sql.format(count=count) for name, sql in VARYING.items()}
            | {"agent_label": "'AdminShop'"},
            f"generate_series(1, {count}) n WHERE model.id = {model.pk} ORDER BY n",
        )
        copy_rows(
            StepRecord,
            {"run_id": "n"},
            f"generate_series({model.pk + 1}, {model.pk + count}) n WHERE model.position = 0",
        )
        scene = populate(kit, operator)
    client = Client()
    client.force_login(operator)
    runs = url(WorkflowRun)
    queries = [
        "p=10",
        "status=complete",
        "status=errored",
        "status=waiting",
        "workflow=AdminEcho",
        "workflow=AdminParent",
        "date=day",
        "date=week",
        f"date={timezone.localdate() - timedelta(days=5)}",
        "date=week&status=errored",
        f"instance={token_of(scene.instance.address)}",
        "q=order-7",
        "q=paris",
        "q=nothing-like-it",
    ]
    cleanup = url(WorkflowRun, "cleanup")
    pages = [
        *pages_of(*vars(scene).values()),
        *(f"{runs}?{query}" for query in queries),
        cleanup,
        f"{cleanup}?statuses=complete&older_than=1d",
    ]
    return client, pages


def visit(client, page, headers=None):
    """The seconds that it took, and the number of its queries, less the clock's own."""
    with CaptureQueriesContext(connection) as queries:
        started = time.perf_counter()
        response = client.get(page, headers=headers)
        seconds = time.perf_counter() - started
    assert response.status_code == 200, page
    return seconds, sum(' FROM "' in query["sql"] for query in queries)


def measure(bench, count):
    bench.reset()
    client, pages = fill(count)
    for page in pages:
        visit(client, page)
    overview.memory.clear()
    cold_and_warm = [visit(client, url(WorkflowRun, "overview"), FRAGMENT)[0] for _ in range(2)]
    # In rounds, so that a busy moment of the machine is spread over all the pages.
    rounds = [[visit(client, page) for page in pages] for _ in range(VISITS)]
    return cold_and_warm, [
        (page, statistics.median(seconds for seconds, _ in visits), max(n for _, n in visits))
        for page, visits in zip(pages, zip(*rounds, strict=True), strict=True)
    ]


def run(bench):
    if bench.vendor != "postgresql":
        sys.exit("This benchmark makes its runs with PostgreSQL's SQL. Run it on PostgreSQL.")
    logging.getLogger("django_agents").setLevel(logging.CRITICAL)  # Some work fails on purpose.
    many = max(FEW, bench.size(MANY))
    (chart_few, with_few), (chart_many, with_many) = measure(bench, FEW), measure(bench, many)
    print(f"  Median time and queries, with {FEW:,} and then {many:,} finished runs")
    for (page, few, few_queries), (_, much, queries) in zip(with_few, with_many, strict=True):
        bench.report(
            page.removeprefix(OVERVIEW)[:60] or "overview",
            f"{few * 1000:.0f}, {much * 1000:.0f} ms; {few_queries}, {queries}",
            target="at most twice the time, in no more queries",
            met=much <= 2 * few and queries <= few_queries,
        )
    for memory, few, much in zip(("cold", "warm"), chart_few, chart_many, strict=True):
        figure = f"{few * 1000:.0f}, {much * 1000:.0f} ms"
        bench.report(f"the overview's update, which fills in the chart ({memory})", figure)
