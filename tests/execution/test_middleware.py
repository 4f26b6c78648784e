import re
from contextlib import contextmanager, suppress

import pytest
from django.contrib.auth.models import User
from django.core import checks
from django.db import IntegrityError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from django_agents import (
    AgentsError,
    Approvers,
    LimitExceeded,
    Middleware,
    NonRetryableError,
    StepError,
    Workflow,
    health,
)
from django_agents.models import Alarm, Fiber, Schedule, TaskRecord, WorkflowRun
from tests.execution.conftest import TENANTS
from tests.execution.subjects import (
    FailingOrder,
    FailingShop,
    ObservedChild,
    ObservedOrder,
    ObservedShop,
    as_tenant,
    observed_task,
    see,
    tenant,
)
from tests.live.clients import InProcess
from tests.support.processes import REPOSITORY
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note

PLACES = [
    *("callback", "one of many", "async callback", "callback of a callback", "task"),
    *("fiber", "fiber hook", "step", "item 0", "item 1", "atomic", "child", "on_error"),
    *("approval hook", "progress hook", "workflow hook"),
]


def start_everything(name):
    with as_tenant(name):
        shop = ObservedShop()
        shop.queue(shop.callback, "callback")
        shop.queue_many(shop.callback, ["one of many"])
        shop.queue(shop.async_callback)
        shop.spawn_fiber(shop.fiber)
        observed_task.enqueue()
        FailingShop().queue("callback", "callback")
        return shop.run_workflow(ObservedOrder)


def everywhere(name):
    return {f"{place}: {name!a}" for place in [*PLACES, f"async step after run() saw {name!a}"]}


def seen():
    return Note.objects.texts("seen")


class Scripted(Middleware):
    """Does what the test says."""


@pytest.fixture
def script(settings, monkeypatch):
    def install(*, around=None, headers=None):
        if around is not None:
            monkeypatch.setattr(Scripted, "around", staticmethod(contextmanager(around)))
        if headers is not None:
            monkeypatch.setattr(Scripted, "headers", staticmethod(headers))
        settings.DJANGO_AGENTS = {"MIDDLEWARE": [TENANTS, f"{__name__}.Scripted"]}

    return install


def test_a_tenant_reaches_all_work_and_no_other_tenants(agents, script):
    script()
    names = ["acme", "\0\ud800\n", None]
    runs = [start_everything(name) for name in names]
    agents.drain(raise_errors=False)
    with as_tenant("the approver's"):
        for run in runs:
            run.pending_approval.approve()
    agents.drain()
    assert set(seen()) == set().union(*map(everywhere, names))
    assert tenant.get() is None


@pytest.mark.slow
def test_a_tenant_reaches_all_work_on_real_workers(workers, script):
    script()
    options = {
        "modules": ["tests.execution.subjects"],
        "settings": {"MIDDLEWARE": [TENANTS]},
        "django_settings": {"TASKS": TASKS},
    }
    runs = [start_everything(name) for name in ("acme", "zenith", None)]
    workers.run_once(**options)
    for run in runs:
        run.pending_approval.approve()
    workers.run_once(**options)
    assert set(seen()) == everywhere("acme") | everywhere("zenith") | everywhere(None)


def test_a_recurring_schedule_keeps_the_headers_that_it_was_made_with(agents, script):
    script()
    for name in ("acme", "zenith"):
        with as_tenant(name):
            ObservedShop().schedule_every(60, "tick")
    agents.advance(120)
    assert seen() == ["tick: 'acme'"] * 2


def test_a_clients_call_is_wrapped_and_its_failure_names_the_agent(
    transactional_db, script, caplog
):
    def around(work):
        with as_tenant(f"{work.kind} {work.name} of {work.agent_name}"):
            yield

    script(around=around)
    sockets = InProcess()
    try:
        client = sockets.open(ObservedShop("acme"))
        assert client.call("ask")["result"] == "rpc ObservedShop.ask of acme"
        client.call("stumble")
    finally:
        sockets.stop()
    errors = [record for record in caplog.records if record.levelname == "ERROR"]
    assert [(r.agent, r.exc_info[0]) for r in errors] == [("ObservedShop/acme", ValueError)]


class MailedOrder(Workflow):
    def run(self, event, step):
        step.do("reserve", int, undo=see)
        step.wait_for_approval(approvers=Approvers(users=[event.payload]))


def test_middleware_is_told_what_runs_and_sees_failures_but_not_waits(agents, script, settings):
    told = []

    def around(work):
        line = [work.kind, work.name, work.workflow_id, work.step, work.item, work.attempt]
        told.append(line)
        assert tenant.get() == work.headers["tenant"] == "acme"  # The first in the list is outside.
        try:
            yield
        except BaseException as error:
            line.append(type(error).__name__)

    script(around=around)
    settings.DJANGO_AGENTS = settings.DJANGO_AGENTS | {
        "APPROVAL_EMAILS": True,
        "SITE_URL": "https://example.com",
    }
    user = User.objects.create(username="approver", email="approver@example.com", is_staff=True)
    with as_tenant("acme"):
        run = MailedOrder.start(user.pk, workflow_id="a")
        agents.drain()
        run.pending_approval.reject(by=user)
        FailingOrder.start("item", workflow_id="b")
    with suppress(AgentsError):
        agents.drain()
    assert told == [
        ["workflow", "MailedOrder", "a", "", None, 1],
        ["step", "MailedOrder.reserve", "a", "reserve", None, 1],
        ["email", "approval", "a", "", None, 1],
        ["workflow", "MailedOrder", "a", "", None, 1, "WorkflowRejectedError"],
        ["undo", "MailedOrder.reserve", "a", "reserve", None, 1],
        ["workflow", "FailingOrder", "b", "", None, 1, "StepError"],
        ["step", "FailingOrder.fail", "b", "fail", 0, 1, "ValueError"],
        ["step", "FailingOrder.fail", "b", "fail", 0, 2, "ValueError"],
    ]
    assert {run.status for run in WorkflowRun.objects.all()} == {"errored"}  # Nothing was hidden.


@pytest.mark.parametrize("kind", ["callback", "hook", "workflow", "step", "fiber", "task"])
def test_work_that_middleware_cannot_enter_is_put_off_and_loses_nothing(
    kind, agents, script, caplog
):
    def around(work):
        if work.kind == kind and work.name != "FailingShop.on_error" and is_broken:
            raise SystemExit("No tenants today.")
        yield

    is_broken = True
    script(around=around)
    run = start_everything("acme")
    agents.advance("5 seconds", raise_errors=False)
    (put_off,) = health.snapshot().put_off
    assert put_off.because == "The middleware Scripted raised SystemExit: No tenants today."
    assert sum("is put off" in line for line in caplog.messages) == put_off.count
    for model in (WorkflowRun, Fiber, TaskRecord):
        assert not model.objects.filter(status="running").exists()

    is_broken = False
    agents.advance("5 seconds", raise_errors=False)
    run.pending_approval.approve()
    agents.drain()
    assert set(seen()) == everywhere("acme")
    assert (Fiber.objects.get().recoveries, len(TaskRecord.objects.get().worker_ids)) == (0, 1)


def test_middleware_can_fail_work_for_good(agents, script):
    def around(work):
        raise NonRetryableError("The tenant has left.")
        yield

    script(around=around)
    ObservedShop().queue("tick")
    with pytest.raises(NonRetryableError):
        agents.drain()
    assert (Schedule.objects.get().status, seen()) == ("failed", [])


def test_middleware_that_raises_afterwards_changes_no_outcome(agents, script, caplog):
    def around(work):
        try:
            yield
        finally:
            raise RuntimeError("The exporter is down.")

    script(around=around)
    run = start_everything("acme")
    with pytest.raises(ValueError, match="callback"):
        agents.drain()
    run.pending_approval.approve()
    agents.drain()
    assert set(seen()) == everywhere("acme")
    assert (seen().count("atomic: 'acme'"), run.wait()) == (1, None)
    assert "The middleware Scripted raised after the work had run" in caplog.text


def test_a_commit_that_fails_in_middleware_fails_the_attempt(agents, script):
    def around(work):
        yield
        if work.kind == "step":
            raise IntegrityError("A deferred constraint.")

    script(around=around)
    ObservedChild.start()
    with pytest.raises(StepError, match="deferred constraint"):
        agents.advance("1 hour")


@pytest.mark.parametrize(
    ("headers", "error"),
    [
        (lambda: {"tenant": 7}, TypeError),
        (lambda: None, TypeError),
        (lambda: {"big": "x" * 20_000}, LimitExceeded),
        (lambda: 1 / 0, ZeroDivisionError),
    ],
)
def test_bad_headers_reach_the_caller_and_nothing_is_stored(headers, error, agents, script):
    script(headers=headers)
    for start in (ObservedChild.start, observed_task.enqueue, lambda: ObservedShop().queue("tick")):
        with pytest.raises(error):
            start()
    assert not Alarm.objects.exists()


@pytest.mark.parametrize(
    "start", [lambda: ObservedShop().queue("tick"), ObservedChild.start, observed_task.enqueue]
)
def test_middleware_adds_no_query(start, agents, script):
    agents.declared_schedules = False

    def count_queries():
        with as_tenant("acme"), CaptureQueriesContext(connection) as queries:
            start()
            agents.drain()
        return len(queries)

    count_queries()  # The first time also makes rows that serve as locks.
    without = count_queries()
    script()
    assert count_queries() == without


class Undecorated(Middleware):
    def around(self, work):
        yield


class Awaiting(Middleware):
    async def headers(self):
        return {}


@pytest.mark.parametrize(
    ("middleware", "cause"),
    [
        (["nowhere.Middleware"], "No module named 'nowhere'"),
        (["undotted"], "cannot be loaded"),
        (["django.middleware.common.CommonMiddleware"], "not a subclass"),
        ([f"{__name__}.Undecorated"], "contextmanager"),
        ([f"{__name__}.Awaiting"], "async"),
        (TENANTS, "a list of dotted paths"),
        ([Middleware], "a list of dotted paths"),
    ],
)
def test_middleware_that_cannot_work_is_a_system_check_error(middleware, cause, settings):
    settings.DJANGO_AGENTS = {"MIDDLEWARE": middleware}
    (error,) = checks.run_checks(tags=["django_agents"])
    assert (error.id, cause in error.msg) == ("django_agents.E002", True)


class LanguageOrder(Workflow):
    def run(self, event, step):
        return step.do("ask", translation.get_language)


def test_the_documented_middleware_carries_the_language(agents, settings, tmp_path, monkeypatch):
    page = (REPOSITORY / "docs/observability.md").read_text().partition("## Middleware")[2]
    source, configuration, *_ = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "documented_middleware.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    exec(configuration.replace("shop.middleware", "documented_middleware"), names := {})
    settings.DJANGO_AGENTS = names["DJANGO_AGENTS"]
    with translation.override("de"):
        run = LanguageOrder.start()
    assert (run.wait(), translation.get_language()) == ("de", "en-us")
