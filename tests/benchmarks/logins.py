"""What 1,000 idle logged-in sockets cost a web server, and how soon it closes them at the end.

Parts: db, cache, signed_cookies.
"""

import asyncio
import json
import statistics
import time

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, connections
from django.test import Client, override_settings
from websockets.asyncio.client import connect

from tests.benchmarks.harness import DEFAULT_SETTINGS, process_status
from tests.live.agents import LiveMembers
from tests.live.clients import Daphne, cookie_of, path_of

DATABASES = ["postgresql"]

REDIS = {
    "BACKEND": "django.core.cache.backends.redis.RedisCache",
    "LOCATION": settings.TEST_REDIS_URL,
}
ENGINES = {"db": {}, "cache": {"CACHES": {"default": REDIS}}, "signed_cookies": {}}
# Long enough for `can_connect` to be asked again for every socket.
IDLE_SECONDS = 60
CALL = json.dumps({"type": "rpc", "id": "1", "method": "user_attribute", "args": ["pk"]})


def run(bench):
    (engines,) = bench.choose(ENGINES)
    for name in engines:
        chosen = {
            "SESSION_ENGINE": f"django.contrib.sessions.backends.{name}",
            "SESSION_COOKIE_AGE": 900,
            **ENGINES[name],
        }
        with override_settings(**chosen):
            users = [User.objects.create(username=f"{name}-{n}") for n in range(bench.size(1000))]
            cookies = [cookie_of(Client(), user) for user in users]
        server = Daphne(bench.processes, settings=DEFAULT_SETTINGS, django_settings=chosen).start()
        asyncio.run(measure(bench, name, server, cookies))
        bench.reset()


def count_transactions():
    """Outside a transaction, each statement counts as one."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
        )
        return cursor.fetchone()[0]


async def measure(bench, engine, server, cookies):
    async def open_socket(cookie):
        url = f"ws://127.0.0.1:{server.port}{path_of(LiveMembers())}?heartbeat=10"
        options = {"proxy": None, "max_queue": None, "ping_interval": None, "open_timeout": 60}
        socket = await connect(url, additional_headers={"cookie": cookie}, **options)
        await socket.recv()
        return socket

    sockets = []
    for start in range(0, len(cookies), 50):
        sockets += await asyncio.gather(*map(open_socket, cookies[start : start + 50]))

    calls = []
    for _ in range(50):
        began = time.monotonic()
        await sockets[0].send(CALL)
        while "rpc" not in await sockets[0].recv():
            pass
        calls.append(time.monotonic() - began)
        await asyncio.sleep(0.25)  # These also give PostgreSQL's statistics time to settle.

    await asyncio.sleep(11)
    seconds = bench.size(IDLE_SECONDS)
    count, cpu = (
        await sync_to_async(count_transactions)(),
        process_status(server.process.pid)["cpu"],
    )
    await asyncio.sleep(seconds)
    count = await sync_to_async(count_transactions)() - count
    cpu = process_status(server.process.pid)["cpu"] - cpu

    began = time.monotonic()
    await User.objects.aupdate(is_active=False)
    await asyncio.gather(*(socket.wait_closed() for socket in sockets))
    took = time.monotonic() - began
    is_met = took < 5 and {socket.close_code for socket in sockets} == {4403}

    figure = f"{count / seconds:.1f} queries a second, {cpu / seconds:.0%} CPU"
    bench.report(f"{engine}: {len(sockets):,} idle sockets", figure)
    bench.report("  a call, median", f"{statistics.median(calls) * 1000:.1f} ms")
    bench.report("  all deactivated, last 4403", f"{took:.1f} s", target="under 5 s", met=is_met)
    await sync_to_async(connections.close_all)()
