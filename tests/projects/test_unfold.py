"""django-unfold, which replaces the admin's templates, stylesheet and script for actions."""

import pytest

from tests.admin.tab import Tab
from tests.package.reader import PASSWORD, USERNAME
from tests.projects.visitor import Visitor, take_a_refund_through_approval
from tests.support import wait_until

APP = "/admin/django_agents/"
TRANSPARENT = "rgba(0, 0, 0, 0)"


@pytest.fixture(scope="module", params=["oldest", "newest"])
def project(request, new_project):
    project = new_project("django-unfold", python=request.param)
    project.startproject()
    project.configure('INSTALLED_APPS.insert(0, "unfold")')
    project.append(
        "config/urls.py",
        """
        from django_agents.admin import register
        from unfold.sites import UnfoldAdminSite

        office = UnfoldAdminSite(name="office")
        register(office)
        urlpatterns.append(path("office/", office.urls))
        """,
    )
    project.migrate()
    project.serve()
    project.start_worker()
    return project


@pytest.fixture
def visitor(project):
    with Visitor(project.url) as visitor:
        visitor.log_in()
        yield visitor


@pytest.fixture
def tab(project, page):
    tab = Tab(page, project.url)
    tab.open("/admin/login/?next=/admin/")
    page.get_by_label("Username").fill(USERNAME)
    page.locator("[name=password]").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("**/admin/")
    return tab


def ask(visitor, order):
    visitor.post(f"/shop/{order}/refund/").raise_for_status()
    return visitor.find_approval(f"Refund order {order}")


def test_a_refund_is_paid_once_it_is_approved(project):
    take_a_refund_through_approval(project.url)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_buttons_and_the_reason_box_can_be_seen_on_a_phone(tab, visitor, scheme):
    page, expect = tab.page, tab.expect
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    tab.open(ask(visitor, len(scheme)))
    approve, reject = (page.get_by_role("button", name=name) for name in ("Approve", "Reject"))
    reason = page.get_by_label("Reason")
    expect(approve).not_to_have_css("background-color", TRANSPARENT)
    for bordered in (reject, reason):
        expect(bordered).to_have_css("border-top-width", "1px")
    paper = page.locator("#main").evaluate("main => getComputedStyle(main).backgroundColor")
    expect(reason).to_have_css("background-color", paper)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    reason.fill("Out of warranty")
    reject.click()
    tab.shows("Out of warranty", within="#ag-record")


@pytest.mark.parametrize(("site", "order"), [("admin", 10), ("office", 20)])
def test_a_list_has_its_heads_and_its_actions_after_it_has_updated(tab, visitor, site, order):
    page, expect = tab.page, tab.expect
    ask(visitor, order)
    tab.open(f"/{site}/django_agents/approval/")
    for head in ("Request", "Status", "Requested"):
        expect(page.get_by_role("columnheader", name=head, exact=True)).to_be_visible()
    expect(page.get_by_role("heading", name="Waiting for your decision")).to_be_visible()

    ask(visitor, order + 1)
    tab.shows(f"Refund order {order + 1}", within="#result_list")
    page.locator("#action-toggle").check()
    tab.shows("2 of 2 selected", within="#content")
    page.locator("[name=action]").select_option("approve")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("heading", name="Approve these requests")).to_be_visible()
    tab.press("Approve")
    wait_until(lambda: all("paid" in visitor.ledger(one) for one in (order, order + 1)))


def test_every_page_that_the_overview_names_has_a_title_and_fits_a_phone(tab):
    page = tab.page
    page.set_viewport_size({"width": 360, "height": 740})
    tab.open(APP)
    paths = page.locator("#content nav a").evaluate_all("links => links.map(a => a.pathname)")
    assert f"{APP}workflowrun/" in paths
    for path in paths:
        tab.open(path)
        tab.expect(page.locator("#content h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_it_changes_nothing_while_it_is_not_an_installed_app(new_project):
    project = new_project("django-unfold")
    project.startproject()
    project.migrate()
    project.serve()
    project.start_worker()
    with Visitor(project.url) as visitor:
        visitor.log_in()
        ask(visitor, 1)
        listed = visitor.read(f"{APP}approval/")
    assert "<label>Action: <select" in listed
    assert "x-model" not in listed
