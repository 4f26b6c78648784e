"""A stored path is run only if it is a task, and imported only if this project enqueued it."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_agents import health
from django_agents.models import Alarm, TaskRecord
from django_agents.tasks import discovery, signatures
from tests.support import wait_until
from tests.tasks import jobs
from tests.tasks.jobs import TASKS, exceptions, framework

WORK = """
@task
def work():
    return "done"

class Holder:
    @task
    def work():
        return "held"
"""
TRAP = """
Note.objects.write("trap", "imported")

class Sprung(Exception):
    pass

@task
def work():
    pass
"""


def causes():
    return [work.because for work in health.snapshot().put_off]


def value_of(id):
    return framework.default_task_backend.get_result(id).return_value


def point_at(path):
    TaskRecord.objects.update(path=path)
    Alarm.objects.update(callback=path)


def test_a_worker_imports_the_module_of_a_task_that_was_enqueued(agents, module):
    code = module("far_away", WORK)
    for task, value in [(code.work, "done"), (code.Holder.work, "held")]:
        id = task.enqueue().id
        module("far_away", WORK, load=False)
        agents.drain()
        assert value_of(id) == value


def test_a_forged_path_imports_nothing(agents, module):
    module("trap", TRAP, load=False)
    id = jobs.note.enqueue("one").id
    point_at("trap.work")
    agents.drain()
    with pytest.raises(exceptions.TaskResultDoesNotExist, match="SECRET_KEY"):
        value_of(id)
    assert "trap" not in sys.modules
    assert "not enqueued with this SECRET_KEY" in causes()[0]


@pytest.mark.parametrize("path", ["os.mkdir", "os", "", "..", "tests.tasks.jobs.os.mkdir", "\0"])
def test_what_is_loaded_but_is_no_task_is_never_called(path, agents, tmp_path):
    jobs.note.enqueue(str(tmp_path / "made"))
    point_at(path)
    agents.drain()
    assert not (tmp_path / "made").exists()
    assert (TaskRecord.objects.get().status, len(causes())) == ("queued", 1)


def test_a_forged_error_imports_nothing_while_a_true_one_finds_its_class(agents, module):
    source = "class Far(Exception): pass"
    far = module("far_errors", source)
    code = module("raising", "@task\ndef work():\n    from far_errors import Far\n    raise Far")
    id = code.work.enqueue().id
    with pytest.raises(far.Far):
        agents.drain()
    module("far_errors", source, load=False)
    assert code.work.get_result(id).errors[0].exception_class.__name__ == "Far"

    module("trap", TRAP, load=False)
    forged = [TaskRecord.objects.get().errors[0] | {"path": "trap.Sprung"}]
    TaskRecord.objects.update(encoded_errors=json.dumps(forged))
    assert code.work.get_result(id).errors[0].exception_class is Exception
    assert "trap" not in sys.modules


def test_a_new_secret_key_needs_the_old_one_as_a_fallback(agents, module, settings):
    id = module("far_away", WORK).work.enqueue().id
    module("far_away", WORK, load=False)
    old, settings.SECRET_KEY = settings.SECRET_KEY, "another"
    agents.drain()
    assert TaskRecord.objects.get().status == "queued"
    assert "Add the key of that time to SECRET_KEY_FALLBACKS" in causes()[0]
    settings.SECRET_KEY_FALLBACKS = [old]
    agents.advance("1 minute")
    assert value_of(id) == "done"


def test_a_task_whose_module_is_loaded_needs_no_old_key(agents, settings):
    result = jobs.note.enqueue("one")
    settings.SECRET_KEY = "another"
    agents.drain()
    assert value_of(result.id) == "one"


def test_a_task_is_not_found_while_another_thread_still_imports_its_module(module):
    hold = module("hold", "from threading import Event\nreached, opened = Event(), Event()")
    source = """
        import hold

        @task
        def work():
            return helper()

        hold.reached.set()
        hold.opened.wait(30)

        def helper():
            return "done"
    """
    module("slow_import", source, load=False)

    def run():
        path = "slow_import.work"
        return discovery.find(path, signatures.sign(signatures.TASK, path)).func()

    def is_importing(thread):
        return "importlib" in sys._current_frames()[thread.ident].f_code.co_filename

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        rival = other.submit(threading.current_thread).result()
        first = one.submit(run)
        wait_until(hold.reached.is_set)
        second = other.submit(run)
        wait_until(lambda: second.done() or is_importing(rival))
        hold.opened.set()
    assert (first.result(), second.result()) == ("done", "done")


@pytest.mark.parametrize(
    ("old_code", "cause"),
    [
        ("", 'no task "far_away.work".'),
        ("1 / 0", "ZeroDivisionError"),
        (WORK + "1 / 0", "ZeroDivisionError"),
    ],
    ids=["no task", "broken above the task", "broken below the task"],
)
def test_an_unknown_task_is_put_off_until_a_deploy_brings_it(old_code, cause, agents, module):
    id = module("far_away", WORK).work.enqueue().id
    module("far_away", old_code, load=False)
    agents.advance("10 seconds")
    assert cause in causes()[0]
    code = module("far_away", WORK)
    agents.advance("10 seconds")
    assert (value_of(id), code.work.get_result(id).attempts) == ("done", 1)


def test_a_task_of_an_unknown_backend_is_put_off(agents, settings):
    settings.TASKS = TASKS | {"new": TASKS["default"]}
    jobs.note.using(backend="new").enqueue("one")
    settings.TASKS = TASKS
    agents.drain()
    assert causes() == ['TASKS has no backend "new".']


def test_a_task_that_has_moved_is_found_through_an_import_in_its_old_module(agents, module):
    id = module("old_home", WORK).work.enqueue().id
    moved = module("new_home", WORK).work
    module("old_home", "from new_home import work", load=False)
    agents.drain()
    assert moved.get_result(id).return_value == "done"
