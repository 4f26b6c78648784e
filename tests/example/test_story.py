"""What a newcomer does with `make demo`, in Chromium, against the real server and worker."""

import os
import signal

import pytest

from tests.example.demo import serve
from tests.example.pages import MARKUP, ShopPage, sign_in
from tests.support.processes import free_port

pytestmark = pytest.mark.sqlite

PAGES = [f"delivery-page-{page}" for page in range(30)]


@pytest.fixture
def shop(page, demo):
    return ShopPage(page, demo)


def test_a_refund_moves_live_through_approval_and_outlives_its_worker(shop, demo, gates, expect):
    order = shop.request_refund(1, "Chipped")
    stage = order.locator("[aria-current]")
    expect(stage).to_have_text("Label")

    gates.open("create-label")
    expect(stage).to_have_text("Approval")
    admin = shop.open_approval(order)
    expect(admin.get_by_label("Amount")).to_have_value("64.00")
    admin.get_by_label("Amount").fill("40")
    admin.get_by_role("button", name="Approve").click()
    expect(stage).to_have_text("Payment")

    os.kill(gates.wait_for("pay-out"), signal.SIGKILL)
    assert gates.wait_for("pay-out", times=2) == demo.worker_pid
    gates.open("pay-out")

    expect(order.locator(".badge")).to_have_text("Refunded")
    expect(order).to_contain_text("€40.00 paid back")
    expect(shop.figure("refunded")).to_have_text("40.00")
    assert len(gates.arrivals("create-label")) == 1
    assert not shop.was_reloaded()


@pytest.mark.exhaustive
def test_a_rejection_shows_its_reason_as_text_and_voids_the_label(shop, gates, expect):
    gates.open_all()
    order = shop.request_refund(2, MARKUP)
    admin = shop.open_approval(order)
    expect(admin.locator("#content")).to_contain_text(MARKUP)
    admin.get_by_label("Reason").fill(f"No {MARKUP}")
    admin.get_by_role("button", name="Reject").click()

    expect(order.locator(".badge")).to_have_text("Declined")
    expect(order).to_contain_text(f"Refund of €49.00 requested: {MARKUP}")
    expect(order).to_contain_text(f"Rejected: No {MARKUP}")
    expect(order).to_contain_text("voided")
    assert [tab.evaluate("window.hacked") for tab in (shop.page, admin)] == [None, None]
    assert not gates.arrivals("pay-out")
    assert not shop.was_reloaded()


@pytest.mark.exhaustive
def test_an_import_fills_its_bar_and_outlives_its_worker(shop, gates, expect):
    for page in PAGES[:12]:
        gates.open(page)
    card = shop.start_import()
    bar = card.locator("progress")
    expect(bar).to_have_js_property("position", 12 / 30)

    os.kill(gates.wait_for(PAGES[12]), signal.SIGKILL)
    gates.open_all()

    expect(bar).to_have_js_property("position", 1)
    expect(shop.figure("stock")).to_have_text("3660")
    assert [len(gates.arrivals(page)) for page in PAGES] == [1] * 12 + [2] + [1] * 17
    assert not shop.was_reloaded()


@pytest.mark.exhaustive
def test_an_import_can_be_cancelled_from_the_page(shop, gates, expect):
    card = shop.start_import()
    gates.wait_for(PAGES[0])

    card.get_by_role("button", name="Cancel import").click()

    expect(card.get_by_role("status")).to_have_text("Cancelled")
    gates.open(PAGES[0])
    expect(card).to_contain_text("Page 1 of 30")
    expect(shop.figure("stock")).to_have_text("180")

    gates.open_all()
    shop.start_import()

    expect(card.get_by_role("status")).to_have_text("Complete")
    expect(shop.figure("stock")).to_have_text("3660")


@pytest.mark.exhaustive
def test_a_page_on_another_web_process_stays_true_until_its_login_ends(
    shop, demo, gates, expect, processes, tmp_path
):
    port = free_port()
    server = serve(processes, tmp_path, port)
    other = shop.page.context.new_page()
    other.goto(f"http://127.0.0.1:{port}/")
    connection = other.locator("#connection")
    first, second, third = (other.locator(f"#refund-{number}") for number in (1, 2, 3))
    expect(connection).to_have_text("Live")
    third.get_by_label("Reason").fill("Half typed")

    shop.request_refund(2, "Asked for elsewhere")
    shop.start_import()
    expect(second).to_contain_text("Asked for elsewhere")
    expect(other.locator("#import").get_by_role("status")).to_have_text("Running")
    other.get_by_role("button", name="Cancel import").click()
    expect(other.locator("#import").get_by_role("status")).to_have_text("Cancelled")

    server.kill()
    expect(connection).to_have_text("Offline")
    gates.open_all()
    order = shop.request_refund(1, "Chipped")
    shop.open_approval(order).get_by_role("button", name="Approve").click()
    expect(order.locator(".badge")).to_have_text("Refunded")
    serve(processes, tmp_path, port)
    expect(first.locator(".badge")).to_have_text("Refunded")
    expect(third.get_by_label("Reason")).to_have_value("Half typed")

    shop.page.get_by_role("button", name="Sign out").click()
    expect(connection).to_have_text("Signed out")
    expect(other.get_by_role("link", name="Sign in")).to_be_visible()

    sign_in(shop.page, demo.url, demo.username, demo.password)
    shop.page.get_by_role("button", name="Add an order").click()
    other.evaluate("dispatchEvent(new Event('focus'))")
    expect(other.locator("#refund-4")).to_be_visible()
    third.get_by_role("button", name="Request refund").click()
    expect(third).to_contain_text("requested: Half typed")


@pytest.mark.exhaustive
def test_the_back_button_shows_a_refund_that_was_made_meanwhile(shop, demo, gates, expect):
    other = shop.page.context.new_page()
    other.goto(demo.url)
    other.goto(f"{demo.url}admin/")

    shop.request_refund(1, "Meanwhile")
    other.go_back()

    expect(other.locator("#refund-1 .badge")).to_have_text("Refunding")


@pytest.mark.exhaustive
def test_a_page_that_cannot_fetch_itself_says_so_until_it_can(shop, demo, expect):
    other = shop.page.context.new_page()
    other.goto(demo.url)
    other.route(demo.url, lambda route: route.abort())

    shop.request_refund(1, "Meanwhile")
    expect(other.locator("#stale")).to_be_visible()
    other.unroute(demo.url)

    expect(other.locator("#refund-1 .badge")).to_have_text("Refunding")
    expect(other.locator("#stale")).to_be_hidden()


@pytest.mark.exhaustive
def test_the_schedule_ticks_on_a_page_that_fits_a_phone(shop, expect):
    shop.page.set_viewport_size({"width": 360, "height": 740})
    ticks = shop.figure("ticks")

    for _ in range(2):
        expect(ticks).not_to_have_text(ticks.inner_text())

    assert shop.page.evaluate("document.documentElement.scrollWidth") == 360
    assert not shop.was_reloaded()
