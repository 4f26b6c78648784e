"""Fork, and restart from a branch or from where a run stopped."""

import pytest
from django.contrib.admin.models import LogEntry

from django_agents.models import WorkflowRun
from tests.admin.pages import confirm, fresh, select, settled, told, url, words
from tests.admin.work import AdminChat, AdminLabel, AdminParent, AdminShipping, AdminSignOff, note
from tests.testapp.models import Note


def opened(client, run, control, choice=None):
    """What the control's form would send, with the choice that has this label."""
    form = client.get(url(run, control)).context["form"]
    data = {field.name: field.value() or "" for field in form}
    values = {label: value for value, label in form.fields["step"].choices}
    return data if choice is None else data | {"step": values[choice]}


def choices(client, run, control):
    form = client.get(url(run, control)).context["form"]
    return [label for _value, label in form.fields["step"].choices]


def done(*topics):
    return [Note.objects.about(topic).count() for topic in topics]


@pytest.fixture
def errored(agents):
    run = settled(agents, AdminLabel.start(workflow_id="label-7"))
    note("mended")
    agents.advance("1 minute")
    return run


@pytest.fixture
def signing(agents):
    return settled(agents, AdminSignOff.start())


def test_a_fork_leads_to_the_new_run_and_leaves_the_old_one(agents, operator, errored):
    response = operator.post(url(errored, "fork"), opened(operator, errored, "fork", "print"))
    fork = settled(agents, WorkflowRun.objects.get(forked_from=errored))
    assert response.url == url(fork)
    assert fork.workflow_id.startswith("label-7-fork-")
    assert (fork.result, fresh(errored).status, done("weighed")) == ("printed", "errored", [1])
    page = words(operator.get(url(fork)))
    assert "Forked from AdminLabel label-7" in page
    assert "weigh do · Complete · Copied" in page
    assert page.count("Copied") == 1
    for run in (errored, fork):
        assert f"Forked: {fork.workflow_id}, from print" in words(operator.get(url(run, "history")))
    assert opened(operator, fork, "fork")["workflow_id"].count("-fork-") == 1
    errored.delete()
    assert "Forked from a run that has been deleted" in words(operator.get(url(fork)))


def test_a_form_that_is_sent_twice_makes_one_fork(operator, errored):
    data = opened(operator, errored, "fork")
    first, second = (operator.post(url(errored, "fork"), data) for _ in range(2))
    assert first.url == second.url == url(WorkflowRun.objects.get(forked_from=errored))
    assert "not made a second time" in told(second)[-1]
    assert LogEntry.objects.filter(object_id=errored.pk).count() == 1
    assert opened(operator, errored, "fork")["workflow_id"] != data["workflow_id"]


def test_a_fork_that_cannot_be_made_says_why(agents, operator, errored):
    taken = operator.post(url(errored, "fork"), {"workflow_id": "label-7"})
    assert "Choose another id" in words(taken)
    assert "required" in words(operator.post(url(errored, "fork"), {"workflow_id": " "}))
    parent = settled(agents, AdminParent.start())
    data = opened(operator, parent, "fork", "shipping")
    assert "is still running" in words(operator.post(url(parent, "fork"), data))
    assert not WorkflowRun.objects.exclude(forked_from=None).exists()


def test_the_longest_id_leaves_room_for_its_forks(operator):
    run = AdminLabel.start(workflow_id="\0" + "x" * 199)
    assert operator.post(url(run, "fork"), opened(operator, run, "fork")).status_code == 302


def test_steps_are_offered_by_their_full_names_in_the_order_of_the_timeline(operator, signing):
    assert choices(operator, signing, "fork") == [
        "The beginning",
        "open",
        "sign-off",
        "sign-off/legal/draft",
        "sign-off/legal/review",
        "sign-off/finance/draft",
        "sign-off/finance/outcome",
        "sign-off/finance/outcome/paid/payment",
        "sign-off/finance/outcome/late/deadline",
    ]


@pytest.mark.parametrize("control", ["restart", "fork"])
def test_from_a_step_in_a_branch_only_that_branch_runs_again(agents, operator, signing, control):
    signing.terminate()
    data = opened(operator, signing, control, "sign-off/finance/draft")
    assert f"{url(signing, control)}?step={data['step']}" in operator.get(url(signing)).text
    operator.post(url(signing, control), data)
    agents.drain()
    assert done("opened", "drafted", "invoiced") == [1, 1, 2]


def test_a_terminated_run_restarts_where_it_stopped_by_default(agents, operator, signing):
    signing.terminate()
    operator.post(url(signing, "restart"), opened(operator, signing, "restart"))
    assert settled(agents, signing).pending_approval.title == "Legal review"
    assert done("opened", "drafted", "invoiced") == [1, 1, 1]
    assert "Restarted: where it stopped" in words(operator.get(url(signing, "history")))


def test_where_it_stopped_is_not_offered_after_an_error_or_an_undo(agents, operator, errored):
    undone = settled(agents, AdminShipping.start())
    undone.terminate(undo=True)
    assert "Restart from here" not in words(operator.get(url(undone)))
    agents.drain()
    for run in (errored, undone):
        assert "Where it stopped" not in choices(operator, run, "restart")


def test_of_a_selection_only_the_terminated_go_on(agents, operator, errored, signing):
    signing.terminate()
    asking = select(operator, "restart", [errored, signing])
    [summary] = told(confirm(operator, asking, step="stopped"))
    assert summary.startswith(f"Restarted: 1 of 2. {errored}: Only a terminated run")
    assert (settled(agents, signing).status, done("opened")) == ("waiting", [1])


def test_a_restart_sent_twice_happens_once_though_the_run_ends_between(agents, operator, errored):
    data = opened(operator, errored, "restart")
    operator.post(url(errored, "restart"), data)
    agents.drain()
    refused = operator.post(url(errored, "restart"), data)
    assert refused.url == url(errored)
    assert "has changed since" in told(refused)[-1]
    assert settled(agents, errored).is_finished
    assert done("weighed") == [2]
    operator.post(url(errored, "restart"), opened(operator, errored, "restart"))
    assert fresh(errored).status == "queued"


def test_a_step_chosen_in_one_round_is_not_taken_for_one_of_the_next(agents, operator):
    run = settled(agents, AdminChat.start())
    data = opened(operator, run, "fork", "listen")
    run.deliver_event("said")
    agents.drain()
    assert "has changed since" in told(operator.post(url(run, "fork"), data))[0]
    assert not WorkflowRun.objects.filter(forked_from=run).exists()
