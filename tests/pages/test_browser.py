"""Both sets of pages in Chromium, for people who are impatient or late."""

import pytest
from django.contrib.sessions.models import Session

from tests.admin.pages import fresh
from tests.admin.tab import Tab
from tests.admin.test_browser import PHONE, connections_by_thread

__all__ = ["connections_by_thread"]


@pytest.fixture
def tab_of(django_db_setup, live_server, transactional_db, connections_by_thread, page):
    """Each user gets a browser of their own."""
    contexts = []

    def tab_of(user, path, **options):
        contexts.append(page.context.browser.new_context(**options))
        tab = Tab(contexts[-1].new_page(), live_server.url)
        tab.log_in(user.client)
        tab.open(path)
        return tab

    yield tab_of
    for context in contexts:
        context.close()


def centre_of(locator):
    locator.hover()  # Which waits until it takes the pointer.
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_stale_tab_and_double_clicks(place, tab_of, ask, clerk, manager):
    approval, following = ask(quorum=2), ask()
    early, late = (tab_of(user, place.page(approval)) for user in (clerk, manager))

    early.page.get_by_label("Amount").fill("40")
    spot = centre_of(early.page.get_by_role("button", name="Approve"))
    early.page.mouse.dblclick(*spot)
    early.shows("Your approval is recorded.")
    early.page.mouse.click(*spot)

    late.press("Approve")
    late.shows("the values have changed")
    late.expect(late.page.get_by_label("Amount")).to_have_value("40")
    assert approval.entries.count() == 2
    late.page.get_by_role("button", name="Approve").dblclick()
    late.shows("Your decision is recorded.")
    assert (fresh(approval).metadata["amount"], fresh(following).status) == (40, "pending")


def test_a_page_that_has_just_appeared_takes_no_deciding_click(place, tab_of, ask, clerk):
    approval = ask(form=None)
    page = tab_of(clerk, place.page(approval)).page
    under_the_pointer = """button => {
        button.style.animation = "none";
        button.offsetWidth;
        button.style.animation = "";
        button.scrollIntoView();
        const box = button.getBoundingClientRect();
        const isHit = () => document.elementFromPoint(box.x + 9, box.y + 9) === button;
        const atFirst = isHit();
        button.getAnimations()[0].finish();
        return [atFirst, isHit()];
    }"""
    for name in ("Approve", "Reject"):
        assert page.get_by_role("button", name=name).evaluate(under_the_pointer) == [False, True]


def test_a_login_that_expires_on_a_phone_without_javascript(place, tab_of, ask, clerk, tmp_path):
    approval = ask(title="Pay out " + "W" * 80)
    tab = tab_of(clerk, place.inbox, viewport=PHONE, java_script_enabled=False)
    page = tab.page
    page.get_by_role("link", name="Pay out").click()
    page.get_by_label("Amount").fill("40")
    Session.objects.all().delete()

    for key in ("Enter", "Tab", "Tab", "Tab", "Tab", "Enter"):  # On to Approve, by keyboard.
        page.keyboard.press(key)
    page.get_by_label("Username").fill("clerk")
    page.get_by_label("Password").fill("secret")
    page.get_by_label("Password").press("Enter")

    tab.shows("Your login had ended")
    tab.expect(page.get_by_label("Amount")).to_have_value("40")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    (tmp_path / "bill.txt").write_text("Taxi")
    page.get_by_label("Receipt").set_input_files(tmp_path / "bill.txt")
    page.get_by_role("button", name="Approve").press("Enter")
    tab.shows("Your decision is recorded.")
    with page.expect_download() as download:
        page.get_by_role("link", name="bill.txt").first.click()
    assert download.value.path().read_text() == "Taxi"
    assert fresh(approval).metadata["amount"] == 40


@pytest.mark.exhaustive
@pytest.mark.parametrize("place", ["admin"], indirect=True)
def test_a_double_click_on_a_selection_is_one_success(place, tab_of, ask, clerk):
    rows = [ask(title=title) for title in ("Chair", "Shelf")]
    tab = tab_of(clerk, place.inbox)
    for row in rows:
        tab.page.get_by_role("checkbox", name=row.title).check()
    tab.page.get_by_label("Action:").select_option("approve")
    tab.page.locator("button[name=index]").click()
    tab.page.get_by_role("button", name="Approve").dblclick()
    tab.shows("Approved: 2 of 2.")
    assert tab.page.locator(".messagelist .error").count() == 0
