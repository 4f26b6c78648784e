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
from django.urls import reverse
from django.utils import timezone

from django_agents.admin import overview
from django_agents.admin.links import token_of
from django_agents.models import Operation, StepRecord, WorkflowRun
from django_agents.operations import api
from django_agents.testing.kit import Kit
from django_agents.worker.inline import InlineWorker
from tests.admin.pages import FRAGMENT, OVERVIEW, url
from tests.admin.scenery import pages_of, populate
from tests.admin.work import AdminLabel

DATABASES = ["postgresql"]

FEW = 1_000
MANY = 1_000_000
VISITS = 15
ROUNDS = 300_000
RETRIED = 2_000

# SQL for the columns that differ between the copies of a real run, of which `n` is the number.
# They span the default retention of 7 days, oldest first, and one in 20 has errored,
# each with an error of its own.
MOMENT = "now() - interval '7 days' * (1 - n::float / {count})"
VARYING = {
    "workflow_id": "'order-' || n",
    "workflow": "(ARRAY['AdminEcho', 'AdminLabel', 'AdminShipping'])[1 + n % 3]",
    "agent_name": "(ARRAY['berlin', 'paris', 'rome', 'oslo'])[1 + n % 4]",
    "status": "CASE WHEN n % 20 = 0 THEN 'errored' ELSE 'complete' END",
    "error": "CASE WHEN n % 20 = 0 THEN error || ', for order ' || n END",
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
        "q=carrier",
        "o=4",
        "o=-5",
        "o=5&status=errored",
        "o=-5&workflow=AdminParent",
    ]
    cleanup = url(WorkflowRun, "cleanup")
    pages = [
        *pages_of(*vars(scene).values()),
        *(f"{runs}?{query}" for query in queries),
        cleanup,
        f"{cleanup}?statuses=complete&older_than=1d",
    ]
    return client, pages


def outage_pages(client):
    """Their cost grows with the failures, and not with the other runs."""
    runs, failures = url(WorkflowRun), reverse("admin:django_agents_failures")
    group = max(client.get(failures).context_data["groups"], key=lambda line: line["group"].size)
    retry = {"action": "retry", "index": 0, "select_across": 1, "_selected_action": 0}
    return {
        "failures": (failures, None),
        "failures of the past day": (f"{failures}?date=day", None),
        "the rows of a group": (group["url"], None),
        "an error that no run has": (f"{runs}?error=nothing-like-it", None),
        "the confirmation of retrying a group": (group["url"], retry),
        "the confirmation of deleting every run": (runs, retry | {"action": "delete"}),
    }


def retry_rate(client):
    """Rows a second, for one worker's batches."""
    errored = WorkflowRun.objects.filter(status="errored").values_list("pk", flat=True)
    ids = list(errored[:RETRIED])
    operation = api.select("workflowrun", "retry", User.objects.get(), ids, timezone.now())
    api.start(operation.pk, {"reopens": False}, "Retried", "default")
    worker, started = InlineWorker(), time.perf_counter()
    while not Operation.objects.get(pk=operation.pk).finished_at:
        worker.run(worker.claim_next())
    return len(ids) / (time.perf_counter() - started)


def with_earlier_rounds(client, count):
    """The seconds of the list of runs, when the newest rows are all earlier rounds."""
    run = WorkflowRun.objects.filter(status="complete").latest("pk")
    varying = {"workflow_id": "'round-' || n", "continued_as_id": "model.id"}
    copy_rows(WorkflowRun, varying, f"generate_series(1, {count}) n WHERE model.id = {run.pk}")
    return statistics.median(visit(client, url(WorkflowRun))[0] for _ in range(VISITS))


def visit(client, page, data=None, headers=None):
    """The seconds that it took, and the number of its queries, less the clock's own."""
    connection.queries_log.clear()
    with CaptureQueriesContext(connection) as queries:
        started = time.perf_counter()
        response = client.post(page, data) if data else client.get(page, headers=headers)
        seconds = time.perf_counter() - started
    assert response.status_code == 200, page
    return seconds, sum(' FROM "' in query["sql"] for query in queries)


def measure(bench, count):
    bench.reset()
    client, pages = fill(count)
    for page in pages:
        visit(client, page)
    overview.memory.clear()
    cold_and_warm = [
        visit(client, url(WorkflowRun, "overview"), headers=FRAGMENT)[0] for _ in range(2)
    ]
    # In rounds, so that a busy moment of the machine is spread over all the pages.
    rounds = [[visit(client, page) for page in pages] for _ in range(VISITS)]
    return (
        client,
        cold_and_warm,
        [
            (page, statistics.median(seconds for seconds, _ in visits), max(n for _, n in visits))
            for page, visits in zip(pages, zip(*rounds, strict=True), strict=True)
        ],
    )


def run(bench):
    if bench.vendor != "postgresql":
        sys.exit("This benchmark makes its runs with PostgreSQL's SQL. Run it on PostgreSQL.")
    logging.getLogger("django_agents").setLevel(logging.CRITICAL)  # Some work fails on purpose.
    many = max(FEW, bench.size(MANY))
    _, chart_few, with_few = measure(bench, FEW)
    client, chart_many, with_many = measure(bench, many)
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
    print(f"  After an outage, with {many // 20:,} errored runs")
    for name, (page, data) in outage_pages(client).items():
        seconds = statistics.median(visit(client, page, data)[0] for _ in range(3))
        bench.report(name, f"{seconds * 1000:.0f} ms")
    seconds = with_earlier_rounds(client, rounds := bench.size(ROUNDS))
    bench.report(f"the list of runs, behind {rounds:,} earlier rounds", f"{seconds * 1000:.0f} ms")
    bench.report("a bulk retry", f"{retry_rate(client):,.0f} runs a second")
