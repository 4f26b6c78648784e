"""Fills PostgreSQL with future schedules and finished runs, as SQL copies of real ones."""

from django_agents.models import Alarm, WorkflowRun


def load(site, count):
    """The schedules belong to the agents that the benchmarks use, over the coming year."""
    site.call("start_workflows", count=1, steps=1)
    site.finish(1, [site.start_worker()])
    site.call("schedule_for_later")

    later = f"due_at + n * interval '365 days' / {count}"
    multiply(site.database, Alarm, "callback = 'note'", count, due_at=later, scheduled_for=later)
    # Within the period of retention, or the worker would set about deleting them.
    earlier = f"finished_at - ({count} - n) * interval '6 days' / {count}"
    moments = dict.fromkeys(["created_at", "started_at", "finished_at"], earlier)
    multiply(site.database, WorkflowRun, "true", count, workflow_id="md5(n::text)", **moments)


def multiply(database, model, condition, count, **changes):
    """Add `count` copies of the rows that meet `condition`. `changes` are SQL, and may use `n`."""
    table = model._meta.db_table
    columns = [field.column for field in model._meta.concrete_fields if not field.primary_key]
    # Building an index afterwards is several times quicker than keeping it up.
    indexes = database.query(
        f"SELECT indexname, indexdef FROM pg_indexes WHERE tablename = '{table}'"
        " AND indexname NOT IN (SELECT conname FROM pg_constraint)"
    )
    for name, _ in indexes:
        database.query(f"DROP INDEX {name}")
    [(added,)] = database.query(f"""
        WITH originals AS (
            SELECT *, row_number() OVER () - 1 AS place FROM {table} WHERE {condition}
        ), copies AS (
            INSERT INTO {table} ({", ".join(f'"{column}"' for column in columns)})
            SELECT {", ".join(changes.get(column, f'"{column}"') for column in columns)}
            FROM generate_series(1, {count}) AS n
            JOIN originals ON place = n % (SELECT count(*) FROM originals)
            RETURNING 1
        )
        SELECT count(*) FROM copies
    """)
    assert added == count, f"Added {added} rows to {table}, not {count}."
    for _, definition in indexes:
        database.query(definition)
    database.query(f"VACUUM ANALYZE {table}")
