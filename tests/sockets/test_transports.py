"""A real web server and a real worker, with each thing that can be between them."""

import pytest
from django.conf import settings as project

from tests.live.agents import LiveRoom, LiveStory, word
from tests.live.clients import MODULES, of_type, text_of
from tests.support.waiting import wait_until
from tests.testapp.models import Note

room = LiveRoom()


def layers(backend, url=None):
    config = {"hosts": [url]} if url else {}
    return {"CHANNEL_LAYERS": {"default": {"BACKEND": backend, "CONFIG": config}}}


REDIS = "channels_redis.core.RedisChannelLayer"
PUBSUB = "channels_redis.pubsub.RedisPubSubChannelLayer"
NO_LAYER = pytest.param({}, id="database", marks=pytest.mark.slow)
IN_MEMORY = pytest.param(
    layers("channels.layers.InMemoryChannelLayer"), id="in-memory", marks=pytest.mark.slow
)
ON_REDIS = pytest.param(layers(REDIS, project.TEST_REDIS_URL), id="redis", marks=pytest.mark.redis)
ON_PUBSUB = pytest.param(
    layers(PUBSUB, project.TEST_REDIS_URL), id="pubsub", marks=pytest.mark.redis
)


@pytest.mark.parametrize("layer", [NO_LAYER, IN_MEMORY, ON_REDIS])
def test_progress_crosses_from_a_worker_to_the_web_server(daphne, workers, gates, layer):
    workers.start(modules=MODULES, django_settings=layer, wait=False)
    client = daphne(django_settings=layer).open(room)

    room.spawn_fiber(room.count_up, 10)

    client.until("fiber_progress", progress={"message": "<b>4</b>", "percent": 0.4})
    gates.open("halfway")
    assert client.until("fiber_status", status="complete")[-2]["progress"]["percent"] == 1


@pytest.mark.parametrize("layer", [NO_LAYER, ON_REDIS])
def test_a_slow_client_is_closed_and_resumes_with_no_gap_or_repeat(daphne, workers, gates, layer):
    gates.open("halfway")
    workers.start(modules=MODULES, django_settings=layer, wait=False)
    server = daphne(django_settings=layer)
    slow, quick = server.open(room), server.open(LiveRoom("other"))

    room.run_workflow(LiveStory, [5000, 4000]).wait(60)
    assert quick.so_far(LiveRoom("other"))[2:] == []
    frames, closed = slow.rest()

    assert closed.code == 1013
    last = of_type(frames, "stream")[-1]
    resumed = server.open(room, f"stream={last['stream']}:{last['index'] + 1}")
    frames += resumed.until("stream_end")
    is_whole = text_of(frames) == "".join(word(number, 4000) for number in range(5000))
    assert is_whole
    assert of_type(frames, "cf_agent_state")[-1]["state"] == "told"


@pytest.mark.parametrize(
    "layer", [pytest.param({}, id="notify", marks=pytest.mark.postgresql), ON_REDIS, ON_PUBSUB]
)
def test_a_notification_spares_the_wait_for_a_poll(daphne, settings, layer):
    settings.CHANNEL_LAYERS = layer.get("CHANNEL_LAYERS", {})
    client = daphne(django_settings=layer, settings={"POLL_INTERVAL": 3600}).open(room)
    client.so_far(room)

    # A reader looks at least every 10 s, so polling alone would outlast the test's timeout.
    for number in range(30):
        room.broadcast(number)
        assert client.next() == number


@pytest.mark.slow
def test_daphne_holds_clients_to_their_limits(daphne):
    server = daphne()
    idle, flooding, huge = (server.open(room) for _ in range(3))

    idle.send({"type": "rpc", "id": "1", "method": "endless"})
    for _ in range(1000):
        flooding.send("ignored")
    huge.send("x" * 1024 * 1024)

    assert flooding.rest()[1].code == 1008
    assert huge.rest()[1].code in (1006, 1009)
    assert server.open("/agents/live-closed/default").rest()[1].code == 4403
    # The generator waits for its reader, and is not run ahead until the socket is closed.
    assert [idle.until("rpc")[-1]["result"][0] for _ in range(2000)] == list(range(2000))
    idle.close()
    wait_until(Note.objects.about("endless").exists)
    assert "Traceback" not in server.process.output
