"""Each unfinished thing is running, due at a known time, or waiting for something named."""

from datetime import timedelta

import pytest

from django_agents.models import Alarm, Queue, Schedule, Worker, WorkflowRun
from django_agents.queue.models import State
from tests.admin.pages import OVERVIEW, beating, settled, url, words
from tests.admin.work import AdminImpatient, AdminShipping, AdminShop, AdminSignOff, AdminSingleFile
from tests.support import wait_until

shop = AdminShop("berlin")


@pytest.fixture
def said(agents, operator):
    def read(row):
        sentence = operator.get(url(row)).context["status_detail"]
        assert sentence in words(operator.get(url(type(row))))
        return sentence

    return read


@pytest.fixture(params=["run", "fiber", "schedule"])
def due(request, agents):
    if request.param == "run":
        return shop.run_workflow(AdminShipping)
    return shop.spawn_fiber(shop.crawl) if request.param == "fiber" else shop.queue(shop.tidy)


def test_due_work_says_whether_any_worker_would_take_it(said, due):
    beating(queues=["mail"])
    assert said(due) == "Due just now. No live worker takes the queue “default”."
    beating()
    assert said(due) == "Due just now. Waiting for a free worker."
    Queue.objects.create(name="default", paused_at=due.created_at)
    assert said(due) == "Due just now. Its queue “default” is paused."


def test_claimed_work_names_its_worker_or_its_loss(said, operator, due):
    worker = beating()
    Alarm.objects.update(state=State.CLAIMED, worker_id=worker.pk)
    if not isinstance(due, Schedule):
        assert said(due) == "Taken by web-1:4021, and yet to begin."
        type(due).objects.update(status="running")
    assert said(due) == "Running on web-1:4021."
    Worker.objects.update(beat_at=worker.beat_at - timedelta(hours=2))
    assert said(due) == "Held by web-1:4021, which has been silent for 2 hours and may be lost."
    assert url(due) in operator.get(url(worker)).text
    Worker.objects.update(expires_at=worker.started_at)
    assert said(due).startswith("Its worker was lost.")
    assert "Lost" in words(operator.get(url(Worker)))


def test_work_that_no_worker_knows_is_shown_as_put_off(agents, said, operator, due):
    for model in (Alarm, type(due)):
        model.objects.update(**{"workflow" if model is WorkflowRun else "callback": "gone"})
    agents.drain()
    assert said(due).startswith("Put off: ")
    assert "gone" in said(due)
    assert "Work is put off (1)" in words(operator.get(OVERVIEW))


def test_a_waiting_run_says_for_what_and_until_when(agents, said):
    run = settled(agents, AdminShipping.start())
    assert said(run) == 'Waiting for the event "paid". It wakes in 3 days at the latest.'
    run.pause()
    assert said(run) == "Waiting for someone to resume it."
    run.terminate(undo=True)
    assert said(run).startswith("Undoing its steps. Due just now.")


def test_a_run_with_branches_names_all_that_it_waits_for(agents, said):
    assert said(settled(agents, AdminSignOff.start())) == (
        'Waiting for the end of the sleep "sign-off/finance/outcome/late/deadline", the approval '
        '"Legal review", the event "paid". It wakes in 3 days at the latest.'
    )


def test_a_run_shows_its_delayed_start_and_its_deadline(agents, said, operator):
    run = settled(agents, AdminShipping.start(start_after="2 hours", deadline="5 hours"))
    assert said(run) == "Starts in 2 hours."
    facts = dict(operator.get(url(run)).context["facts"])
    assert "in 2 hours" in facts["Starts"]
    assert "in 7 hours" in facts["Deadline"]
    agents.advance("2 hours")
    assert said(run) == 'Waiting for the event "paid". Its deadline is in 5 hours.'
    assert "Starts" not in dict(operator.get(url(run)).context["facts"])


def test_a_run_that_is_paused_in_a_step_says_that_it_may_finish(said):
    run = AdminShipping.start()
    Alarm.objects.update(state=State.CLAIMED, worker_id=beating().pk)
    run.pause()
    assert said(run) == "Steps under way may still finish. Waiting for someone to resume it."


def test_a_run_without_a_slot_says_so(agents, said):
    AdminSingleFile.start()
    run = settled(agents, AdminSingleFile.start())
    assert said(run) == "Waiting for a free slot of its concurrency key."


def test_a_schedule_is_due_later_or_behind_its_agent(said):
    schedule = shop.schedule("5 hours", shop.tidy)
    assert said(schedule) == "Due in 5 hours."
    Alarm.objects.update(state=State.BLOCKED)
    assert said(schedule) == "Waiting for earlier work of its agent."


@pytest.mark.slow
def test_a_hung_interval_names_timeout_and_keep_alive(workers, operator):
    schedule = AdminImpatient().schedule_every(1, "hold")
    workers.start(modules=["tests.admin.work"])
    wait_until(lambda: "last" in Schedule.objects.get().record)
    page = words(operator.get(url(schedule)))
    for expected in ("Hung", "timeout=", "keep_alive"):
        assert expected in page
