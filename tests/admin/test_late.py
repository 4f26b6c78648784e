"""A page that others have emptied, and a login that has ended."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

from django_agents.models import RunEvent, WorkflowRun
from django_agents.pages import drafts
from tests.admin.pages import FRAGMENT, confirm, fresh, listed, select, url, words
from tests.admin.test_lists import RUNS, add_finished_runs
from tests.admin.work import AdminEcho


def test_a_page_that_others_have_emptied_keeps_its_search_and_its_selection(operator):
    add_finished_runs(60)
    page, chosen = f"{RUNS}?q=old&p=3", WorkflowRun.objects.first()
    assert len(listed(operator.get(page))) == 10
    assert "old-0" in words(operator.get(page, headers=FRAGMENT))
    asking = operator.post(page, {"action": "delete", "index": 0, "_selected_action": chosen.pk})
    assert confirm(operator, asking).url == f"{RUNS}?q=old"
    assert WorkflowRun.objects.count() == 59


@pytest.fixture
def after_logging_in_again(operator):
    user = User.objects.get()
    user.set_password("secret")
    user.save()
    operator.force_login(user)

    def follow(send):
        operator.logout()
        login = send().url
        return operator.post(login, {"username": "operator", "password": "secret"}, follow=True)

    return follow


def test_what_was_typed_is_shown_again_and_not_acted_on(operator, after_logging_in_again):
    run = AdminEcho.start()
    typed = {"type": "paid", "payload": '{"amount": 40}'}
    page = after_logging_in_again(lambda: operator.post(url(run, "send_event"), typed))
    assert "nothing was done. Check this" in words(page)
    assert page.context["form"]["payload"].value() == typed["payload"]
    assert not RunEvent.objects.exists()
    assert operator.get(url(run, "send_event")).context["form"]["payload"].value() is None


def test_what_could_not_be_kept_is_said_to_be_lost(operator, after_logging_in_again, monkeypatch):
    monkeypatch.setattr(drafts, "LONGEST", 1)
    page = url(AdminEcho.start(), "send_event")
    assert "is lost" in words(after_logging_in_again(lambda: operator.post(page, {"type": "a"})))


def test_a_selection_outlasts_the_login_before_and_after_its_confirmation(
    operator, after_logging_in_again
):
    run, other = AdminEcho.start(), AdminEcho.start()
    asking = after_logging_in_again(lambda: select(operator, "pause", [run]))
    asking = after_logging_in_again(lambda: confirm(operator, asking))
    assert fresh(run).status == "queued"
    confirm(operator, asking)
    assert (fresh(run).status, fresh(other).status) == ("paused", "queued")


def test_another_site_cannot_leave_a_form_for_the_next_login(db, settings):
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if "Csrf" not in name]
    client = Client(enforce_csrf_checks=True)
    assert client.post(url(AdminEcho.start(), "send_event"), {"type": "a"}).status_code == 403
    assert not any(key.startswith(drafts.SALT) for key in client.session.keys())  # noqa: SIM118
