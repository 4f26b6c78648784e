"""The page of queues, and pausing and resuming them."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from django_agents import pause_queue, resume_queue
from django_agents.models import Alarm, Queue
from django_agents.queue.pauses import paused_names
from tests.admin.pages import FRAGMENT, OVERVIEW, beating, told, url, words
from tests.admin.test_browser import PHONE, connections_by_thread, tab
from tests.prometheus.scraping import Scrape
from tests.queue.pausable import MODULES, QUEUE, Pausable, Unpaused
from tests.support import wait_until
from tests.tasks import jobs
from tests.test_health import pass_minutes
from tests.testapp.models import Note

__all__ = ["connections_by_thread", "tab"]

QUEUES = url(Queue)


def lines(client):
    return {line["name"]: line for line in client.get(QUEUES).context["queues"]}


def control(client, name=QUEUE):
    """The URL of the button that the queue has now."""
    return lines(client)[name]["control_url"]


def test_it_lists_the_queues_that_code_workers_work_or_a_pause_name(
    agents, operator, settings, monkeypatch
):
    settings.TASKS = {"default": jobs.TASKS["default"] | {"QUEUES": []}}
    monkeypatch.setattr("django_agents.tasks.discovery._seen", {})
    jobs.echo.using(queue_name="of a task")
    beating(queues=["of a worker"])
    Pausable().spawn_fiber("crawl", queue_name="of a fiber")
    pause_queue("paused"), pause_queue("mistyped"), resume_queue("mistyped")
    listed = set(lines(operator))
    assert listed >= {"default", QUEUE, "of a task", "of a worker", "of a fiber", "paused"}
    assert "mistyped" not in listed
    assert words(operator.get(QUEUES, headers=FRAGMENT)) in words(operator.get(QUEUES))


def test_a_pause_is_confirmed_first_and_safe_to_send_twice(agents, operator):
    Pausable().queue_many("note", range(3))
    pause = control(operator)
    assert "Runs stop at their next step" in words(operator.get(pause))
    assert paused_names() == set()

    assert told(operator.post(pause)) == [f"Paused: {QUEUE}"]
    pass_minutes(agents, 20)
    for stale in (operator.post, operator.get):
        assert told(stale(pause))[-1] == f"The queue “{QUEUE}” is paused already."
    overview = words(operator.get(OVERVIEW))
    assert f"The queue “{QUEUE}” was paused 20 minutes ago . Due: 3. Resume…" in overview
    assert f"Paused: {QUEUE} operator, 20 minutes ago" in words(operator.get(QUEUES))

    resume = control(operator)
    operator.post(resume)
    assert told(operator.post(resume)) == [
        f"Resumed: {QUEUE}",
        f"The queue “{QUEUE}” is not paused.",
    ]
    assert (paused_names(), LogEntry.objects.count()) == (set(), 2)
    assert operator.get("/admin/").status_code == 200  # It lists those two entries.


def test_a_typed_name_is_read_as_the_listed_one_or_is_questioned(agents, operator):
    def ask(name):
        return words(operator.get(QUEUES, {"name": name}, follow=True))

    assert f"Pause: {QUEUE} No worker begins" in ask(f" {QUEUE.upper()}\r\n")
    assert f'names this queue. Did you mean "{QUEUE}"?' in ask(QUEUE[:-1])
    assert "This field is required." in ask(" ")
    assert "at most 200 characters" in ask("x" * 201)
    assert paused_names() == set()


@pytest.mark.parametrize("name", ["<b>a/../b?c#d</b>", "nul\0 \n \ud800", "é" * 200])
def test_any_name_can_be_resumed_and_stays_text(agents, operator, name):
    pause_queue(name)
    (resume,) = [line["control_url"] for line in lines(operator).values() if line["paused"]]
    pages = [operator.get(page) for page in (OVERVIEW, QUEUES, resume)]
    pages.append(operator.post(resume, follow=True))
    assert [page.status_code for page in pages if "<b>a/" not in page.text] == [200] * 4
    assert paused_names() == set()


@pytest.mark.parametrize("token", ["zz", "ff", "61" * 201, "%20"])
def test_a_url_that_names_no_queue_is_not_found(operator, token):
    assert operator.post(f"{QUEUES}{token}/pause/").status_code == 404


def test_only_a_change_permission_pauses(agents, operator, staff):
    pause = control(operator)
    viewer, clerk = staff("viewer", "view_queue").client, staff("clerk", "view_worker").client
    forger = Client(enforce_csrf_checks=True)
    forger.cookies = operator.cookies
    pause_queue("default")
    assert "Pause…" not in words(viewer.get(QUEUES))
    for client in (viewer, clerk):
        assert "was paused" in (overview := words(client.get(OVERVIEW)))
        assert "Resume" not in overview
    assert clerk.get(QUEUES).status_code == 403
    assert [one.post(pause).status_code for one in (viewer, clerk, forger)] == [403] * 3
    assert "/login/" in Client().post(pause).url
    assert paused_names() == {"default"}

    staff("on call", "change_queue").client.post(pause)
    assert paused_names() == {"default", QUEUE}


@pytest.mark.slow
@pytest.mark.each_database
def test_the_controls_reach_two_workers(workers, operator):
    workers.start_all(2, modules=MODULES)
    operator.post(control(operator))
    for number in range(10):
        Pausable(number).queue("note")
        Unpaused("free").queue("note")
    wait_until(lambda: Note.objects.about("free").count() == 10)
    assert Note.objects.count() == 10
    assert re.search(
        rf"Workers.* {QUEUE} Paused [\w ]*?(ago|now) 10 ", words(operator.get(OVERVIEW))
    )
    scrape = Scrape.of_view()
    assert (scrape("workers"), scrape.nonzero("queue_paused")) == (2, {(QUEUE,): 1})

    operator.post(control(operator))
    wait_until(lambda: not Alarm.objects.exists())
    assert Note.objects.count() == 20


def test_in_a_browser_a_queue_is_paused_with_a_double_click_and_resumed_on_a_phone(tab, workers):
    page = tab.page
    workers.start(modules=MODULES)
    tab.open(OVERVIEW)
    page.get_by_role("link", name="All queues").click()
    page.get_by_role("row", name=QUEUE).get_by_role("link", name="Pause").click()
    page.get_by_role("button", name="Pause").dblclick()
    tab.expect(page.get_by_role("row", name=QUEUE)).to_contain_text("Resume")
    tab.expect(page.locator(".messagelist .error")).to_have_count(0)

    page.set_viewport_size(PHONE)
    tab.open(OVERVIEW)
    Pausable().queue_many("note", range(3))
    tab.comes_to_show("Due: 3.")
    assert not Note.objects.exists()
    page.get_by_role("link", name="Resume").click()
    tab.press("Resume")
    tab.shows(f"Resumed: {QUEUE}")
    wait_until(lambda: Note.objects.count() == 3)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert LogEntry.objects.count() == 2
