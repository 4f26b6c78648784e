"""Tasks for the tests. They import as a project's do, from whichever package this Django has."""

import asyncio
import os

import django

from django_agents import NonRetryableError, Retry, current
from django_agents.tasks import options
from tests.support.gates import stop_at_gate
from tests.testapp.models import Note

if django.VERSION >= (6, 0):
    from django import tasks as framework
    from django.tasks import exceptions, signals
    from django.tasks.exceptions import InvalidTask
else:
    import django_tasks as framework
    from django_tasks import exceptions, signals
    from django_tasks.exceptions import InvalidTaskError as InvalidTask

__all__ = ["InvalidTask", "exceptions", "framework", "signals"]

task = framework.task
TASKS = {"default": {"BACKEND": "django_agents.tasks.Backend", "QUEUES": ["default", "images"]}}


@task
def echo(*args, **kwargs):
    return args, kwargs


@task
def note(text):
    Note.objects.write("task", text)
    return text


@task
async def note_async(text):
    await asyncio.sleep(0)
    await Note.objects.acreate(topic="task", text=text)
    return current().attempt


@task
def fail(message="no luck"):
    raise ValueError(message)


@task
def leave():
    raise SystemExit(3)


@task
def return_an_object():
    Note.objects.write("task", "ran")
    return object()


@task
def fail_with_a_local_class():
    class Local(KeyError):
        pass

    raise Local("inner")


@task
def fail_with_a_made_class():
    raise type("NoSuchKey", (KeyError,), {"__module__": __name__})("as botocore makes them")


@task(takes_context=True)
def look_at_itself(context, _argument):
    stored = look_at_itself.get_result(context.task_result.id)
    return [context.attempt, context.task_result.status, stored.status, context.task_result.args]


def _flaky(failures, final=False):
    Note.objects.write("key", current().idempotency_key, current().attempt)
    if Note.objects.about("key").count() <= failures:
        raise (NonRetryableError if final else OSError)("not yet")
    return "at last"


@task
def flaky(failures):
    return _flaky(failures)


@options(retry=Retry(3, delay=60))
@task
def flaky_with_options_above(failures, final=False):
    return _flaky(failures, final)


@task
@options(retry=Retry(3, delay=60))
def flaky_with_options_below(failures):
    return _flaky(failures)


def plain_function():
    return "wrapped"


under_another_name = task(plain_function)


@task(takes_context=True)
def wait_at(context, gate):
    stop_at_gate(gate)
    return [context.attempt, current().attempt, current().stopping]


@task
@options(timeout=0.2, retry=Retry(2, delay=0))
def hang():
    stop_at_gate("for ever")


@task
def kill_its_worker():
    os._exit(9)


@task
@options(unique=True, expires="1 hour")
def report_and_wait():
    current().report_progress("halfway")
    stop_at_gate("reported")
