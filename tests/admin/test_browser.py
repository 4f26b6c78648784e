"""The approver's path, each control, and the pages that update themselves, in Chromium."""

from decimal import Decimal

import pytest
from django.db import connections

from django_agents.admin import overview, selections
from django_agents.models import AgentInstance, Approval, Fiber, Schedule, WorkflowRun
from tests.admin.outage import OutageOrder
from tests.admin.pages import OVERVIEW, ask, fresh, settled, url
from tests.admin.scenery import pages_of, populate
from tests.admin.tab import Tab
from tests.admin.test_lists import add_finished_runs
from tests.admin.work import AdminLabel, AdminShipping, AdminShop, AdminSignOff, note
from tests.support import wait_until
from tests.testapp.models import Note

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def connections_by_thread(monkeypatch):
    """Under Playwright's event loop, Django would open a connection for each piece of kit work."""
    monkeypatch.setattr(connections, "_connections", connections._connections._storage)


@pytest.fixture
def tab(django_db_setup, live_server, transactional_db, connections_by_thread, page, operator):
    # A server that starts before the test database is set up would share the test's connection.
    tab = Tab(page, live_server.url)
    tab.log_in(operator)
    yield tab
    page.goto("about:blank")  # It must stop polling before the tables are emptied.


def test_an_approver_on_a_phone_goes_from_login_to_an_empty_inbox(tab, agents, manager):
    manager.set_password("secret")
    manager.save()
    users = [manager.pk]
    first = ask(agents, "Lamp", users=users, timeout="1 hour", initial={"amount": Decimal(50)})
    second = ask(agents, "Desk", users=users, timeout="1 day")
    rest = [ask(agents, title, users=users) for title in ("Chair", "Shelf")]
    page = tab.page
    page.context.clear_cookies()
    page.set_viewport_size(PHONE)
    tab.open("/admin/")
    page.get_by_label("Username").fill("manager")
    page.get_by_label("Password").fill("secret")
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("link", name="Lamp").click()

    page.get_by_label("Amount").fill("30")
    page.get_by_label("Amount").press("Enter")  # Had this decided, there would be no form left.
    page.get_by_label("Amount").fill("40")
    tab.press("Approve")
    tab.shows("Your decision is recorded.")
    page.get_by_role("link", name="Next request").click()
    tab.shows("Desk", within="#content h1")
    page.get_by_label("Reason").fill("Out of warranty")
    tab.press("Reject")
    tab.shows("Rejected by manager.")
    assert fresh(first).metadata["amount"] == 40
    assert (fresh(second).status, fresh(second).reason) == ("rejected", "Out of warranty")

    tab.open(url(Approval))
    for title in ("Chair", "Shelf"):
        page.get_by_role("checkbox", name=title).check()
    page.get_by_label("Action:").select_option("approve")
    page.locator("button[name=index]").click()
    tab.press("Approve")
    tab.shows("Nothing is waiting for your decision.")
    assert [fresh(approval).status for approval in rest] == ["approved", "approved"]


def test_each_control_of_a_run(tab, agents):
    run = settled(agents, AdminShipping.start())
    tab.open(url(run))
    tab.press("Pause")
    tab.shows("Paused", within="#ag-standing")
    tab.press("Resume", "Send an event…")
    tab.page.get_by_label("Payload").fill('{"amount": 12}')
    tab.press("Send an event")
    tab.shows("Event sent")
    assert settled(agents, run).result == {"amount": 12}

    tab.page.reload()
    tab.page.locator("summary", has_text="payment").click()
    tab.page.get_by_role("link", name="Restart from here").click()
    tab.press("Restart")
    tab.shows("Restarted")
    assert settled(agents, run).status == "waiting"
    assert Note.objects.about("reserved").count() == 1

    tab.press("Terminate…")
    tab.page.get_by_label("Undo its steps").check()
    tab.press("Terminate")
    tab.shows("Terminated", within="#ag-standing")
    agents.drain()
    assert Note.objects.about("released").exists()
    tab.page.reload()
    tab.press("Delete…", "Delete")
    tab.shows("Nothing to show.")

    errored = settled(agents, AdminLabel.start())
    note("mended")
    tab.open(url(errored))
    tab.press("Retry")
    tab.shows("Retried")
    assert settled(agents, errored).result == "printed"

    tab.open(OVERVIEW)
    tab.press("Clean up…")
    tab.page.get_by_label("Longer ago than").fill("0")
    agents.advance(1)
    tab.press("Preview")
    tab.page.get_by_label("Longer ago than").fill("30 days")
    tab.press("Delete these")
    tab.shows("nothing was done")
    tab.page.get_by_label("Longer ago than").fill("0")
    tab.press("Preview", "Delete these")
    tab.shows("Deleted workflow runs: 1")
    assert not WorkflowRun.objects.exists()


@pytest.mark.exhaustive
def test_a_double_click_on_a_phone_makes_one_fork_from_a_step_in_a_branch(tab, agents):
    run = settled(agents, AdminSignOff.start())
    page = tab.page
    page.set_viewport_size(PHONE)
    tab.open(url(run))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.locator("summary", has_text="review").click()
    page.get_by_role("link", name="Fork from here").click()
    page.get_by_role("button", name="Fork").dblclick()
    tab.shows(f"{run.workflow_id}-fork-", within="#ag-heading")
    fork = settled(agents, WorkflowRun.objects.get(forked_from=run))
    assert fork.pending_approval.title == "Legal review"
    assert Note.objects.about("drafted").count() == 1


def test_each_control_of_a_schedule_a_fiber_and_an_agent(tab, agents, manager):
    scene = populate(agents, manager)
    note("mended")
    tab.open(url(scene.cron))
    tab.press("Run now")
    tab.shows("Due now")
    agents.drain()
    assert Note.objects.about("tidied").exists()
    tab.press("Pause", "Change the timing…")
    tab.page.get_by_label("Timing").fill("every 2 hours")
    tab.press("Preview")
    tab.shows("Every 2 hours", within="#ag-preview")
    tab.press("Change the timing")
    tab.shows("Paused", within="#ag-standing")
    tab.press("Resume")
    tab.shows("Due in 2 hours.")
    tab.press("Cancel…", "Cancel")
    tab.shows("Cancelled")
    tab.open(url(scene.failed))
    tab.press("Retry")
    tab.shows("Retried")
    agents.drain()
    assert not Schedule.objects.exists()

    tab.open(url(scene.fiber))
    tab.press("Retry", "Cancel…", "Cancel")
    tab.shows("Cancelled", within="#ag-standing")
    tab.press("Delete…", "Delete")
    tab.shows("Deleted")
    assert not Fiber.objects.exists()

    tab.open(url(scene.instance))
    tab.press("Reset the state…", "Reset the state")
    tab.shows('"refunded": 0')
    tab.press("Destroy…", "Destroy")
    tab.shows("Destroyed")
    assert not AgentInstance.objects.exists()
    assert not WorkflowRun.objects.of(scene.instance.address).exists()


def test_an_outage_is_retried_from_the_page_of_failures(tab, workers, monkeypatch):
    monkeypatch.setattr(selections, "MOST_AT_ONCE", 2)
    for text in [*(f"Order {number}: HTTP 503" for number in range(3)), "Order 3: HTTP 402"]:
        OutageOrder.start(text)
    workers.start_all(2, modules=["tests.admin.outage"])
    wait_until(lambda: not WorkflowRun.objects.unfinished().exists())
    note("mended")
    page = tab.page
    page.set_viewport_size(PHONE)
    tab.open(url(WorkflowRun))
    page.get_by_role("link", name="Failures").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.locator("tr", has_text="HTTP 503").get_by_role("button", name="Retry").click()
    tab.shows("Retry: 3 workflow runs")
    page.get_by_role("button", name="Retry").dblclick()
    tab.shows("Retried: 3 of 3.")
    wait_until(lambda: WorkflowRun.objects.filter(status="complete").count() == 3)
    assert "402" in WorkflowRun.objects.get(status="errored").error


@pytest.mark.exhaustive
def test_all_of_a_long_list_can_be_selected_and_a_double_click_sends_one_event(tab):
    add_finished_runs(1_020)
    page, run = tab.page, AdminShipping.start()
    tab.open(f"{url(WorkflowRun)}?status=complete")
    page.locator("#action-toggle").check()
    page.get_by_role("button", name="Select all 1,000+").click()
    page.get_by_label("Action:").select_option("delete")
    page.locator("button[name=index]").click()
    tab.shows("Delete: 1,020 workflow runs")

    tab.open(url(run, "send_event"))
    page.get_by_label("Type").fill("paid")
    page.get_by_role("button", name="Send an event").dblclick(delay=20)
    tab.shows("Event sent")
    assert run.events.count() == 1


def test_a_fibers_page_follows_a_real_worker(tab, workers, gates):
    tab.open(url(AdminShop().spawn_fiber("crawl_slowly")))
    tab.shows("No worker is running")
    workers.start(modules=["tests.admin.work"])
    tab.shows("Reading page 1")
    tab.expect(tab.page.locator("#ag-no-worker")).to_have_count(0)
    gates.open("page 1")
    gates.open("page 2")
    tab.shows("Complete", within="#ag-standing")


def test_a_runs_page_updates_around_what_is_unfolded_and_focused(tab, agents):
    run = settled(agents, AdminShipping.start())
    tab.open(url(run))
    step = tab.page.locator("summary", has_text="reserve")
    step.click()
    run.deliver_event("paid")
    agents.drain()
    tab.comes_to_show("Restart…")
    tab.expect(tab.page.locator(".ag-step[open]")).to_contain_text('"reserved"')
    tab.expect(step).to_be_focused()

    tab.page.context.set_offline(True)
    tab.comes_to_show("This page is out of date")
    tab.page.context.set_offline(False)
    run.delete()
    tab.comes_to_show("This no longer exists")


@pytest.mark.exhaustive
def test_a_busy_days_chart_fills_itself_in(tab, agents, monkeypatch):
    monkeypatch.setattr(overview, "BUSY", 0)
    settled(agents, AdminLabel.start())
    tab.open(OVERVIEW)
    tab.shows("1 errored", within="#ag-chart")
    tab.expect(tab.page.locator("#ag-chart svg g")).to_have_count(overview.HOURS)


def test_the_inbox_updates_except_while_something_is_selected(tab, agents):
    page = tab.page
    tab.open(url(Approval))
    ask(agents, "Lamp")
    tab.comes_to_show("Lamp")

    def assert_left_alone():
        assert not tab.let_it_poll()
        assert "Desk" not in page.locator("main").inner_text()

    page.locator("#action-toggle").check()
    tab.shows("1 of 1 selected")
    ask(agents, "Desk")
    assert_left_alone()
    page.locator("#result_list tbody th").select_text()
    page.locator("#action-toggle").evaluate("box => box.click()")
    assert_left_alone()
    page.evaluate("getSelection().removeAllRanges()")
    tab.comes_to_show("Desk")
    page.locator("#action-toggle").check()
    tab.shows("2 of 2 selected")

    page.locator("#action-toggle").uncheck()
    page.context.clear_cookies()
    tab.comes_to_show("log in again")


def test_no_page_is_wider_than_a_phone_or_loads_anything_from_elsewhere(tab, agents, manager):
    requested = []
    tab.page.on("request", lambda request: requested.append(request.url))
    tab.page.set_viewport_size(PHONE)
    for path in pages_of(*vars(populate(agents, manager, "x" * 200)).values()):
        tab.open(path)
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
    assert all(address.startswith(tab.address) for address in requested)


@pytest.mark.parametrize("width", [800, 1100])
def test_facts_under_the_page_are_as_wide_as_beside_it(tab, agents, width):
    tab.open(url(ask(agents)))
    fact = tab.page.locator(".ag-facts dd").first
    tab.page.set_viewport_size({"width": 1280, "height": 900})
    beside = fact.bounding_box()["width"]
    tab.page.set_viewport_size({"width": width, "height": 900})
    assert fact.bounding_box()["width"] >= beside
