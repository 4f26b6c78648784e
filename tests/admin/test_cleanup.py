import pytest
from django.contrib.admin.models import LogEntry

from django_agents.models import Alarm, Fiber, Schedule, WorkflowRun
from django_agents.retention import cleanup
from tests.admin.pages import buttons, hidden_in, told, url, words
from tests.admin.work import AdminEcho, AdminLabel, AdminListener, AdminShipping, note
from tests.testapp.models import Note

CLEANUP = "/admin/django_agents/workflowrun/cleanup/"
TERMS = {"statuses": "complete", "older_than": "1 Hour"}


@pytest.fixture
def kept(agents):
    """Beside one run that is complete and old enough."""
    AdminEcho.start()
    others = [AdminLabel.start(), AdminShipping.start()]
    agents.advance("2 hours", raise_errors=False)
    others.append(AdminEcho.start())
    agents.drain()
    return set(others)


def confirm(client, preview, **edited):
    return client.post(CLEANUP, hidden_in(preview) | TERMS | edited)


def test_it_deletes_what_the_preview_counted_and_no_more(agents, operator, kept):
    preview = operator.get(CLEANUP, TERMS)
    assert "Complete, older than 1 hour Workflow runs 1 Fibers 0" in words(preview)
    agents.advance("2 hours")
    assert told(confirm(operator, preview))[0].startswith("Deleted workflow runs: 1")
    assert set(WorkflowRun.objects.all()) == kept
    assert LogEntry.objects.get().object_repr == "Cleanup: Complete, older than 1 hour"


def test_terms_that_were_edited_after_the_preview_are_only_previewed(operator, kept):
    preview = operator.get(CLEANUP, TERMS | {"older_than": "0"})
    page = words(confirm(operator, preview, older_than="30 days"))
    assert "nothing was done. Check the new preview. Complete, older than 30 days" in page
    assert WorkflowRun.objects.count() == 4


def test_a_cleanup_that_is_sent_twice_is_done_once(operator, kept):
    preview = operator.get(CLEANUP, TERMS)
    confirm(operator, preview)
    assert "sent twice" in told(confirm(operator, preview))[-1]
    assert LogEntry.objects.count() == 1


@pytest.fixture(params=["run", "fiber"])
def owed(request, agents):
    """Complete work whose hook has failed for good."""
    listener = AdminListener()
    is_run = request.param == "run"
    work = listener.run_workflow(AdminEcho, 7) if is_run else listener.spawn_fiber("crawl", 7)
    agents.advance("2 hours", raise_errors=False)
    return work


def test_work_stays_for_a_hook_that_has_failed(agents, operator, owed):
    preview = operator.get(CLEANUP, TERMS)
    assert "There is nothing to delete" in words(preview)
    confirm(operator, preview)
    assert "delete" not in buttons(operator.get(url(owed)))
    assert "have yet to run" in words(operator.post(url(owed, "delete")))
    note("mended")
    operator.post(url(Schedule.with_hooks.get(), "retry"))
    agents.drain()
    assert Note.objects.texts("heard") == ["7"]


def test_work_goes_together_with_its_failed_hook(operator, owed):
    both = {"statuses": ["complete", "errored"]}
    preview = operator.get(CLEANUP, TERMS | both)
    assert f"{owed._meta.verbose_name_plural.capitalize()} 1" in words(preview)
    confirm(operator, preview, **both)
    assert not any(model.objects.exists() for model in (WorkflowRun, Fiber, Alarm))


def test_a_hook_whose_work_is_gone_is_not_retried(operator, owed):
    type(owed).objects.all().erase()
    hook = Schedule.with_hooks.get()
    assert buttons(operator.get(url(hook))) == ["cancel"]
    assert "has been deleted" in told(operator.post(url(hook, "retry")))[0]


def test_a_post_without_a_preview_only_previews(operator, kept):
    assert "Delete these" in words(operator.post(CLEANUP, TERMS))
    assert WorkflowRun.objects.count() == 4


def test_a_large_cleanup_is_left_to_the_workers(agents, operator, kept, monkeypatch):
    monkeypatch.setattr(cleanup, "LARGE", 0)
    assert "in the background" in told(confirm(operator, operator.get(CLEANUP, TERMS)))[0]
    assert WorkflowRun.objects.count() == 4
    agents.drain()
    assert set(WorkflowRun.objects.all()) == kept


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"older_than": "30"}, "needs a unit"),
        ({"older_than": "09:30:00"}, "time of day"),
        ({"older_than": "1M 2d"}, "minutes or months"),
        ({"older_than": "6M"}, "minutes or months"),
        ({"older_than": "3 months"}, "Months and years vary"),
        ({"statuses": "running"}, "valid choice"),
    ],
)
def test_bad_terms_are_refused_with_the_cause(operator, terms, cause):
    assert cause in words(operator.get(CLEANUP, TERMS | terms))


@pytest.mark.parametrize("owed", ["fiber", "run"], indirect=True)
def test_a_program_can_delete_work_whose_hook_has_failed(owed):
    assert owed.delete()[0] == 1
