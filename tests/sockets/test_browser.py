"""agents.js and the progress bar, in Chromium."""

import pytest

from tests.live.agents import LiveEvents, LiveReview, LiveRoom, LiveStory, word
from tests.live.clients import MODULES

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
