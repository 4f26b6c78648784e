"""An attempt starts from the project's defaults, whatever the one before it did."""

import pytest
from django.db import connection

from tests.execution import careless
from tests.execution.careless import Careless, CarelessSteps, SessionSteps, seen
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note

DEFAULTS = ["nobody", "en-us", "Europe/Berlin", None, "/shop/admin/"]
POLLUTED = ["acme", "de", "Asia/Tokyo", "tests.admin.urls", "/acme/admin/"]
WITH_SET_UP = ["tests.execution.set_up"]

EVERYWHERE = [
    "setting",
    "temporary table",
    "wrapper",
    "no wrappers",
    "atomic",
    "autocommit",
    "begin",
    "attribute",
]
CHANGES = {
    "sqlite": EVERYWHERE,
    "mysql": [*EVERYWHERE, "driver", "own function", "assignment", "select into"],
    "postgresql": [
        *EVERYWHERE,
        *("driver", "search path", "second statement", "orm function", "own function", "callproc"),
        *("iterator", "into pg_temp", "pg_settings"),
    ],
}
FUNCTIONS = {
    "postgresql": "CREATE OR REPLACE FUNCTION enter_tenant(n int) RETURNS text LANGUAGE sql"
    " AS $$ SELECT set_config('app.tenant', n::text, false) $$",
    "mysql": "CREATE FUNCTION IF NOT EXISTS enter_tenant(n int) RETURNS int NO SQL"
    " RETURN (@tenant := n)",
}


@pytest.fixture(params=["threads", "kit"])
def run_all(request, settings):
    """Runs what is due on one thread, in a project that is served under a prefix."""
    settings.TASKS, settings.FORCE_SCRIPT_NAME = TASKS, "/shop"
    if request.param == "kit":
        agents = request.getfixturevalue("agents")
        return lambda: agents.drain(raise_errors=False)
    workers = request.getfixturevalue("workers")
    project = {"TASKS": TASKS, "FORCE_SCRIPT_NAME": "/shop"}
    return lambda: workers.run_once(
        "--threads=1", modules=careless.MODULES, django_settings=project
    )


@pytest.mark.django_db(transaction=True)
def test_no_kind_of_work_sees_the_context_of_the_work_before(run_all):
    agent = Careless()
    for polluter in (
        agent.pollute,
        agent.pollute_async,
        agent.pollute_and_fail,
        agent.pollute_and_fail_async,
    ):
        agent.queue(polluter)
        agent.queue(agent.look)
    for pollutes in (True, False):
        agent.spawn_fiber(agent.fiber, pollutes)
        careless.careless_task.enqueue(pollutes)

    run_all()

    assert seen() == [DEFAULTS] * 8  # Four callbacks, `on_error` twice, a fiber and a task.
    assert careless.tenant.get() == "nobody"


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("how", "wanted"), [("plain", DEFAULTS), ("sets its own", POLLUTED)])
def test_a_step_sees_what_its_run_has_set_and_nothing_of_other_steps(run_all, how, wanted):
    CarelessSteps.start(how)

    run_all()

    assert seen() == [wanted] * 5  # Two steps, two items and an undo.


def test_each_attempt_gets_the_session_that_the_project_sets_up(workers):
    if connection.vendor in FUNCTIONS:
        careless.ask(FUNCTIONS[connection.vendor])
    agent, changes = Careless(), CHANGES[connection.vendor]
    for how in changes:
        agent.queue(agent.change_session, how)
        agent.queue(agent.look_at_session, how)

    worker = workers.run_once("--threads=1", modules=WITH_SET_UP)

    assert seen("session") == [[how, 7, ["own_wrapper"]] for how in changes]
    assert [one.payload for one in agent.get_schedules()] == ["atomic", "autocommit"]
    assert not Note.objects.about("uncommitted").exists()
    assert worker.output.count("attempt 1: AgentsError: It left a transaction open") == 2


def test_a_step_has_the_session_of_its_run_and_not_that_of_other_steps(workers):
    SessionSteps.start()
    SessionSteps.start("sets its own")

    workers.run_once("--threads=1", modules=WITH_SET_UP)

    found = [(label, number) for label, number, _ in seen("session")]
    assert found == [
        ("do", 7),
        ("atomic", 7),
        ("map", 7),
        ("map", 7),
        ("the run's own", 9),
        ("undo", 9),
    ]


@pytest.mark.postgresql
def test_a_setting_that_ends_with_its_transaction_changes_no_session(workers):
    careless.LocalSettings.start()

    workers.run_once(modules=WITH_SET_UP)

    assert [number for _, number, _ in seen("session")] == [7]


def test_a_step_leaves_the_cursor_of_its_run_open(workers):
    Note.objects.bulk_create(Note(topic="row") for _ in range(5))
    run = careless.IteratingSteps.start()

    worker = workers.run_once(modules=WITH_SET_UP)

    assert run.wait(0) == 5
    assert "will start again" not in worker.output


def test_work_that_only_uses_the_orm_keeps_its_connection_and_its_cache_client(workers):
    Careless().queue_many("use_the_orm", [None] * 3)

    workers.run_once("--threads=1", modules=WITH_SET_UP)

    first, *others = seen("clients")
    assert first[0] == 1
    assert others == [first, first]


@pytest.mark.slow
def test_a_sentry_event_carries_what_its_own_attempt_and_the_project_set(
    workers, exports, settings
):
    settings.TASKS = TASKS
    for name in ("first task", "failing task"):
        careless.tagging_task.enqueue(name)
    Careless().queue_many("tag_and_fail", ["first callback", "failing callback"])
    careless.TaggingSteps.start()
    options = exports.options()
    options["modules"] += WITH_SET_UP

    workers.run_once("--threads=1", **options)

    events = exports.read("events")
    assert len(events) == 3
    for event in events:
        name = event["exception"]["values"][-1]["value"]
        crumbs = [one for one in event["breadcrumbs"]["values"] if one["category"] != "query"]
        if crumbs[0]["category"] == "django.tasks":  # Django 6 logs this task's start.
            assert crumbs.pop(0)["message"].endswith("state=RUNNING")
        assert event["user"] == {"id": name}
        assert event["tags"] == {name: "yes", "region": "north"}
        assert [crumb["message"] for crumb in crumbs] == [name]
