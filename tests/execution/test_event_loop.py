"""Async work on real workers: one loop for all of it, and no thread while it waits."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from django_agents import WorkflowFailedError
from django_agents.models import Alarm, Fiber, Schedule, TaskRecord, Worker, WorkflowRun
from django_agents.queue.models import RunsOn, State
from django_agents.tasks import api as tasks
from tests.execution import awaiting, careless
from tests.execution.awaiting import Awaiting, Holding, InOrder
from tests.support.waiting import PATIENCE, error_of, wait_until
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note

pytestmark = [pytest.mark.slow]

OPTIONS = {"modules": awaiting.MODULES, "django_settings": {"TASKS": TASKS}}


class Port(BaseHTTPRequestHandler):
    """Answers with the client's port, which stays the same while it keeps its connection."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"%5d" % self.client_address[1])

    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Port) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def wait_until_all_is_done():
    unfinished = Alarm.objects.exclude(state=State.FAILED)
    wait_until(lambda: not unfinished.exists(), describe=lambda: str(unfinished.values()))


def test_a_client_and_a_lock_of_a_module_serve_every_kind_of_work(workers, url):
    for method in ("fetch", "fetch_from_plain_code") * 2:
        Awaiting().queue(method)
    Awaiting().spawn_fiber("fetch_fiber")
    awaiting.fetch_task.enqueue()
    awaiting.Fetching.start()

    workers.run_once(**OPTIONS, env={"TEST_URL": url})

    kinds, ports = zip(*(text.split() for text in Note.objects.texts("fetched")), strict=True)
    assert sorted(kinds) == [*["callback"] * 4, "fiber", "hook", *["step"] * 4, "task", "undo"]
    assert len(set(ports)) == 1


def test_hundreds_of_every_kind_wait_at_once_on_few_threads(workers, gates):
    for number in range(40):
        Awaiting().queue("query_and_hold", "all")
        Awaiting().spawn_fiber("hold_fiber", "all")
        awaiting.hold_task.enqueue("all")
        Holding.start([["step", "lambda"][number % 2], "all"])
        Holding.start(["map", "all"])
    worker = workers.start("--threads=1", **OPTIONS, settings={"WORKER_TIMEOUT": 30})

    gates.wait_for("all", times=40 * 7)

    assert psutil.Process(worker.pid).num_threads() < 30
    gates.open("all")
    wait_until_all_is_done()
    assert len(gates.arrivals("all")) == 40 * 7
    for model in (WorkflowRun, Fiber, TaskRecord):
        assert set(model.objects.values_list("status", flat=True)) == {"complete"}


@pytest.mark.parametrize("kind", ["callback", "step"])
def test_a_full_loop_takes_no_more_and_leaves_the_threads_to_plain_work(workers, gates, kind):
    for _ in range(30):
        Awaiting().queue("hold", "async") if kind == "callback" else Holding.start(["do", "async"])
    workers.start("--async-concurrency=3", "--threads=1", **OPTIONS)
    gates.wait_for("async", times=3)

    Awaiting().queue("hold_thread", "plain")
    gates.wait_for("plain")

    # A run is claimed before its step is known to be async, and is then released.
    wait_until(lambda: Alarm.objects.filter(state=State.READY).count() == 27)
    assert len(gates.arrivals("async")) == 3
    gates.open_all()
    wait_until_all_is_done()
    assert len(gates.arrivals("async")) == 30


def test_busy_threads_hold_up_no_async_work(workers, gates):
    Awaiting().queue_many("hold_thread", ["plain"] * 30)
    workers.start("--threads=2", **OPTIONS)
    gates.wait_for("plain", times=2)

    Awaiting().queue("query_and_hold", "async")
    awaiting.hold_task.enqueue("async")

    gates.wait_for("async", times=2)
    assert len(gates.arrivals("plain")) == 2


@pytest.mark.each_database
@pytest.mark.parametrize("stored_as", [None, RunsOn.THREAD, RunsOn.LOOP])
def test_an_instance_keeps_its_order_across_executors_whatever_the_alarms_say(workers, stored_as):
    for number in range(24):
        InOrder().queue("first" if number % 5 < 2 else "second", number)
    if stored_as is not None:
        Alarm.objects.update(runs_on=stored_as)

    workers.run_once(**OPTIONS)

    assert Note.objects.numbers("order") == list(range(24))


def test_orm_calls_run_side_by_side(workers, gates):
    Awaiting().queue_many("hold_sync_call", ["sync"] * 20)
    workers.start("--threads=1", **OPTIONS)

    gates.wait_for("sync", times=8)

    gates.open("sync")
    wait_until_all_is_done()


@pytest.mark.each_database
def test_an_attempt_keeps_its_session_and_its_cursor_and_leaves_them_to_nobody(workers):
    Note.objects.bulk_create(Note(topic="row") for _ in range(3))
    for number in range(10, 30):
        Awaiting().queue("keep_to_itself", number)
        Awaiting().queue("leave_behind", ["setting", "wrapper", "attribute"][number % 3])
        Awaiting().queue("look", "clean")

    workers.run_once(modules=[*awaiting.MODULES, "tests.execution.set_up"])

    assert sorted(map(json.loads, Note.objects.texts("kept"))) == [[n, n, 3] for n in range(10, 30)]
    assert careless.seen("session") == [["clean", 7, ["own_wrapper"]]] * 20


def test_a_transaction_that_is_left_open_fails_the_attempt(workers):
    schedule = Awaiting().queue("roll_back")
    workers.run_once(**OPTIONS)
    assert "left a transaction open" in error_of(schedule)
    assert not Note.objects.exists()


def test_what_middleware_sets_on_its_thread_reaches_its_own_work_and_no_other(workers):
    names = ["acme", "nobody", "globex"] * 10
    for name in names:
        Awaiting(name).queue("tell_tenant")

    middleware = {"MIDDLEWARE": ["tests.execution.awaiting.ThreadLocalTenant"]}
    workers.run_once(**OPTIONS, settings=middleware)

    wanted = [f"{name} {None if name == 'nobody' else name} de" for name in names]
    assert sorted(Note.objects.texts("tenant")) == sorted(wanted)


@pytest.mark.each_database
def test_a_cancel_and_a_termination_cancel_the_coroutine(workers, gates):
    schedule = Awaiting().queue("hold", "callback")
    fiber = Awaiting().spawn_fiber("hold_fiber", "fiber")
    awaiting.hold_task.enqueue("task")
    runs = [Holding.start([how, how]) for how in ("step", "lambda", "map")]
    worker = workers.start(**OPTIONS)
    names = ["callback", "fiber", "lambda", "map", "map", "map", "step", "task"]
    for name in names:
        gates.wait_for(name, times=names.count(name))

    Awaiting().cancel_schedule(schedule.id)
    Awaiting().cancel_fiber(fiber.id)
    tasks.cancel(TaskRecord.objects.get())
    for run in runs:
        run.terminate()

    wait_until(lambda: not Alarm.objects.exists())
    assert sorted(Note.objects.texts("cancelled")) == names
    assert "ERROR" not in worker.output


def test_work_that_cancels_itself_and_a_step_that_is_to_be_undone_finish(workers, gates):
    Awaiting().queue("cancel_itself", key="own")
    run = Holding.start(["do", "step"])
    witness = Awaiting().queue("hold", "witness")
    workers.start(**OPTIONS)
    for name in ("cancelled itself", "step", "witness"):
        gates.wait_for(name)

    run.terminate(undo=True)
    Awaiting().cancel_schedule(witness.id)
    wait_until(lambda: Note.objects.about("cancelled").exists())
    gates.open_all()

    wait_until_all_is_done()
    assert Note.objects.texts("cancelled") == ["witness"]
    assert Note.objects.filter(topic__in=["finished", "undone"]).count() == 2


def test_a_timeout_cancels_the_coroutine_and_frees_what_its_thread_has_locked(workers, gates):
    row = Note.objects.write("locked", "before")
    run = awaiting.Hasty.start(["do", "step"])
    workers.start(**OPTIONS)
    assert run.wait(PATIENCE) == "WorkTimeoutError"
    wait_until(lambda: Note.objects.texts("cancelled") == ["step"])

    hung = Awaiting().queue("hang_in_transaction", row.pk, timeout=0.5)

    assert "timeout of 0.5 s" in error_of(hung)
    assert Note.objects.filter(pk=row.pk, text="before").update(text="after") == 1


@pytest.mark.exhaustive
def test_waiting_for_room_on_the_loop_does_not_count_against_the_timeout(workers, gates):
    blocker = Awaiting().queue("hold", "first", timeout=3)
    workers.start("--async-concurrency=1", **OPTIONS)
    gates.wait_for("first")
    gates.open("second")

    run = awaiting.Hasty.start(["lambda", "second"])

    assert run.wait(PATIENCE) == "second"
    assert "timeout" in error_of(blocker)


def test_a_run_keeps_its_thread_while_it_has_something_open_for_its_step(workers, gates):
    run = awaiting.WithDirectory.start()
    unwound = Holding.start(["do", "later"])
    workers.start(**OPTIONS)
    gates.wait_for("file"), gates.wait_for("later")
    beat = Worker.objects.get().beat_at
    wait_until(lambda: Worker.objects.get().beat_at > beat)
    gates.open_all()

    assert run.wait(PATIENCE) is True
    assert unwound.wait(PATIENCE) == "later"
    assert Note.objects.about("pass").count() == 2


def test_an_item_is_retried_while_another_is_still_awaited(workers, gates):
    run = awaiting.Flaky.start()
    workers.start(**OPTIONS)

    gates.wait_for("flaky")

    gates.open_all()
    assert run.wait(PATIENCE) == ["slow", "flaky"]


def test_a_step_inside_an_async_step_is_refused(workers, gates):
    run = awaiting.Nested.start()
    workers.start(**OPTIONS)
    gates.wait_for("nested"), gates.open("nested")
    with pytest.raises(WorkflowFailedError, match=r"ReplayError.*inner"):
        run.wait(PATIENCE)


def test_a_pause_lets_the_step_finish_and_holds_the_run_after_it(workers, gates):
    run = Holding.start(["do", "step"])
    workers.start(**OPTIONS)
    gates.wait_for("step")

    run.pause()
    gates.open("step")

    wait_until(lambda: not Alarm.objects.filter(state=State.CLAIMED).exists())
    assert list(run.steps.values_list("name", "status")) == [("hold", "complete")]
    run.resume()
    assert run.wait(PATIENCE) == "step"
    assert len(gates.arrivals("step")) == 1


def test_code_that_blocks_the_loop_is_named_and_stops_nothing_else(workers, gates):
    Awaiting().queue("block", "blocking")
    worker = workers.start(**OPTIONS)

    worker.wait_for_output("The callback Awaiting.block is blocking the event loop")
    beat = Worker.objects.get().beat_at
    InOrder().queue("second", 1)
    later = Awaiting().queue("hold", "later")

    wait_until(lambda: Note.objects.exists() and Worker.objects.get().beat_at > beat)
    assert "stop_at_gate(name)" in worker.output
    assert Schedule.objects.get(pk=later.pk).state == State.READY  # For another worker.
    gates.open_all()
    wait_until_all_is_done()


@pytest.mark.exhaustive
def test_a_loop_that_stays_blocked_is_replaced_and_its_other_work_moves(workers, gates):
    innocent = Awaiting().queue("hold", "innocent")
    worker = workers.start(**OPTIONS, fork=False)
    gates.wait_for("innocent")

    guilty = Awaiting().queue("block", "for ever", timeout=0.5)

    assert gates.wait_for("innocent", times=2) != worker.pid
    assert "timeout" in error_of(guilty)
    assert Alarm.objects.get(pk=innocent.pk).failures == 0


def test_the_loop_outlives_a_task_that_exits_and_code_that_will_not_be_cancelled(workers, gates):
    Awaiting().queue("exit_in_background")
    stubborn = Awaiting().queue("swallow", timeout=0.2)
    workers.start("--async-concurrency=1", **OPTIONS)
    assert "timeout" in error_of(stubborn)

    Awaiting().queue("hold", "after")

    gates.wait_for("after")


def test_at_the_end_of_the_grace_coroutines_are_cancelled_and_use_no_attempt(workers, gates):
    Awaiting().queue("hold", "callback")
    run = Holding.start(["do", "step"])
    worker = workers.start("--grace=0.1", **OPTIONS)
    gates.wait_for("callback"), gates.wait_for("step")

    worker.terminate()

    assert worker.wait() == 0
    assert sorted(Note.objects.texts("cancelled")) == ["callback", "step"]
    assert set(Alarm.objects.values_list("state", "failures", "crash_count")) == {
        (State.READY, 0, 0)
    }
    assert (run.refresh_from_db() or run.status, run.steps.count()) == ("queued", 0)


def test_a_thread_local_that_one_attempt_leaves_behind_misleads_no_other(workers):
    names = ["acme", "globex", "globex"] * 30
    for name in names:
        Awaiting(name).queue("set_tenant")

    workers.run_once(**OPTIONS)

    assert sorted(Note.objects.texts("tenant")) == sorted(f"{name} {name} en-us" for name in names)


@pytest.mark.exhaustive
def test_middleware_that_hangs_on_its_way_out_costs_the_loop_no_helper(workers, gates):
    for _ in range(8):
        Awaiting("hanging").queue("hold", "for ever", timeout=0.2)
    workers.start(**OPTIONS, settings={"MIDDLEWARE": ["tests.execution.awaiting.HangsOnExit"]})
    gates.wait_for("exit", times=8)

    Awaiting().queue("hold", "after")

    gates.wait_for("after")


@pytest.mark.exhaustive
def test_a_blocked_loop_does_not_keep_a_worker_from_exiting(workers, gates):
    Awaiting().queue("block", "for ever")
    modules = [*awaiting.MODULES, "tests.worker.hostile"]
    worker = workers.start("--grace=0", modules=modules, env={"TEST_SIGNALS": "1"})
    gates.wait_for("for ever")

    worker.terminate()

    assert worker.wait() == 0
