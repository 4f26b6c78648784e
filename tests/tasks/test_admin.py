import json
from concurrent.futures import CancelledError
from datetime import timedelta
from io import StringIO

from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.urls import reverse
from django.utils import timezone

from django_agents.models import Alarm, Schedule, TaskRecord
from tests.admin.pages import beating, words
from tests.tasks import jobs
from tests.testapp.models import Note


def url(view, result=None):
    args = [] if result is None else [result.id.partition("-")[0]]
    return reverse(f"admin:django_agents_taskrecord_{view}", args=args)


def test_a_failed_task_is_shown_everywhere_and_can_be_retried(agents, admin_client):
    result = jobs.flaky.enqueue(1)
    agents.drain(raise_errors=False)
    overview = reverse("admin:app_list", args=["django_agents"])
    for page in (overview, url("changelist"), url("change", result)):
        assert "OSError: not yet" in admin_client.get(page).text
    call_command("agentstatus", "--json", stdout=(status := StringIO()))
    assert json.loads(status.getvalue())["errored_tasks"] == 1

    admin_client.post(url("retry", result))
    assert "does not apply" in admin_client.post(url("retry", result), follow=True).text
    agents.drain()
    result.refresh()
    assert (result.return_value, result.attempts, len(result.errors)) == ("at last", 2, 1)
    assert len(set(Note.objects.texts("key"))) == 1


def test_a_task_that_waits_to_retry_shows_its_last_error(agents, admin_client):
    jobs.note.using(run_after=timezone.now() + timedelta(days=3)).enqueue("again")
    TaskRecord.objects.update(error="OSError: <not> yet")
    page = admin_client.get(url("changelist")).text
    assert "Due in 3" in page
    assert "OSError: &lt;not&gt; yet" in page


def test_a_waiting_task_says_when_it_is_due_and_can_be_cancelled_and_deleted(agents, admin_client):
    result = jobs.note.using(run_after=timezone.now() + timedelta(days=3)).enqueue("never")
    assert "Due in 3" in admin_client.get(url("changelist")).text
    admin_client.post(url("delete", result))
    admin_client.post(url("cancel", result))
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", CancelledError)
    assert not Alarm.objects.exists()
    admin_client.post(url("delete", result))
    assert not TaskRecord.objects.exists()


def test_tasks_are_found_by_id_or_path_and_their_text_stays_text(agents, admin_client):
    failing, other = jobs.fail.enqueue("<script>\0\ud800"), jobs.note.enqueue("one")
    agents.drain(raise_errors=False)
    for term in (failing.id, "tests.tasks.jobs.fail", "JOBS.FAI"):
        listed = admin_client.get(url("changelist"), {"q": term}).text
        assert (url("change", failing) in listed, url("change", other) in listed) == (True, False)
    page = admin_client.get(url("change", failing)).text
    assert ("&lt;script&gt;" in page, "<script>" in page) == (True, False)


def test_viewing_tasks_gives_no_control_over_them(agents, client):
    result = jobs.fail.enqueue()
    agents.drain(raise_errors=False)
    client.force_login(user := User.objects.create(username="viewer", is_staff=True))
    assert client.get(url("change", result)).status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="view_taskrecord"))
    assert client.get(url("change", result)).status_code == 200
    for control in ("retry", "cancel", "delete"):
        assert client.post(url(control, result)).status_code == 403


def test_a_tasks_schedule_can_be_run_now(agents, admin_client, module):
    module("ticking", "@cron('0 3 1 1 *')\n@task\ndef tick(): pass")
    agents.drain()
    pk = Schedule.objects.get(agent_label="").pk
    admin_client.post(reverse("admin:django_agents_schedule_run_now", args=[pk]))
    agents.drain()
    page = reverse("admin:django_agents_schedule_change", args=[pk])
    assert "Last outcome Done" in words(admin_client.get(page))
    task = TaskRecord.objects.get(status="complete")
    assert page in admin_client.get(f"{url('changelist')}{task.pk}/change/").text


def test_a_workers_page_links_to_the_task_that_it_holds(admin_client):
    result, worker = jobs.note.enqueue("held"), beating()
    Alarm.objects.update(worker_id=worker.pk)
    page = admin_client.get(reverse("admin:django_agents_worker_change", args=[worker.pk]))
    assert url("change", result) in page.text


def test_a_snoozed_task_says_so_and_can_be_run_now(agents, admin_client, module):
    code = """
from django_agents import Snooze
calls = []
@task
def nap():
    calls.append(None)
    if len(calls) == 1:
        raise Snooze("3 hours")
"""
    result = module("napping", code).nap.enqueue()
    assert "Run now" not in words(admin_client.get(url("change", result)))
    agents.drain()
    page = words(admin_client.get(url("change", result)))
    assert ("Snoozed. Due in 3 hours." in page, "Run now" in page) == (True, True)
    admin_client.post(url("run_now", result))
    agents.drain()
    assert TaskRecord.objects.get().status == "complete"
    assert "not waiting" in words(admin_client.post(url("run_now", result), follow=True))
