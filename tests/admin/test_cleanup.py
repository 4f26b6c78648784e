import pytest
from django.contrib.admin.models import LogEntry

from django_agents.models import WorkflowRun
from django_agents.retention import cleanup
from tests.admin.pages import told, words
from tests.admin.work import AdminEcho, AdminLabel, AdminShipping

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


def confirm(client, preview):
    return client.post(CLEANUP, TERMS | {"previewed_at": preview.context["previewed_at"]})


def test_it_deletes_what_the_preview_counted_and_no_more(agents, operator, kept):
    preview = operator.get(CLEANUP, TERMS)
    assert "Complete, older than 1 hour Workflow runs 1 Fibers 0" in words(preview)
    agents.advance("2 hours")
    assert told(confirm(operator, preview))[0].startswith("Deleted workflow runs: 1")
    assert set(WorkflowRun.objects.all()) == kept
    assert LogEntry.objects.get().object_repr == "Cleanup: Complete, older than 1 hour"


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
        ({"older_than": "30"}, "Give a unit too"),
        ({"older_than": "3 months"}, "Months and years vary"),
        ({"statuses": "running"}, "valid choice"),
    ],
)
def test_bad_terms_are_refused_with_the_cause(operator, terms, cause):
    assert cause in words(operator.get(CLEANUP, TERMS | terms))
