"""The timeline names the steps that are under way, and keeps those that were cut off."""

from datetime import timedelta

import pytest
from django.utils import timezone

from django_agents.models import OpenAttempt, WorkflowRun
from tests.admin import slow_work
from tests.admin.pages import fresh, select, settled, url, words
from tests.admin.test_timeline import drawn
from tests.admin.work import AdminChat, AdminLabel
from tests.support import wait_until
from tests.testapp.models import Note

MODULES = ["tests.admin.slow_work"]
CUT_OFF = "charge: do · Cut off · May have taken effect"


@pytest.fixture
def comes_to_show(operator):
    def wait(run, *lines):
        def rows():
            return operator.get(url(run)).context["timeline"].rows

        wait_until(lambda: set(lines) <= set(drawn(rows())), describe=lambda: drawn(rows()))
        return drawn(rows())

    return wait


@pytest.mark.slow
@pytest.mark.each_database
def test_a_step_is_named_while_it_runs_and_stays_when_it_is_cut_off(
    workers, gates, operator, comes_to_show
):
    workers.start_all(2, modules=MODULES)
    run = slow_work.SlowCharge.start("waits")
    wait_until(lambda: fresh(run).status == "waiting")
    run.pause()
    run.deliver_event("go")
    run.steps.update(started_at=timezone.now() - timedelta(hours=1))
    resumed_at = timezone.now()
    operator.post(url(run, "resume"))
    comes_to_show(run, "charge: do · Under way")
    assert OpenAttempt.objects.get(name="charge").started_at >= resumed_at
    operator.post(url(run, "pause"))
    comes_to_show(run, "charge: do · Under way")

    operator.post(url(run, "terminate"))
    comes_to_show(run, "charge: do · Under way · Told to stop, but may take effect")
    assert "“charge” is still running, and may" in words(operator.get(url(run, "restart")))
    gates.open("charge")
    comes_to_show(run, CUT_OFF)
    assert Note.objects.about("charged").count() == 1
    for control in ("restart", "fork"):
        page = words(operator.get(url(run, control)))
        assert "The step “charge” was cut off, and may have taken effect." in page

    operator.post(url(run, "restart"), {"step": "stopped"})
    comes_to_show(run, CUT_OFF, "charge: do · Complete", "delivery: wait_for_event · Waiting")
    run.terminate(undo=True)
    comes_to_show(run, "undo reserve: undo · Under way")
    gates.open("release")
    assert "undo reserve: undo · Under way" not in comes_to_show(
        run, "undo reserve: undo · Complete"
    )
    assert "may have taken effect" not in words(operator.get(url(run, "restart")))


@pytest.mark.slow
def test_steps_side_by_side_are_each_named_and_leave_nothing_behind(workers, gates, comes_to_show):
    workers.start_all(2, modules=MODULES)
    plain, awaiting = slow_work.SlowSideBySide.start(), slow_work.SlowAsync.start()
    retried = slow_work.SlowSecondAttempt.start()
    left = ["| [left]", "| charge: do · Under way"]
    right = ["| [right]", *(f"| send{item}: map · Under way" for item in ("", " [0]", " [1]"))]
    group, *branches = comes_to_show(plain, *left, *right)
    assert group == "both: gather · Unfinished"
    assert branches in (left + right, right + left)  # Whichever began a step first.
    comes_to_show(awaiting, "ask: do · Under way", "charge: do · Under way")
    assert len(comes_to_show(retried, "call: do · Under way · Attempt 2")) == 1
    opened_at = timezone.now()
    gates.open_all()
    wait_until(lambda: not WorkflowRun.objects.unfinished().exists())
    assert not OpenAttempt.objects.exists()
    assert plain.steps.get(item=2).started_at >= opened_at


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_timeout_a_cancellation_and_a_crash_each_leave_their_row(workers, gates, comes_to_show):
    worker = workers.start(modules=MODULES)
    timed_out, awaiting = slow_work.SlowTimeout.start(), slow_work.SlowAsync.start()
    comes_to_show(timed_out, "charge: do · Timed out · 2 times · May have taken effect")
    gates.wait_for("ask")
    awaiting.terminate()
    comes_to_show(awaiting, "ask: do · Cut off · May have taken effect")
    run = slow_work.SlowSideBySide.start()
    comes_to_show(run, "| charge: do · Under way", "| send [1]: map · Under way")
    run.terminate()
    gates.open("b")
    still_running = "| charge: do · Under way · Told to stop, but may take effect"
    comes_to_show(run, still_running, "| send [1]: map · Cut off · May have taken effect")
    run = slow_work.SlowCharge.start()
    comes_to_show(run, "charge: do · Under way")
    worker.kill()
    lost = "charge: do · Cut off with its worker · May have taken effect"
    comes_to_show(run, lost)
    workers.start(modules=MODULES)
    comes_to_show(run, lost, "charge: do · Under way")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_isolated_step_is_named_though_it_holds_the_gil_or_crashes_at_once(
    workers, gates, comes_to_show
):
    workers.start(modules=MODULES)
    run = slow_work.SlowIsolated.start()
    comes_to_show(run, "first: do · Under way")
    gates.open("first")
    assert len(comes_to_show(run, "first: do · Complete", "crunch: do · Under way")) == 2
    run.terminate()
    comes_to_show(run, "crunch: do · Cut off · May have taken effect")
    crashing = slow_work.SlowIsolated.start("crashes")
    comes_to_show(crashing, "crash: do · Cut off · May have taken effect", "crash: do · Failed")


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.mysql
def test_an_atomic_step_that_is_cut_off_is_said_to_be_rolled_back(workers, gates, comes_to_show):
    workers.start(modules=MODULES)
    cut, whole = slow_work.SlowAtomic.start(), slow_work.SlowAtomic.start()
    for run in (cut, whole):
        comes_to_show(run, "book: atomic · Under way")
    cut.terminate()
    gates.open("charge")
    comes_to_show(cut, "book: atomic · Cut off · Rolled back")
    assert len(comes_to_show(whole, "book: atomic · Complete")) == 1
    assert Note.objects.count() == 1


@pytest.fixture
def ending_itself(monkeypatch):
    """Makes `charge` a quick step, in the middle of which something happens to its run."""
    return lambda action: monkeypatch.setattr(slow_work, "charge", action)


@pytest.mark.sql
def test_a_quick_step_of_a_child_is_kept_and_named_before_a_restart(
    agents, operator, comes_to_show, ending_itself
):
    parent = slow_work.SlowParent.start()
    ending_itself(parent.terminate)
    child = settled(agents, parent).children.get()
    assert comes_to_show(child, CUT_OFF) == ["reserve: do · Complete", CUT_OFF]
    assert "may have taken effect: “charge”" in words(operator.get(url(child)))
    assert f"“charge” ({child}) was cut off" in words(operator.get(url(parent, "restart")))
    assert "1 run here has a step that was cut" in words(select(operator, "restart", [parent]))
    child.delete()
    assert not OpenAttempt.objects.exists()


def test_a_run_that_is_deleted_in_a_step_leaves_no_row(agents, ending_itself):
    run = slow_work.SlowCharge.start()
    ending_itself(lambda: (run.terminate(), WorkflowRun.objects.all().erase()))
    agents.drain()
    assert (WorkflowRun.objects.count(), OpenAttempt.objects.count()) == (0, 0)


def test_a_timeout_that_only_the_record_tells_of_counts_too(agents, operator, comes_to_show):
    run = settled(agents, AdminLabel.start())
    run.steps.filter(name="print").update(error_type="WorkTimeoutError")
    comes_to_show(run, "print: do · Failed · May have taken effect")
    assert "“print” timed out, and may" in words(operator.get(url(run, "restart")))


def test_a_step_that_was_cut_off_stays_with_its_round(agents, comes_to_show):
    run = settled(agents, AdminChat.start())
    step = {"name": "charge", "kind": "do", "position": 9, "started_at": timezone.now()}
    OpenAttempt.objects.create(id=1, run=run, number=1, token=1, ending="stopped", **step)
    run.deliver_event("said")
    comes_to_show(settled(agents, run).earlier_rounds.get(), CUT_OFF)
    assert CUT_OFF not in comes_to_show(run)
