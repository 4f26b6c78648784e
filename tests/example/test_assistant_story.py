"""The assistant in Chromium, against the real server and worker, and a scripted model."""

import os
import re
import signal

import pytest

from tests.example.demo import Demo, launch
from tests.example.pages import MARKUP, ChatPage, sign_in
from tests.support.model_server import HANG_UP, LIST_ORDERS, calls, finish, refund, says, words
from tests.support.processes import free_port
from tests.support.waiting import wait_until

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

    page.get_by_role("button", name="My teapot arrived chipped.").dblclick()
    expect(chat.replies).to_have_text(["Let me look.", "How sad"])
    expect(chat.notice).to_be_hidden()
    page.reload()
    expect(chat.replies).to_have_text(["Let me look.", "How sad"])

    os.kill(demo.worker_pid, signal.SIGKILL)
    gates.wait_for("second-try", timeout=90)
    expect(chat.replies).to_have_text(["Let me look.", "I am"])
    gates.open_all()
    expect(chat.badges).to_have_text(["Done", "Waiting for you"])
    page.reload()
    page.get_by_role("button", name="Yes, ask them").dblclick()
    expect(chat.badges).to_have_text(["Done", "Waiting for our staff"])

    admin = page.context.new_page()
    sign_in(admin, f"{demo.url}admin/django_agents/approval/", demo.username, demo.password)
    request = admin.get_by_role("link", name="Refund €64.00 for order 1")
    wait_until(lambda: admin.reload() and request.count())
    request.click()
    admin.get_by_label("Amount").fill("40")
    admin.get_by_role("button", name="Approve").click()

    page.bring_to_front()
    expect(chat.replies).to_have_text(["Let me look.", "I am sorry.", "You get €40.00 back."])
    expect(chat.log).to_contain_text("€40.00 paid back")
    expect(chat.log).not_to_contain_text(re.compile("refund_order|[{}]"))
    expect(chat.questions).to_have_count(1)
    expect(chat.stop).to_be_hidden()
    # Only the call that the kill cut off was made again.
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 4, 6]
    assert len(gates.arrivals("pay-out")) == 1


@pytest.mark.exhaustive
def test_a_question_outlives_a_lost_connection_a_reload_and_a_sign_out(page, demo, model, expect):
    sockets, is_offline = [], []

    def connect(socket):
        sockets.append(socket)
        socket.close(code=1011) if is_offline else socket.connect_to_server()

    page.route_web_socket(re.compile("/agents/"), connect)
    chat = ChatPage(page, demo)
    expect(page.locator("#connection")).to_have_text("Live")
    model.will(says("One"), says("Two"))

    is_offline.append(True)
    sockets[-1].close(code=1011)
    chat.ask("First")
    expect(chat.notice).to_contain_text("You are offline")
    page.reload()
    expect(chat.box).to_have_value("First")
    is_offline.clear()
    expect(chat.replies).to_have_text(["One"])
    expect(chat.box).to_be_empty()
    expect(chat.notice).to_be_hidden()

    other = page.context.new_page()
    other.goto(demo.assistant_url)
    other.get_by_role("button", name="Sign out").click()
    page.bring_to_front()
    expect(page.locator("#connection")).to_have_text("Signed out")
    chat.ask("Second")
    expect(chat.notice).to_contain_text("Sign in")
    link = page.get_by_role("link", name="Sign in").evaluate("link => link.href")
    sign_in(page, link, "customer", demo.password)
    expect(chat.replies).to_have_text(["One", "Two"])
    expect(chat.questions).to_have_text(["First", "Second"])


@pytest.mark.exhaustive
def test_a_request_that_is_answered_no_longer_waits_for_the_customer(chat, model, expect):
    model.will(calls(refund(1, 5), refund(2, 5)))
    chat.ask("Both")
    yes = chat.page.get_by_role("button", name="Yes, ask them")
    expect(yes).to_have_count(2)

    yes.first.click()

    expect(chat.badges).to_have_text(["On hold until all are answered"] * 2)
    expect(yes).to_have_count(1)


@pytest.mark.exhaustive
def test_trouble_is_shown_stop_works_and_text_stays_text_on_a_phone(chat, model, gates, expect):
    page = chat.page
    page.set_viewport_size({"width": 360, "height": 740})
    long_word = "x" * 300

    model.will(401)
    chat.ask(MARKUP)
    expect(chat.log.locator(".alert")).to_have_text("The model's provider refused the request.")

    model.will(
        [*words("Half an"), "break", HANG_UP],
        [*words(MARKUP), "rest", *calls((MARKUP, long_word), refund(1, 5, MARKUP))],
        [*words(long_word), "never"],
    )
    chat.ask("Again")
    expect(chat.replies).to_have_text(["Half an"])
    gates.open("break")
    expect(chat.replies).to_have_text([MARKUP])
    gates.open("rest")
    page.get_by_role("button", name="No", exact=True).click()
    expect(chat.badges).to_have_text(["Not done", "Not done"])
    expect(chat.replies).to_have_text([MARKUP, long_word])
    chat.ask("Queued")
    expect(chat.log).to_contain_text("To go on now, press Stop")

    chat.stop.click()
    expect(chat.log.locator(".ending")).to_have_text(["Stopped", "Stopped"])
    page.reload()
    expect(chat.replies).to_have_text([MARKUP, long_word])
    expect(chat.questions).to_have_text([MARKUP, "Again", "Queued"])
    assert chat.log.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    outcome = page.evaluate("""async () => {
        const { connect } = await import("agents");
        const name = Number(document.getElementById("chat").dataset.name);
        const own = connect("assistant", name);
        for (let number = 0; number < 25; number++) {
            await own.call("ask", [`Question ${number}`]);
            await own.call("stop");
        }
        return new Promise((resolve) => {
            const other = connect("assistant", name + 1);
            other.on("close", ({ code }) => resolve(code));
            other.on("open", () => resolve("admitted"));
        });
    }""")
    assert outcome == 4403
    page.reload()
    expect(chat.questions).to_have_count(25)
    page.get_by_role("button", name="Show earlier messages").click()
    expect(chat.questions).to_have_count(28)

    page.get_by_role("button", name="Start over").click()
    expect(chat.log).to_be_empty()
