"""agents.js and the progress bar, in Chromium."""

from contextlib import closing

import pytest
from django.contrib.auth.models import User

from tests.chaos.proxy import Proxy
from tests.live.agents import LiveEvents, LiveReview, LiveRoom, LiveStory, word
from tests.live.clients import MODULES, cookie_of
from tests.testapp.models import Note

room = LiveRoom()


@pytest.fixture
def shows(page):
    from playwright.sync_api import expect

    return lambda selector, text: expect(page.locator(selector)).to_have_text(text)


def words(count):
    return "".join(map(word, range(count)))


def test_a_reload_in_the_middle_of_a_stream_shows_the_whole_text_once(
    daphne, workers, gates, page, shows
):
    workers.start(modules=MODULES, wait=False)
    page.goto(daphne().url)
    room.run_workflow(LiveStory, [200, 0])
    shows("#text", words(100))

    page.reload()
    shows("#text", words(100))
    gates.open("halfway")

    shows("#state", '"told"')
    shows("#text", words(200))


def test_nothing_is_missed_while_the_web_server_restarts(daphne, workers, gates, page, shows):
    workers.start(modules=MODULES, wait=False)
    server = daphne()
    room.run_workflow(LiveEvents, ["before the page"]).wait(30)
    fiber = room.spawn_fiber(room.count_up, 10)
    story = room.run_workflow(LiveStory, [200, 0])
    page.goto(server.url)
    shows("#text", words(100))
    shows(".agent-progress-message", "<b>4</b>")
    shows(".agent-progress-status", "Running")
    assert page.locator("progress").evaluate("bar => bar.value") == 0.4

    server.process.kill()
    shows("#connection", "closed")
    gates.open("halfway")
    story.wait(30)
    room.run_workflow(LiveEvents, list("abc")).wait(30)
    server.start()
    room.run_workflow(LiveEvents, list("de"))

    shows("#events", "abcde")
    shows("#text", words(200))
    shows("#state", '"told"')
    shows(".agent-progress-status", "Complete")
    assert room.get_fiber(fiber.id).status == "complete"
    assert page.locator("progress").evaluate("bar => bar.value") == 1


def test_the_module_keeps_state_calls_methods_and_heeds_a_refusal(daphne, page, shows):
    server = daphne()
    page.goto(f"{server.url}?name=a/b c")
    shows("#state", '{"count":0}')

    page.evaluate("agent.setState({count: 1})")
    assert page.evaluate("agent.call('add', [1, 2])") == 3
    assert LiveRoom("a/b c").state == page.evaluate("agent.state") == {"count": 1}
    page.evaluate("agent.setState('negative')")
    shows("#state", '{"count":1}')
    streamed = """async () => {
        const chunks = [];
        return [await agent.call("letters", ["ab"], { onChunk: (c) => chunks.push(c) }), chunks];
    }"""
    assert page.evaluate(streamed) == [2, ["a", "b"]]
    failing = "agent.call('fail', ['politely']).catch((error) => error.message)"
    assert page.evaluate(failing) == "Out of stock."

    page.goto(f"{server.url}?agent=live-closed")
    shows("#connection", "ended")
    assert page.evaluate(failing) == "This client is closed."


def test_a_page_can_say_which_events_it_already_has(daphne, agents, page, shows):
    room.run_workflow(LiveEvents, list("abc"))
    agents.drain()

    page.goto(f"{daphne().url}?after=1")

    shows("#events", "bc")


def test_the_bar_of_a_restarted_run_starts_again(daphne, agents, page, shows):
    run = room.run_workflow(LiveReview)
    page.goto(f"{daphne().url}?runs")
    agents.drain()
    shows(".agent-progress-message", "Waiting")

    run.terminate()
    run.restart()

    shows(".agent-progress-message", "")
    assert page.locator("progress").evaluate("bar => bar.value") == 0


# Shows in `window.loaded` what a call returned. It fails once, and counts runs that overlap.
SYNC = """() => {
    Object.assign(window, { loaded: [], overlaps: 0, running: 0, failures: 1, hold: null });
    window.stopSync = agent.sync(async () => {
        overlaps += running++;
        try {
            if (failures-- > 0) throw new Error("Not this time");
            const count = await agent.call("count_notes");
            loaded.push(count);
            await hold;
        } finally {
            running--;
        }
    }, { on: ["noted"] });
}"""


def test_traffic_that_is_dropped_in_silence_is_noticed_and_made_up_for(daphne, page, shows):
    def has_loaded(count):
        page.wait_for_function(f"loaded.at(-1) === {count}")

    def note():
        Note.objects.write("news")
        room.broadcast({"type": "noted"})

    with closing(Proxy(daphne().port)) as proxy:
        page.goto(f"http://127.0.0.1:{proxy.port}/?heartbeat=0.5")
        page.evaluate(SYNC)
        has_loaded(0)

        page.evaluate("void (hold = new Promise((resolve) => (window.letGo = resolve)))")
        note()
        has_loaded(1)
        note()
        room.set_state("noted")
        shows("#state", '"noted"')
        page.evaluate("letGo()")
        has_loaded(2)

        with proxy.partition():
            proxy.drop_in_silence()
            lost = page.evaluate("agent.call('add', [1, 2]).catch((error) => error.status)")
            shows("#status", "offline")
            note()
        has_loaded(3)
        shows("#status", "live")

        # As the browser does when the Back button restores a page from memory.
        Note.objects.write("unannounced")
        page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
        has_loaded(4)

    assert (lost, page.evaluate("overlaps")) == ("offline", 0)


@pytest.mark.exhaustive
def test_heartbeats_keep_an_idle_client_live_and_are_not_shown_to_the_page(daphne, page, shows):
    url = daphne().url
    with page.expect_websocket() as opened:
        page.goto(f"{url}?heartbeat=1")
    shows("#state", '{"count":0}')
    page.evaluate("window.heard = []; void agent.on('message', (frame) => heard.push(frame))")

    for _ in range(4):
        opened.value.wait_for_event("framereceived", lambda text: "heartbeat" in text)

    assert page.evaluate("statuses") == ["live"]
    assert "heartbeat" not in page.evaluate("JSON.stringify(heard)")


@pytest.mark.exhaustive
def test_a_load_that_hangs_is_aborted_and_tried_again(daphne, page):
    page.goto(daphne().url)

    was_aborted = page.evaluate("""() => new Promise((resolve) => {
        let first;
        agent.sync(({ signal }) => {
            if (first) return resolve(first.aborted);
            first = signal;
            return new Promise(() => {});
        });
    })""")

    assert was_aborted


def test_a_page_survives_its_own_new_password_and_is_refused_after_a_logout(
    daphne, client, page, shows
):
    def log_in():
        name, _, value = cookie_of(client, User.objects.get()).partition("=")
        page.context.add_cookies([{"name": name, "value": value, "url": url}])

    User.objects.create(username="clerk")
    url = daphne().url
    log_in()
    page.goto(f"{url}?agent=live-members")
    shows("#status", "live")

    page.evaluate("fetch('/password/')")
    page.wait_for_function("statuses.length === 3")
    assert page.evaluate("statuses") == ["live", "connecting", "live"]

    page.evaluate("fetch('/logout/')")
    act = "agent.call('act').catch((error) => error.status)"
    assert page.evaluate(act) in ("offline", "refused")
    assert page.evaluate(act) == "refused"  # It waited for a connection, and must never be sent.
    shows("#status", "refused")

    log_in()
    page.evaluate("agent.reconnect()")
    assert page.evaluate("agent.call('user_attribute', ['username'])") == "clerk"
    assert not Note.objects.exists()
