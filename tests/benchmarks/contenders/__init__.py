"""One module for each engine, with the same few functions, all through its public API.

    install()                       make its tables
    work(**settings)                be its worker, until killed
    client()                        a context manager, around all of the following
    enqueue(number)                 one callback, committed
    fill(count)                     callbacks 0 to count - 1, by its quickest way
    fill_keyed(count)               the same, each with a key that makes it unique
    fill_ordinary(count)            the same, of `ordinary.send`
    start_workflow(first, steps)    a workflow whose steps are the bodies from `first` on
    start_waiter(number)            a workflow: body `number`, an event, body `number + 1`
    start_talk(rounds, is_async)    a workflow: for each round, an event and then that body
    send_event(waiter)              takes what `start_waiter` or `start_talk` returned

These modules run in child processes, which `tests.benchmarks.arena` starts. The peers' children
use a virtualenv of their own, so their modules import nothing of this app.
"""

import os


def database_url():
    return os.environ["BENCH_DATABASE_URL"]


def django_database():
    if path := sqlite_path():
        options = {"transaction_mode": "EXCLUSIVE"}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options}
    from psycopg.conninfo import conninfo_to_dict

    options = conninfo_to_dict(database_url())
    name = options.pop("dbname")
    return {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": options}


def sqlite_path():
    """None on PostgreSQL."""
    scheme, _, path = database_url().partition(":///")
    return path if scheme == "sqlite" else None
