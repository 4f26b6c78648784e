"""The delay from a worker's progress to a socket, and 1,000 sockets at 10 frames a second.

Parts: database, redis.
"""

import asyncio
import json
import statistics
import time

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections
from websockets.asyncio.client import connect

from django_agents.sockets.reader import POLL_SECONDS
from tests.benchmarks.harness import DEFAULT_SETTINGS, process_status
from tests.benchmarks.live_site import BenchTicker
from tests.live.clients import Daphne, path_of

DATABASES = ["postgresql", "sqlite"]

MODULES = ["tests.benchmarks.live_site"]
REDIS = {
    "BACKEND": "channels_redis.core.RedisChannelLayer",
    "CONFIG": {"hosts": [settings.TEST_REDIS_URL]},
}
TRANSPORTS = {"database": {}, "redis": {"CHANNEL_LAYERS": {"default": REDIS}}}
# Reports and echoes are this far apart, so that both find the processes asleep.
PAUSE_SECONDS = 0.02
# These come first and are left out: they pay for imports and connections.
WARM_UP = 50
FRAMES_PER_SECOND = 10


def run(bench):
    (transports,) = bench.choose(TRANSPORTS)
    for name in transports:
        options = {"modules": MODULES, "django_settings": TRANSPORTS[name]}
        bench.start_worker(**options)
        application = "tests.benchmarks.live_site:application"
        server = Daphne(bench.processes, application, settings=DEFAULT_SETTINGS, **options).start()
        asyncio.run(measure(bench, name, server))
        bench.reset()


async def measure(bench, transport, server):
    await delay(bench, transport, server)
    sockets = bench.size(1000)
    for instances in sorted({1, max(sockets // 50, 1)}):
        await crowd(bench, transport, server, sockets, instances)
    await sync_to_async(connections.close_all)()


def open_socket(server, agent):
    url = f"ws://127.0.0.1:{server.port}{path_of(agent)}"
    return connect(url, proxy=None, compression=None, ping_interval=None, open_timeout=60)


def percentiles(seconds):
    """The median and the 99th percentile, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return cuts[49] * 1000, cuts[98] * 1000


async def delay(bench, transport, server):
    count = WARM_UP + max(bench.size(1000), 20)
    echoes, delays = [], []
    async with open_socket(server, "/echo") as socket:
        for _ in range(count):
            await asyncio.sleep(PAUSE_SECONDS)
            began = time.monotonic()
            await socket.send("ping")
            await socket.recv()
            echoes.append(time.monotonic() - began)

    agent = BenchTicker("delay")
    async with open_socket(server, agent) as socket:
        await agent.aspawn_fiber(agent.report, [count, PAUSE_SECONDS])
        while (frame := json.loads(await socket.recv())).get("status") != "complete":
            if frame["type"] == "fiber_progress":
                delays.append(time.monotonic() - frame["progress"])

    echo_median, echo_p99 = percentiles(echoes[WARM_UP:])
    median, p99 = percentiles(delays[-(count - WARM_UP) :])
    bench.report(f"{transport}: bare echo, median / p99", f"{echo_median:.2f} / {echo_p99:.2f} ms")
    if transport == "redis" or bench.vendor == "postgresql":
        target, limit = f"p99 under 20 echoes ({p99 / echo_p99:.1f})", 20 * echo_p99
    else:
        target, limit = "p99 within two polls", 2 * POLL_SECONDS * 1000
    figure = f"{median:.2f} / {p99:.2f} ms"
    what = f"{transport}: progress to socket, median / p99"
    bench.report(what, figure, target=target, met=p99 < limit)


async def crowd(bench, transport, server, count, instances):
    frames = max(bench.size(20 * FRAMES_PER_SECOND), FRAMES_PER_SECOND)
    names = [f"{instances}-{number}" for number in range(instances)]
    sockets = []
    for start in range(0, count, 50):
        agents = [BenchTicker(names[n % instances]) for n in range(start, min(start + 50, count))]
        sockets += await asyncio.gather(*(open_socket(server, agent) for agent in agents))
    delays = []

    async def count_in_order(socket):
        received = 0
        async with socket, asyncio.timeout(frames / FRAMES_PER_SECOND + 120):
            async for text in socket:
                frame = json.loads(text)
                if frame["type"] == "tick":
                    delays.append(time.monotonic() - frame["due"])
                    received += frame["number"] == received
                    if frame["number"] == frames - 1:
                        break
        return received

    before, began = process_status(server.process.pid), time.monotonic()
    await BenchTicker().aspawn_fiber("tick", [names, frames, FRAMES_PER_SECOND])
    lost = count * frames - sum(await asyncio.gather(*map(count_in_order, sockets)))
    after, seconds = process_status(server.process.pid), time.monotonic() - began

    what = f"{transport}: {count:,} sockets on {instances} instance{'s' * (instances > 1)}"
    figure = f"{lost} of {count * frames:,}"
    bench.report(f"{what}, frames lost", figure, target="none", met=lost == 0)
    bench.report(
        "  behind schedule, median / p99", "{:.0f} / {:.0f} ms".format(*percentiles(delays))
    )
    load = (after["cpu"] - before["cpu"]) / seconds
    bench.report("  web server", f"{load:.0%} CPU, {after['memory']:.0f} MiB")
