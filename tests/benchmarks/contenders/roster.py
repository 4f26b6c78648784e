"""Who takes part, and at which settings. A workload with no settings here runs at the defaults."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    distribution: str
    # Queries for work whose success is not yet committed.
    unfinished: list[str]
    # What each workload passes to `work`. A `share` is the part of the full size that a slow
    # contender gets, to keep the run short: a smaller backlog can only help its rate.
    settings: dict[str, dict] = field(default_factory=dict)
    unfinished_on_sqlite: list[str] | None = None  # Where its tables have other names there.
    has_a_broker: bool = False

    @property
    def module(self):
        return self.name.replace("-", "_")


OURS = Contender(
    "ours",
    "django_agents",
    "django-durable-agents",
    [
        # Ordered, so that an index serves it even beside a million sleeping alarms (stage 1).
        "SELECT 1 FROM django_agents_alarm WHERE stage > 1 ORDER BY stage",
        "SELECT 1 FROM django_agents_workflowrun"
        " WHERE status IN ('queued', 'running', 'waiting', 'errored')",
    ],
    {
        **{workload: {"threads": 64} for workload in ("drain", "keyed", "steps")},
        "awaiting": {"async_concurrency": 2000},
    },
)
PEERS = [
    Contender(
        "dbos",
        "DBOS",
        "dbos",
        ["SELECT 1 FROM dbos.workflow_status WHERE status <> 'SUCCESS'"],
        {
            "drain": {"worker_concurrency": 512, "polling_interval_sec": 0.01},
            "keyed": {"worker_concurrency": 512, "polling_interval_sec": 0.01},
            "awaiting": {"worker_concurrency": 2000, "polling_interval_sec": 0.01},
            "steps": {"worker_concurrency": 64, "polling_interval_sec": 0.01},
        },
        ["SELECT 1 FROM workflow_status WHERE status <> 'SUCCESS'"],
    ),
    Contender(
        "absurd",
        "Absurd",
        "absurd-sdk",
        ["SELECT 1 FROM absurd.t_bench WHERE state <> 'completed'"],
        {"drain": {"batch_size": 100}, "steps": {"batch_size": 100}},
    ),
    Contender(
        "procrastinate",
        "Procrastinate",
        "procrastinate",
        ["SELECT 1 FROM procrastinate_jobs WHERE status <> 'succeeded'"],
        {"drain": {"concurrency": 16, "share": 0.2}, "awaiting": {"concurrency": 2000}},
    ),
    Contender(
        "django-tasks-db",
        "django-tasks-db",
        "django-tasks-db",
        ["SELECT 1 FROM django_tasks_database_dbtaskresult WHERE status <> 'SUCCESSFUL'"],
        {"drain": {"share": 0.1}},
    ),
    Contender("bare", "Bare SQL", "psycopg", ["SELECT 1 FROM jobs"]),
    Contender("celery", "Celery", "celery", [], {"ordinary": {"share": 0.2}}, has_a_broker=True),
    Contender(
        "huey",
        "Huey",
        "huey",
        ["SELECT 1 FROM huey_task"],
        {"drain": {"workers": 1}},
        ["SELECT 1 FROM task"],
    ),
]
CONTENDERS = {contender.name: contender for contender in [OURS, *PEERS]}
