"""Work that leaves things behind, and work that reports what it finds."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from contextvars import ContextVar
from zoneinfo import ZoneInfo

import sentry_sdk
from django.core.cache import caches
from django.db import connection, transaction
from django.db.models import CharField, Count, Func, Max, QuerySet, Value
from django.db.models.functions import TruncDay
from django.urls import get_urlconf, reverse, set_script_prefix, set_urlconf
from django.utils import timezone, translation

from django_agents import Agent, Middleware, Retry, Workflow, current
from django_agents.tasks import options
from tests.support.waiting import wait_until
from tests.tasks.jobs import task
from tests.testapp.models import Note

MODULES = [__name__]

tenant = ContextVar("tenant", default="nobody")


def pollute(*_):
    tenant.set("acme")
    translation.activate("de")
    timezone.activate(ZoneInfo("Asia/Tokyo"))
    set_urlconf("tests.admin.urls")
    set_script_prefix("/acme/")


async def pollute_async(*_):
    pollute()


def surroundings():
    zone = timezone.get_current_timezone_name()
    return [tenant.get(), translation.get_language(), zone, get_urlconf(), reverse("admin:index")]


def look(*_):
    Note.objects.write("seen", json.dumps(surroundings()))


def seen(topic="seen"):
    return [json.loads(text) for text in Note.objects.texts(topic)]


def ask(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def set_up(connection, **_):
    """What a project does once for each connection."""
    connection.opened = getattr(connection, "opened", 0) + 1
    if own_wrapper not in connection.execute_wrappers:
        connection.execute_wrappers.append(own_wrapper)
    with connection.cursor() as cursor:
        cursor.execute(SETTINGS[connection.vendor][0].format(7))


def own_wrapper(execute, *arguments):
    return execute(*arguments)


# How to write a number into the session, and how to read it.
SETTINGS = {
    "postgresql": ("SET app.tenant = {}", "SHOW app.tenant"),
    "mysql": ("SET @tenant = {}", "SELECT @tenant"),
    "sqlite": ("PRAGMA cache_size = {}", "PRAGMA cache_size"),
}


def _through_the_orm(read=iter):
    function = Func(Value("app.tenant"), Value("9"), Value(False), function="set_config")
    Note.objects.write("any")
    lowered = Func(function, function="LOWER", output_field=CharField())
    list(read(Note.objects.annotate(value=lowered)))


def _call_procedure():
    with connection.cursor() as cursor:
        cursor.callproc("set_config", ["app.tenant", "9", False])


def _on_the_driver():
    connection.ensure_connection()
    connection.connection.cursor().execute(SETTINGS[connection.vendor][0].format(9))


def _leave_a_transaction_open():
    transaction.atomic().__enter__()
    Note.objects.write("uncommitted")


def _turn_autocommit_off():
    transaction.set_autocommit(False)
    Note.objects.write("uncommitted")


CHANGES = {
    "setting": lambda: ask(SETTINGS[connection.vendor][0].format(9)),
    "temporary table": lambda: ask("CREATE TEMPORARY TABLE testapp_note (id int)"),
    "wrapper": lambda: connection.execute_wrappers.insert(0, lambda *_: 1 / 0),
    "no wrappers": lambda: connection.execute_wrappers.clear(),
    "atomic": _leave_a_transaction_open,
    "autocommit": _turn_autocommit_off,
    "begin": lambda: (ask("BEGIN"), Note.objects.write("uncommitted")),
    "attribute": lambda: setattr(connection, "tenant", "acme"),
    "iterator": lambda: _through_the_orm(QuerySet.iterator),
    "into pg_temp": lambda: ask("SELECT 1 AS id INTO pg_temp.testapp_note"),
    "pg_settings": lambda: ask(
        "UPDATE pg_settings SET setting = 'acme' WHERE name = 'search_path'"
    ),
    "driver": _on_the_driver,
    "search path": lambda: ask("SET search_path = acme"),
    "second statement": lambda: ask("SELECT 1; /* a comment */ set app.tenant = 9"),
    "orm function": _through_the_orm,
    "own function": lambda: ask("SELECT Enter_Tenant (9)"),
    "callproc": _call_procedure,
    "assignment": lambda: ask("SELECT @tenant := 9"),
    "select into": lambda: ask("SELECT 9 INTO @tenant"),
}


def change_session(how):
    CHANGES[how]()


def look_at_session(label):
    assert not hasattr(connection, "tenant")
    number = int(ask(SETTINGS[connection.vendor][1]))
    wrappers = [one.__name__ for one in connection.execute_wrappers]
    Note.objects.write("session", json.dumps([label, number, wrappers]))


class Careless(Agent):
    retry = Retry(attempts=1)

    pollute = staticmethod(pollute)
    pollute_async = staticmethod(pollute_async)
    look = staticmethod(look)
    change_session = staticmethod(change_session)
    look_at_session = staticmethod(look_at_session)

    def pollute_and_fail(self):
        pollute()
        raise ValueError

    async def pollute_and_fail_async(self):
        self.pollute_and_fail()

    def on_error(self, error):
        look()

    def fiber(self, pollutes, fiber):
        (pollute if pollutes else look)()

    def use_the_orm(self):
        with transaction.atomic():
            Note.objects.filter(topic__iexact="x").order_by("?").update(text="a; SET b")
            with transaction.atomic():
                Note.objects.bulk_create([Note(topic="x"), Note(topic="y")])
            Note.objects.select_for_update().get_or_create(topic="z")
        Note.objects.about("y").delete()
        ids = Note.objects.order_by().values("pk")
        list(ids.union(ids)), list(Note.objects.iterator())
        Note.objects.annotate(day=TruncDay("created_at")).aggregate(Max("day"), Count("pk"))
        self.queue(self.look)
        clients = [connection.opened, id(caches["default"]), Note.objects.count() > 0]
        Note.objects.write("clients", json.dumps(clients))

    def tag_and_fail(self, name):
        tag_and_fail(name)


@task
def careless_task(pollutes):
    (pollute if pollutes else look)()


def tag_and_fail(name):
    sentry_sdk.set_user({"id": name})
    sentry_sdk.set_tag(name, "yes")
    sentry_sdk.add_breadcrumb(category="own", message=name)
    if name.startswith("failing"):
        raise ValueError(name)


@task
def tagging_task(name):
    tag_and_fail(name)


class TaggingSteps(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        step.do("first", tag_and_fail, "first step")
        step.do("second", tag_and_fail, "failing step")


class CarelessSteps(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        if event.payload == "sets its own":
            pollute()
        step.do("first", pollute, undo=look)
        step.atomic("second", look)
        step.map("items", lambda item: (look(), pollute()), [1, 2], concurrency=1)
        step.do("last", look, undo=pollute)
        raise ValueError("So that the steps are undone.")


class SessionSteps(Workflow):
    def run(self, event, step):
        if event.payload == "sets its own":
            change_session("setting")
            step.do(
                "look", look_at_session, "the run's own", undo=lambda _: look_at_session("undo")
            )
            raise ValueError("So that the step is undone.")
        for kind in ("do", "atomic"):
            getattr(step, kind)("change", change_session, "setting")
            step.do("look", look_at_session, kind)
        both = lambda _: (look_at_session("map"), change_session("setting"))  # noqa: E731
        step.map("items", both, [1, 2], concurrency=1)


class LocalSettings(Workflow):
    def run(self, event, step):
        with transaction.atomic():
            ask("SET LOCAL app.tenant = 8")
        step.do("change", change_session, "setting")
        step.do("look", look_at_session, "after")


class IteratingSteps(Workflow):
    def run(self, event, step):
        rows = Note.objects.about("row").iterator(chunk_size=2)
        return len([step.do("change", change_session, "setting") for _ in rows])


def outlast(*_):
    wait_until(lambda: current().stopping)


def spin_until_stopping(_):
    Note.objects.write("undoing")
    while not current().stopping:
        time.sleep(0.001)


async def outlast_async(*_):
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        await Note.objects.acreate(topic="cancelled", text=current().work().kind)
        raise


@task
@options(timeout=0.2)
def late_task():
    outlast()


class Late(Agent):
    retry = Retry(attempts=1)
    timeout = 0.2

    outlast = staticmethod(outlast)
    outlast_async = staticmethod(outlast_async)

    def lock_and_hang(self):
        ask("SELECT pg_advisory_lock(77)")
        threading.Event().wait()

    def change_state(self):
        self.set_state(1)

    async def on_state_changed(self, state, source):
        await outlast_async()


class LateSteps(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        if event.payload == "step":
            step.do("late", outlast, timeout=0.2)
        if event.payload == "item":
            step.map("late", outlast, [1], timeout=0.2)
        if event.payload == "prompt undo":
            step.do("late", int, undo=spin_until_stopping, timeout=1)
        else:
            step.do("late", int, undo=outlast_async, timeout=0.5)
        raise ValueError("So that the step is undone.")


class Witness(Middleware):
    @contextmanager
    def around(self, work):
        ending = "nothing"
        try:
            yield
        except Exception as error:
            ending = type(error).__name__
            raise
        finally:
            if work.kind != "workflow":
                Note.objects.write("witnessed", f"{work.kind} {ending}")
