"""Controls on a selection: at once for a few rows, and through the workers for many."""

from datetime import timedelta
from io import StringIO

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.core.management import call_command
from django.urls import reverse
from django.utils import timezone

from django_agents import Workflow, WorkflowRejectedError
from django_agents.admin import selections
from django_agents.models import Alarm, Approval, Operation, Receipt, Worker, WorkflowRun
from django_agents.operations import handler
from django_agents.operations.actions import ACTIONS
from tests.admin.outage import OutageOrder, OutageParent, OutageReview
from tests.admin.pages import buttons, confirm, hidden_in, select, settled, told, url, words
from tests.admin.test_failures import act_on
from tests.admin.work import AdminEcho, AdminShipping, fail_while_broken, note
from tests.support import wait_until
from tests.testapp.models import Note

pytestmark = pytest.mark.sql


@pytest.fixture
def in_background(monkeypatch):
    monkeypatch.setattr(selections, "MOST_AT_ONCE", 0)
    monkeypatch.setattr(handler, "BATCH", 2)


@pytest.fixture(params=["at once", "in the background"])
def finish(request, agents, operator):
    """Confirms, and gives the summary."""
    if request.param == "at once":
        return lambda asking, **data: told(confirm(operator, asking, **data))[-1]
    request.getfixturevalue("in_background")

    def through_the_workers(asking, **data):
        page = confirm(operator, asking, **data).url
        agents.drain(raise_errors=False)
        return " ".join(operator.get(page).context["summary"])

    return through_the_workers


def select_all(client, control):
    return select(client, control, [WorkflowRun.objects.first()], select_across=1)


def errored(agents, count):
    runs = [OutageOrder.start(f"Order {number} timed out") for number in range(count)]
    agents.drain(raise_errors=False)
    return runs


def test_every_control_of_a_selection_has_the_same_action_on_a_worker():
    for pages in admin.site._registry.values():
        if (name := pages.opts.model_name) in ACTIONS:
            assert {c.name: c.apply for c in pages.controls if c.for_selection} == ACTIONS[name]


def test_it_shows_the_count_and_the_errors_and_ends_in_one_summary(agents, operator, finish):
    runs = errored(agents, 3)
    for _ in range(2):
        settled(agents, AdminShipping.start()).terminate(undo=True)
    agents.drain()
    WorkflowRun.objects.filter(status="terminated").update(status="errored")
    assert "retry" not in buttons(operator.get(url(WorkflowRun.objects.latest("pk"))))
    asking = select_all(operator, "retry")
    for part in (
        "Retry: 5 workflow runs",
        "Order * timed out OutageOrder · charge 3",
        "2 of these",
    ):
        assert part in words(asking)
    [later] = errored(agents, 1)
    note("mended")
    summary = finish(asking)
    assert summary.startswith("Retried: 3 of 5. 2 were left as they are, such as this: The run")
    assert [settled(agents, run).status for run in (*runs, later)] == ["complete"] * 3 + ["errored"]
    assert "operator Retried" in words(operator.get(url(runs[0], "history")))


@pytest.mark.slow
@pytest.mark.parametrize("control", ["retry", "restart"])
@pytest.mark.parametrize("workflow", [OutageReview, OutageParent])
def test_a_rejection_is_reopened_only_if_that_is_asked_for(
    agents, operator, finish, workflow, control
):
    run = settled(agents, workflow.start())
    Approval.objects.get().reject(reason="Fraud")
    agents.drain(raise_errors=False)
    assert "what a person has rejected" in finish(select_all(operator, control))
    assert (settled(agents, run).status, Approval.objects.count()) == ("errored", 1)
    assert "A person has rejected a request" in words(operator.get(url(run, "retry")))
    assert "Retry…" in words(operator.get(url(run)))
    finish(select_all(operator, control), reopens="on")
    assert settled(agents, run).pending_approvals.exists()


def test_a_row_that_has_failed_anew_since_the_confirmation_is_left(agents, operator, finish):
    changed, _same = errored(agents, 2)
    asking = select_all(operator, "retry")
    agents.advance(1)
    changed.retry()
    agents.drain(raise_errors=False)
    assert finish(asking) == f"Retried: 1 of 2. {changed}: It has ended since it was selected."


def test_a_confirmation_that_is_sent_twice_acts_once(agents, operator, finish):
    errored(agents, 3)
    asking = select_all(operator, "retry")
    assert finish(asking) == "Retried: 3 of 3."
    agents.drain(raise_errors=False)
    assert finish(asking).startswith("Retried: 3 of 3.")
    assert LogEntry.objects.count() == 3


def test_a_damaged_row_stops_no_other(agents, operator, finish):
    damaged, _sound = errored(agents, 2)
    WorkflowRun.objects.filter(pk=damaged.pk).update(encoded_failures="{")
    assert finish(select_all(operator, "retry")).startswith(f"Retried: 1 of 2. {damaged}: JSON")


def test_a_permission_for_single_rows_holds_in_the_background(
    agents, operator, in_background, monkeypatch
):
    allowed, barred = errored(agents, 2)
    pages = admin.site.get_model_admin(WorkflowRun)
    monkeypatch.setattr(pages, "has_delete_permission", lambda request, obj=None: obj != barred)
    confirm(operator, select_all(operator, "delete"))
    agents.drain()
    assert WorkflowRun.objects.get() == barred
    assert LogEntry.objects.get().object_repr == str(allowed)


def test_a_selection_is_confirmed_only_by_its_user_and_for_its_control(
    operator, staff, in_background
):
    AdminEcho.start()
    asking = select_all(operator, "pause")
    confirm(staff("other", is_superuser=True).client, asking)
    operator.post(
        url(WorkflowRun, "terminate_selection"), {"selection": Operation.objects.get().pk}
    )
    assert Operation.objects.get().started_at is None


def test_it_shows_its_progress_and_can_be_stopped(
    agents, operator, staff, in_background, monkeypatch
):
    errored(agents, 5)
    page = confirm(operator, select_all(operator, "retry")).url
    assert "No live worker takes" in words(operator.get(page))
    operation = Operation.objects.get()
    handler.write(lambda: handler._take_batch(operation, operation.ids))
    assert "40%" in words(operator.get(page))
    assert "Retry: 2 of 5 have had their turn." in words(operator.get(url(WorkflowRun)))
    assert staff("viewer", "view_workflowrun").client.post(page).status_code == 403
    assert staff("nobody").client.get(page).status_code == 403
    operator.post(page)
    note("mended")
    agents.drain()
    assert "Stopped 2 of 5 have had their turn." in words(operator.get(page))
    assert WorkflowRun.objects.filter(status="errored").count() == 3


def test_one_that_cannot_go_on_says_why(agents, operator, in_background):
    AdminEcho.start()
    page = confirm(operator, select_all(operator, "pause")).url
    Operation.objects.update(encoded_arguments="{")
    agents.drain(raise_errors=False)
    assert "Error JSONDecodeError" in words(operator.get(page))


def test_its_records_are_pruned_once_it_is_over(agents, operator, in_background):
    AdminEcho.start()
    select_all(operator, "terminate")
    confirm(operator, select_all(operator, "pause"))
    for left in (1, 0):
        agents.travel_to(timezone.now() + timedelta(days=8))
        call_command("pruneagents", stdout=StringIO())
        assert (Operation.objects.count(), Receipt.objects.count()) == (left, 0)
        agents.drain()


@pytest.mark.slow
@pytest.mark.each_database
@pytest.mark.exhaustive
def test_two_workers_retry_each_row_once_though_one_is_killed_in_the_middle(workers, operator):
    runs = [OutageOrder.start(f"Order {number} timed out") for number in range(130)]
    crew = workers.start_all(2, modules=["tests.admin.outage"])
    wait_until(lambda: not WorkflowRun.objects.unfinished().exists())
    note("mended")
    [group] = operator.get(reverse("admin:django_agents_failures")).context["groups"]
    page = confirm(operator, act_on(operator, group)).url
    wait_until(lambda: Operation.objects.get().position)
    holders = Alarm.objects.filter(type="operation").values("worker_id")
    pids = list(Worker.objects.filter(pk__in=holders).values_list("pid", flat=True))
    next((one for one in crew if one.pid in pids), crew[0]).kill()
    wait_until(lambda: WorkflowRun.objects.filter(status="complete").count() == len(runs))
    assert "Retried: 130 of 130." in words(operator.get(page))
    assert (LogEntry.objects.count(), Note.objects.count()) == (130, 131)


class OutageCustomer(Workflow):
    def run(self, event, step):
        step.wait_for_workflow("order", step.start_workflow("start", OutageOrder, "Down"))


class OutageFraud(Workflow):
    def run(self, event, step):
        step.do("score", fail_while_broken, "Down")
        try:
            step.wait_for_approval("review")
        except WorkflowRejectedError:
            step.do("tell", str)
            raise


def test_a_child_is_not_restarted_beside_its_parent(agents, operator, finish):
    settled(agents, OutageCustomer.start())
    note("mended")
    asking = select_all(operator, "restart")
    assert "a parent in the selection starts them anew: 1." in words(asking)
    finish(asking)
    agents.drain()
    assert WorkflowRun.objects.filter(workflow="OutageOrder", status="complete").count() == 1


def test_neither_a_stale_page_nor_a_fork_reopens_a_rejection(agents, operator):
    run = settled(agents, OutageFraud.start())
    stale = hidden_in(operator.get(url(run)))
    note("mended")
    run.retry()
    agents.drain()
    Approval.objects.get().reject(reason="Fraud")
    fork = settled(agents, settled(agents, run).fork("tell"))

    assert "a person has rejected" in told(operator.post(url(run, "retry"), stale))[-1]
    assert "a person has rejected" in told(confirm(operator, select(operator, "retry", [fork])))[-1]
    agents.drain()
    assert not Approval.objects.pending().exists()


def test_a_group_of_errors_with_addresses_leads_to_its_rows(agents, operator):
    for name in ("a.b", "c+d"):
        OutageOrder.start(f"No answer for {name}@example.com.")
    agents.drain(raise_errors=False)
    (line,) = operator.get(reverse("admin:django_agents_failures")).context["groups"]
    assert "Retry: 2 " in words(act_on(operator, line))
