"""A timeout means the same for every kind of attempt."""

import pytest

from tests.execution import careless
from tests.execution.careless import Late, LateSteps
from tests.support.waiting import wait_until
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note

pytestmark = pytest.mark.slow


def test_middleware_sees_the_timeout_however_the_code_then_ends(workers, settings):
    settings.TASKS = TASKS
    careless.late_task.enqueue()
    Late("plain").queue("outlast")
    Late("async").queue("outlast_async")
    for how in ("step", "item", "undo"):
        LateSteps.start(how)

    workers.start(
        modules=careless.MODULES,
        settings={"MIDDLEWARE": ["tests.execution.careless.Witness"]},
        django_settings={"TASKS": TASKS},
    )

    wait_until(lambda: Note.objects.about("witnessed").count() == 7)
    late = ["callback", "callback", "step", "step", "task", "undo"]
    wanted = ["step nothing", *(f"{kind} WorkTimeoutError" for kind in late)]
    assert sorted(Note.objects.texts("witnessed")) == sorted(wanted)


def test_async_code_is_cancelled_at_its_timeout_in_an_undo_and_in_a_state_hook(workers):
    run = LateSteps.start("undo")
    Late().queue("change_state")

    workers.start(modules=careless.MODULES)

    wait_until(lambda: sorted(Note.objects.texts("cancelled")) == ["callback", "undo"])
    wait_until(lambda: run.refresh_from_db() or run.is_finished)
    assert "could not be undone: WorkTimeoutError" in run.error


@pytest.mark.exhaustive
def test_an_undo_that_returns_just_as_it_times_out_is_not_run_again(workers):
    runs = [LateSteps.start("prompt undo") for _ in range(20)]

    worker = workers.run_once(modules=careless.MODULES)

    assert Note.objects.about("undoing").count() == len(runs)
    assert worker.output.count("could not be undone: WorkTimeoutError") == len(runs)


@pytest.mark.postgresql
def test_a_thread_that_times_out_loses_the_locks_of_its_session(workers):
    Late().queue("lock_and_hang")
    worker = workers.start(modules=careless.MODULES)

    worker.wait_for_output("failed for good")

    wait_until(lambda: careless.ask("SELECT pg_try_advisory_xact_lock(77)"))
