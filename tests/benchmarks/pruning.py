"""Prunes a million finished runs inside a worker, while that worker runs callbacks."""

import statistics
import time

from django.db import connection

from django_agents.models import Alarm, StepRecord, WorkflowRun
from tests.benchmarks.harness import process_status
from tests.retention.rows import look, old_runs
from tests.retention.subjects import PrunedShop
from tests.support import wait_until

DATABASES = ["postgresql"]
MOST_GROWTH_MIB = 10


def run(bench):
    size = bench.size(1_000_000)
    add_history(size, "PrunedOrder")
    add_history(size // 10 or 1, "PrunedNever")
    add_steps()
    expired = WorkflowRun.objects.filter(status="complete", workflow="PrunedOrder")
    oldest = expired.order_by("finished_at").values_list("pk")[:1]

    worker = bench.start_worker(modules=["tests.retention.subjects"])
    began = time.perf_counter()
    memory, waits = [], []
    while not waits or oldest.all():
        waits.append(time_a_callback())
        memory.append(process_status(worker.pid)["memory"])
        time.sleep(0.05)
    seconds = time.perf_counter() - began
    wait_until(lambda: not Alarm.objects.exists())
    assert WorkflowRun.objects.count() == StepRecord.objects.count() / 2 == (size // 10 or 1)

    growth = max(memory) - memory[len(memory) // 10]
    bench.report(f"Pruning {size:,} runs of two steps", f"{size / seconds:,.0f} runs/s")
    bench.report(
        f"Growth of the worker's memory after the first tenth, to {max(memory):.0f} MiB",
        f"{growth:.1f} MiB",
        target=f"under {MOST_GROWTH_MIB} MiB",
        met=growth < MOST_GROWTH_MIB,
    )
    bench.report(
        f"{len(waits):,} callbacks meanwhile, queued to done: median / worst",
        f"{statistics.median(waits) * 1000:.0f} / {max(waits) * 1000:.0f} ms",
        target="worst under 1 s",
        met=max(waits) < 1,
    )
    execute("VACUUM ANALYZE")
    bench.report("A look that finds nothing, beside the runs that are kept", time_a_look())


def time_a_callback():
    began = time.perf_counter()
    pending = Alarm.objects.filter(pk=PrunedShop().queue("succeed").pk)
    while pending.exists():
        assert time.perf_counter() - began < 60, "The worker has stopped claiming."
        time.sleep(0.002)
    return time.perf_counter() - began


def time_a_look():
    began = time.perf_counter()
    look()
    return f"{(time.perf_counter() - began) * 1000:.1f} ms"


def add_history(count, workflow):
    """Copies one run, so that this needs no list of columns."""
    model = old_runs(1, workflow=workflow).get()
    copy_rows(
        model,
        f"generate_series(2, {count}) AS n",
        workflow_id="workflow_id || '-' || n",
        finished_at="finished_at - n * interval '1 second'",
    )


def add_steps():
    first = WorkflowRun.objects.earliest("pk")
    model = StepRecord.objects.create(
        run_id=0,
        name="price",
        kind="do",
        position=0,
        status="complete",
        started_at=first.created_at,
    )
    runs = f"(SELECT id AS run FROM {WorkflowRun._meta.db_table}) AS runs"
    copy_rows(model, f"{runs}, generate_series(0, 1) AS n", run_id="run", occurrence="n")
    StepRecord.objects.filter(pk=model.pk).erase()
    execute("VACUUM ANALYZE")


def copy_rows(row, sources, **expressions):
    table = row._meta.db_table
    columns = [field.column for field in row._meta.concrete_fields if not field.primary_key]
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(expressions.get(column, f'"{column}"') for column in columns)
    source = f"(SELECT * FROM {table} WHERE id = {row.pk}) AS model"
    execute(f"INSERT INTO {table} ({names}) SELECT {values} FROM {source}, {sources}")


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
