"""`isolate`: work on the main thread of a child process, which can be killed."""

import json

import psutil
import pytest

from django_agents import Agent
from django_agents.models import Alarm, Fiber, Schedule, StreamPart
from django_agents.queue.models import State
from django_agents.tasks import options
from tests.support.waiting import PATIENCE, error_of, wait_until
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note
from tests.worker import hostile
from tests.worker.hostile import Isolated, IsolatedSteps, Shared

OPTIONS = {"modules": hostile.MODULES, "django_settings": {"TASKS": TASKS}}
slow = pytest.mark.slow


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pids(topic):
    return set(Note.objects.about(topic).values_list("pid", flat=True))


@pytest.mark.parametrize("value", ["yes", 1, None])
def test_isolate_is_true_or_false(value):
    with pytest.raises(TypeError, match="isolate must be True or False"):
        type("Vague", (Agent,), {"isolate": value})
    with pytest.raises(TypeError, match="isolate must be True or False"):
        options(isolate=value)


def test_the_kit_runs_isolated_work_inline(agents):
    Isolated().queue("note", 1)
    agents.drain()
    assert Note.objects.numbers("done") == [1]


@slow
@pytest.mark.each_database
def test_every_kind_of_attempt_runs_on_the_main_thread_of_a_warm_child(workers):
    for method in (
        "main",
        "async_main",
        "async_main",
        "speak",
        "set_an_alarm",
        "look_for_an_alarm",
    ):
        Isolated().queue(method)
    fiber = Isolated().spawn_fiber("crawl")
    hostile.isolated_task.enqueue("main")
    Alarm.objects.update(runs_on=0)  # As the previous release stores them.
    IsolatedSteps.start("main")

    worker = workers.run_once("--threads=1", **OPTIONS)

    kinds = [*["async"] * 3, "callback", "fiber", *["step"] * 4, "task", "undo"]
    assert sorted(Note.objects.texts("main")) == kinds
    assert worker.pid not in pids("main")
    assert len(pids("main")) <= 3
    assert set(Note.objects.numbers("main")) == {None, 1}  # One loop in each.
    assert Fiber.objects.get(pk=fiber.pk).result is True
    assert StreamPart.objects.get().text == '"hello"'
    assert json.loads(Note.objects.get(topic="left").text) == [0, False]
    assert all(map(is_gone, pids("main")))


@slow
@pytest.mark.exhaustive
def test_a_segfault_fails_only_its_attempt(workers, gates):
    neighbours = [Shared().queue("hold", "shared"), Isolated().queue("hold", "isolated")]
    worker = workers.start(**OPTIONS)
    gates.wait_for("shared"), gates.wait_for("isolated")

    callback = Isolated().queue("segfault")
    result = hostile.isolated_task.enqueue("segfault")
    fiber = Isolated().spawn_fiber("crawl", "crash", retry=hostile.Retry(attempts=2, delay=0))

    assert error_of(callback).startswith("WorkerCrashedError: Its process was killed by signal 11")
    wait_until(lambda: Alarm.objects.count() == 1 + len(neighbours))
    result.refresh(), fiber.refresh_from_db()
    assert (result.status, result.attempts, len(result.errors)) == ("FAILED", 2, 2)
    assert (fiber.result, fiber.recoveries) == (True, 0)
    assert Note.objects.texts("on_error") == ["WorkerCrashedError"]
    assert gates.arrivals("shared") == [worker.pid]
    assert len(gates.arrivals("isolated")) == 1


@slow
@pytest.mark.exhaustive
def test_a_step_that_crashes_or_hangs_is_retried_and_fails_like_any_other(workers):
    run = IsolatedSteps.start()
    workers.start(**OPTIONS)

    assert run.wait(2 * PATIENCE) == ["WorkerCrashedError", "WorkTimeoutError"]
    assert dict(run.steps.values_list("name", "attempts")) == {"once": 1, "crash": 2, "hang": 2}
    assert Note.objects.numbers("done") == [1]


@slow
def test_a_timeout_kills_the_process_and_what_it_has_started(workers, gates):
    schedule = Isolated().queue("family", timeout=3)
    Isolated().queue("outlast_with_keep_alive", timeout=3)
    witness = {"MIDDLEWARE": ["tests.execution.careless.Witness"]}
    workers.start(**OPTIONS, settings=witness)

    assert "timeout of 3 s" in error_of(schedule)

    family = [*pids("family"), *Note.objects.numbers("family")]
    assert [is_gone(pid) for pid in family] == [True] * 3
    assert "callback WorkTimeoutError" in Note.objects.texts("witnessed")
    assert Note.objects.texts("on_error") == ["WorkTimeoutError"]
    wait_until(lambda: Note.objects.numbers("done") == [1])


@slow
def test_a_cancel_and_a_termination_kill_the_process_unless_the_work_asked(workers, gates):
    Isolated().queue("cancel_itself", key="own")
    schedule = Isolated().queue("gil", 600)
    fiber = Isolated().spawn_fiber("crawl", "hang")
    run = IsolatedSteps.start("held")
    workers.start(**OPTIONS)
    gates.wait_for("cancelled itself"), gates.wait_for("gil", times=3)

    Isolated().cancel_schedule(schedule.id), Isolated().cancel_fiber(fiber.id), run.terminate()

    wait_until(lambda: all(map(is_gone, gates.arrivals("gil"))))
    gates.open_all()
    wait_until(lambda: not Alarm.objects.exists())
    assert Note.objects.texts("held") == ["cancelled itself"]


@slow
@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_no_child_outlives_its_worker(workers, gates, ending):
    Isolated().queue("gil", 600)
    worker = workers.start("--grace=0.1", **OPTIONS)
    child = gates.wait_for("gil")

    getattr(psutil.Process(worker.pid), ending)()

    worker.wait()
    wait_until(lambda: is_gone(child))
    if ending == "terminate":
        assert list(Alarm.objects.values_list("state", "failures", "crash_count")) == [
            (State.READY, 0, 0)
        ]


@slow
@pytest.mark.parametrize("agent", [Shared, Isolated])
@pytest.mark.exhaustive
def test_multiprocessing_works(workers, agent):
    agent().queue("terminate_a_process")
    workers.run_once(**OPTIONS)
    agent().queue("query_in_a_fork")
    workers.run_once(**OPTIONS)

    assert Note.objects.numbers("exit code") == [-15] * 5
    assert sorted(Note.objects.numbers("done")) == [0, 1, 2, 3, 4]


@slow
@pytest.mark.exhaustive
def test_work_that_holds_the_gil_past_the_worker_timeout_ends_once_and_is_not_blamed(workers):
    schedule = Shared().queue("gil", 3)
    Alarm.objects.update(crash_count=2)  # It has lost two workers that way.
    workers.start_all(2, **OPTIONS, settings={"WORKER_TIMEOUT": 1})

    wait_until(lambda: not Schedule.objects.filter(pk=schedule.pk).exists())
    assert Note.objects.about("gil").count() == 1


@slow
@pytest.mark.parametrize("bad", [0, pytest.param(100, marks=pytest.mark.exhaustive)])
@pytest.mark.exhaustive
def test_the_item_that_crashes_a_map_is_found_at_the_cost_of_two_workers(workers, bad):
    run = hostile.OneBadItem.start(bad)
    parent = workers.start("--processes=1", **OPTIONS)

    wait_until(lambda: run.refresh_from_db() or run.is_finished, timeout=3 * PATIENCE)

    assert "WorkerCrashedError: It crashed 3 times" in run.error
    assert list(run.steps.filter(status="failed", item__gte=0).values_list("item", flat=True)) == [
        bad
    ]
    assert parent.output.count("Another starts") == 2


@slow
@pytest.mark.exhaustive
def test_work_that_takes_the_whole_container_down_fails_and_its_neighbours_do_not(workers, gates):
    guilty = Shared().queue("kill_the_container")
    Shared().queue_many("hold", ["innocent"] * 2)
    Alarm.objects.update(crash_count=2)
    worker = workers.start(**OPTIONS, settings={"WORKER_TIMEOUT": 1})
    gates.wait_for("innocent", times=2)
    Note.objects.write("go")
    worker.wait()
    gates.open("innocent")

    def has_ended():
        nonlocal worker
        if worker.returncode is not None:
            worker = workers.start(**OPTIONS, settings={"WORKER_TIMEOUT": 1}, wait=False)
        return not Alarm.objects.exclude(state=State.FAILED).exists()

    wait_until(has_ended, timeout=3 * PATIENCE)
    assert "crashed 3 times" in error_of(guilty)
    assert list(Schedule.objects.all()) == [guilty]
    assert Note.objects.texts("held") == ["innocent"] * 2


@slow
@pytest.mark.exhaustive
def test_a_callback_fails_once_even_if_its_on_error_dies_too(workers, gates):
    schedule = hostile.Doomed().queue("gil", 600)
    workers.start(**OPTIONS)

    assert "timeout" in error_of(schedule)
    assert len(gates.arrivals("gil")) == 1


@slow
def test_one_child_runs_the_jobs_of_a_batch_in_order(workers):
    hostile.IsolatedInOrder().queue_many("note", range(100))

    worker = workers.run_once(**OPTIONS, settings={"WORKER_TIMEOUT": 30})

    assert Note.objects.numbers("done") == list(range(100))
    assert "WARNING" not in worker.output
