import os
from contextlib import closing, suppress
from pathlib import Path

import pytest

from django_agents.models import Watch
from tests.live.agents import LiveRoom
from tests.live.clients import MODULES, Daphne
from tests.sockets.test_transports import PUBSUB, REDIS, layers
from tests.support import wait_until
from tests.support.servers import Redis

pytestmark = pytest.mark.redis

room = LiveRoom()
OUTAGES = 4


def count_sockets(process):
    count = 0
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += os.readlink(descriptor).startswith("socket:")
    return count


def count_up(client):
    room.spawn_fiber(room.count_up, 4)
    client.until("fiber_status", status="complete")


def use_until_both_are_connected(redis, client):
    wait_until(lambda: count_up(client) or redis.count_clients() >= 2)


@pytest.mark.sqlite  # Where the database itself needs no socket.
@pytest.mark.parametrize("backend", [REDIS, PUBSUB], ids=["core", "pubsub"])
def test_redis_stopping_amid_progress_fails_no_work_and_leaks_no_socket(
    workers, processes, gates, backend
):
    with Redis() as redis:
        layer = layers(backend, redis.url)
        worker = workers.start(modules=MODULES, django_settings=layer, wait=False)
        web = Daphne(processes, django_settings=layer).start()
        with closing(web.open(room)) as client:
            client.so_far(room)
            fiber = room.spawn_fiber(room.count_up, 10_000)
            client.until("fiber_progress", progress={"message": "<b>4999</b>", "percent": 0.4999})
            wait_until(lambda: redis.count_clients() >= 2)
            both = worker, web.process
            healthy = sum(map(count_sockets, both))

            redis.stop(crash=True)
            gates.open("halfway")

            assert client.until("fiber_status", status="complete")[-2]["progress"]["percent"] == 1
            assert room.get_fiber(fiber.id).recoveries == 0
            worker.wait_for_output("The channel layer is failing")
            for _ in range(OUTAGES - 1):
                redis.start()
                use_until_both_are_connected(redis, client)
                redis.stop(crash=True)
                count_up(client)

            # Redis is down, so any socket that was made for it and is still open has leaked.
            wait_until(
                lambda: sum(map(count_sockets, both)) <= healthy,
                describe=lambda: f"{healthy} have become {list(map(count_sockets, both))}.",
            )
            assert "Traceback" not in worker.output
            with closing(web.open(room)) as newcomer:
                assert newcomer.call("add", 1, 2)["result"] == 3
        wait_until(lambda: not Watch.objects.exists())
