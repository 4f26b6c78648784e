"""The assistant in Chromium, against the real server and worker, and a scripted model."""

import os
import signal

import pytest

from tests.example.demo import Demo, launch
from tests.example.pages import MARKUP, ChatPage, sign_in
from tests.support.model_server import HANG_UP, LIST_ORDERS, calls, finish, refund, says, words
from tests.support.processes import free_port

pytestmark = [pytest.mark.sqlite, pytest.mark.timeout(300)]


@pytest.fixture
def demo(processes, tmp_path, model):
    settings = "tests.example.demo_settings"
    return Demo(launch(processes, tmp_path, free_port(), settings, **model.environment))


@pytest.fixture
def chat(page, demo):
    return ChatPage(page, demo)


def test_a_refund_outlives_a_refresh_and_a_killed_worker(chat, demo, model, gates, expect):
    page = chat.page
    model.will(
        calls(LIST_ORDERS, saying="Let me look."),
        [*words("How sad"), "first-try", *finish()],
        [*words("I am"), "second-try", *calls(refund(1, 64), saying=" sorry.")],
        says("You get €40.00 back."),
    )

    chat.ask("My teapot is chipped")
    expect(chat.replies).to_have_text(["Let me look.", "How sad"])
    page.reload()
    expect(chat.replies).to_have_text(["Let me look.", "How sad"])
    expect(chat.send).to_be_disabled()

    os.kill(demo.worker_pid, signal.SIGKILL)
    gates.wait_for("second-try", timeout=90)
    expect(chat.replies).to_have_text(["Let me look.", "I am"])
    gates.open_all()
    expect(chat.badges).to_have_text(["Done", "Waiting for approval"])
    page.reload()
    expect(chat.badges).to_have_text(["Done", "Waiting for approval"])

    admin = page.context.new_page()
    sign_in(admin, f"{demo.url}admin/django_agents/approval/", demo.username, demo.password)
    admin.get_by_role("link", name="Refund €64.00 for order 1").click()
    expect(admin.get_by_label("Amount")).to_have_value("64.00")
    admin.get_by_label("Amount").fill("40")
    admin.get_by_role("button", name="Approve").click()

    page.bring_to_front()
    expect(chat.replies).to_have_text(["Let me look.", "I am sorry.", "You get €40.00 back."])
    expect(chat.log).to_contain_text("Staff approved €40.00 instead of €64.00")
    expect(chat.send).to_be_enabled()
    assert "€40.00 instead of €64.00" in model.heard("tool")[-1]
    # Only the call that the kill cut off was made again.
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 4, 6]
    assert len(gates.arrivals("pay-out")) == 1


@pytest.mark.exhaustive
def test_trouble_is_shown_and_text_stays_text_on_a_phone(chat, model, gates, expect):
    page = chat.page
    page.set_viewport_size({"width": 360, "height": 740})
    long_word = "x" * 300

    model.will(401)
    chat.ask(MARKUP)
    expect(chat.log.locator(".alert")).to_have_text(
        "The model's provider refused the API key (401)."
    )

    model.will(
        [*words("Half an"), "break", HANG_UP],
        [*words(MARKUP), "rest", *calls((MARKUP, long_word), refund(1, 5, MARKUP))],
        says(long_word),
    )
    chat.ask("Again")
    expect(chat.replies).to_have_text(["Half an"])
    gates.open("break")
    expect(chat.replies).to_have_text([MARKUP])
    gates.open("rest")
    expect(chat.badges).to_have_text(["Not done", "Waiting for approval"])
    page.get_by_role("button", name="Withdraw").click()

    expect(chat.replies).to_have_text([MARKUP, long_word])
    expect(chat.log).to_contain_text("The customer withdrew the request.")
    expect(chat.log.locator(".question")).to_have_text([MARKUP, "Again"])
    assert chat.log.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("button", name="Start over").click()
    expect(chat.log).to_be_empty()

    outcome = page.evaluate("""async () => {
        const { connect } = await import("agents");
        const own = Number(document.getElementById("chat").dataset.name);
        return new Promise((resolve) => {
            const other = connect("assistant", own + 1);
            other.on("close", ({ code }) => resolve(code));
            other.on("open", () => resolve("admitted"));
        });
    }""")
    assert outcome == 4403
