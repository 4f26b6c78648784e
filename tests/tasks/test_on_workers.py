import sys

import pytest
from django.conf import settings

from django_agents import WorkerCrashedError, WorkTimeoutError
from django_agents.models import Alarm, TaskRecord
from django_agents.queue.rescue import ISOLATED_CRASHES, SHARED_CRASHES
from django_agents.tasks import api as tasks
from tests.support import wait_until
from tests.support.workers import child_environment
from tests.tasks import jobs
from tests.testapp.models import Note

# No module is named: a worker finds the tasks by itself.
OURS = {"django_settings": {"TASKS": jobs.TASKS}}
LISTENING = {**OURS, "modules": ["tests.tasks.receivers"]}

pytestmark = pytest.mark.slow


def stored(result):
    return result.task.get_result(result.id)


def test_two_workers_run_each_task_of_their_queue_once(workers):
    results = [jobs.note.enqueue(str(number)) for number in range(100)]
    results += [jobs.note_async.enqueue(str(number)) for number in range(100, 110)]
    elsewhere = jobs.note.using(queue_name="images").enqueue("elsewhere")
    command = ["runagents", "--once", "--queues=default", "--threads=3"]
    both = [workers.manage(*command, **OURS) for _ in range(2)]
    assert [worker.wait() for worker in both] == [0, 0]
    assert sorted(map(int, Note.objects.texts("task"))) == list(range(110))
    assert {(r.status, r.attempts) for r in map(stored, results)} == {("SUCCESSFUL", 1)}
    assert [stored(r).return_value for r in results[:100]] == [str(n) for n in range(100)]
    assert stored(elsewhere).status == "READY"


def test_tasks_outlive_a_killed_worker_and_end_by_timeout_crashes_or_cancelling(workers, gates):
    result, cancelled = jobs.wait_at.enqueue("first"), jobs.wait_at.enqueue("second")
    doomed = workers.start(**LISTENING)
    gates.wait_for("first"), gates.wait_for("second")
    assert stored(result).status == "RUNNING"
    doomed.kill()
    gates.open("first")
    hung, killer = jobs.hang.enqueue(), jobs.kill_its_worker.enqueue()
    Alarm.objects.filter(callback=killer.task.module_path).update(
        crash_count=SHARED_CRASHES + ISOLATED_CRASHES
    )
    workers.start(**LISTENING)
    gates.wait_for("second", times=2)
    tasks.cancel(TaskRecord.objects.get(salt=cancelled.id.partition("-")[2]))
    gates.open("second")
    wait_until(lambda: not Alarm.objects.filter(type="task").exists())

    assert (stored(result).return_value, len(set(stored(result).worker_ids))) == ([2, 1, False], 2)
    assert [error.exception_class for error in stored(hung).errors] == [WorkTimeoutError] * 2
    assert [error.exception_class for error in stored(killer).errors] == [WorkerCrashedError]
    assert stored(cancelled).status == "FAILED"
    assert sorted(Note.objects.texts("finished")) == [
        "FAILED WorkTimeoutError",
        "FAILED WorkerCrashedError",
        "SUCCESSFUL None",
    ]


WITHOUT_TASKS = """
import sys, django
sys.modules["django_tasks"] = None
django.VERSION = (5, 2, *django.VERSION[2:])
django.setup()
from django.conf import settings
from django.core import checks, management
from django_agents.tasks import options
management.call_command("runagents", "--once")
settings.TASKS = {"default": {"BACKEND": "django_agents.tasks.Backend"}}
print(*checks.run_checks(tags=["django_agents"]))
"""


def test_without_the_framework_the_app_runs_puts_tasks_off_and_says_what_to_install(
    workers, processes
):
    jobs.note.enqueue("one")
    process = processes.start(sys.executable, "-c", WITHOUT_TASKS, env=child_environment())
    assert process.wait() == 0
    assert "E008" in process.output
    assert "django-durable-agents[tasks]" in process.output
    assert "no handler" in Alarm.objects.get(type="task").put_off_because


def test_a_worker_finds_the_schedules_in_each_apps_tasks_module(workers, module, tmp_path):
    (tmp_path / "ticking_app").mkdir()
    module("ticking_app/tasks", "@every(0.1)\n@task\ndef tick(): return 1", load=False)
    (tmp_path / "ticking_app/__init__.py").touch()
    apps = [*settings.INSTALLED_APPS, "ticking_app"]
    workers.start(
        django_settings={"TASKS": jobs.TASKS, "INSTALLED_APPS": apps},
        env={"PYTHONPATH": str(tmp_path)},
    )
    wait_until(lambda: TaskRecord.objects.filter(status="complete").count() >= 2)
