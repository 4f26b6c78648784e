"""The guide's own commands, on PostgreSQL and Redis, with nothing but environment variables."""

import os
import re
import secrets
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.example import guide
from tests.example.demo import EMPTY_ENVIRONMENT
from tests.example.visitor import HOST, Visitor, fetch
from tests.live.clients import text_of
from tests.support import wait_until
from tests.support.model_server import calls, refund, says
from tests.support.processes import free_port
from tests.support.servers import PostgreSQL, Redis

# Marked sqlite so that it runs once: it brings its own database.
pytestmark = [pytest.mark.redis, pytest.mark.sqlite, pytest.mark.timeout(300)]

PASSWORD = "only-for-this-test"
SAMPLES = f"""
from django.contrib.auth.models import User
from shop.samples import place_sample_order
customer = place_sample_order().customer
customer.set_password("{PASSWORD}")
customer.save()
User.objects.create_superuser("boss", password="{PASSWORD}")
"""


class Deployment:
    def __init__(self, processes, **variables):
        self.processes = processes
        self.port = free_port()
        self.variables = {
            **EMPTY_ENVIRONMENT,
            "DJANGO_SETTINGS_MODULE": "config.settings",  # in place of the suite's
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOSTNAME": socket.gethostname(),
            "PORT": str(self.port),
            **variables,
        }

    def start(self, *command, **variables):
        return self.processes.start(*command, env=self.variables | variables, cwd=guide.PROJECT)

    def manage(self, *arguments):
        return self.start("python", "manage.py", *arguments)

    def from_procfile(self, name):
        command = guide.procfile()[name].replace("0.0.0.0", "127.0.0.1")
        return self.start("sh", "-c", f"exec {command}")

    def probe(self, kind):
        """As the kubelet asks: by address, over plain HTTP."""
        with suppress(ConnectionError):
            return fetch(self.port, guide.container("shop-web")[kind]["httpGet"]["path"]).status

    def start_worker_probe(self, **variables):
        command = guide.container("shop-worker")["startupProbe"]["exec"]["command"]
        return self.start(*command, **variables)


@pytest.fixture
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def site(postgresql, redis, model, processes, tmp_path):
    return Deployment(
        processes,
        DATABASE_URL=f"postgres://postgres@127.0.0.1:{postgresql.port}/agents",
        REDIS_URL=redis.url,
        SHOP_SECRET_KEY=secrets.token_urlsafe(50),
        SHOP_ALLOWED_HOSTS=HOST,
        SHOP_STATIC_ROOT=str(tmp_path / "static"),
        **model.environment,
    )


def statuses(*started):
    return [process.wait(90) for process in started]


def test_the_example_is_deployed_used_and_probed_as_the_guide_says(site, model, postgresql, redis):
    check = site.manage("check", "--deploy", "--database", "default", "--fail-level", "WARNING")
    static = site.manage("collectstatic", "--no-input")
    demo = site.manage("demo", "--port", free_port())
    assert statuses(site.from_procfile("release"), check, static, demo) == [0, 0, 0, 1]
    assert "it needs SHOP_DEBUG=1" in demo.output
    web, old_worker = site.from_procfile("web"), site.from_procfile("worker")
    assert statuses(site.manage("shell", "--command", SAMPLES)) == [0]
    old_worker.wait_for_output("on PostgreSQL", 90)
    here, elsewhere = site.start_worker_probe(), site.start_worker_probe(HOSTNAME="another-pod")
    assert statuses(here, elsewhere) == [0, 1]
    wait_until(lambda: site.probe("readinessProbe") == 200)

    # It is no debugging site, and serves its own static files.
    assert fetch(site.port, "/login/", {"Host": "other.test"}).status == 400
    assert fetch(site.port, "/", {"Host": HOST}).headers["Location"] == f"https://{HOST}/"
    customer, boss = (Visitor(site.port, name, PASSWORD) for name in ("customer", "boss"))
    assert customer.cookies["sessionid"]["secure"]
    assert "DEBUG" not in customer.open("/nowhere/").text
    page = customer.open("/assistant/").text
    assets = re.findall(r'"(/static/[^"]+)"', page + boss.open("/").text)
    assert any("agents." in path for path in assets)
    for path in set(assets):
        assert "immutable" in customer.open(path).headers["Cache-Control"], path

    # A refund waits across a change of workers.
    model.will(calls(refund(1, 64), saying="I will ask."), says("It is paid."))
    name = re.search(r'data-name="(\d+)"', page)[1]
    with customer.socket(f"/agents/assistant/{name}") as client:
        client.send({"type": "rpc", "id": "1", "method": "ask", "args": ["A refund, please"]})
        frames = client.until("approval_status", status="pending")
        assert text_of(frames) == "I will ask."
        confirmation = [frames[-1]["approval"], True]
        client.send({"type": "rpc", "id": "2", "method": "decide", "args": confirmation})
        pending = "SELECT id FROM django_agents_approval WHERE title LIKE 'Refund%'"
        [(approval,)] = wait_until(lambda: postgresql.query(pending))

        new_worker = site.from_procfile("worker")
        old_worker.terminate()
        assert old_worker.wait() == 0
        decision_page = f"/admin/django_agents/approval/{approval}/change/"
        boss.submit(decision_page, amount="40", _approve="")

        assert text_of(client.until("workflow_status", status="complete")) == "It is paid."
    assert postgresql.query("SELECT status, refunded FROM shop_order") == [("refunded", 40)]
    assert len(model.requests) == 2
    assert commands_heard_by(redis) >= {"zadd", "bzpopmin"}
    assert all("Traceback" not in worker.output for worker in (old_worker, new_worker))

    # An outage takes the web process out of service, and gives no cause to restart anything.
    postgresql.stop()
    assert (site.probe("readinessProbe"), site.probe("livenessProbe")) == (503, 200)
    postgresql.start()
    wait_until(lambda: site.probe("readinessProbe") == 200)
    assert (web.returncode, new_worker.returncode) == (None, None)


def commands_heard_by(server):
    from redis import Redis  # late, because `make test` does not install it

    with Redis.from_url(server.url) as client:
        return {name.removeprefix("cmdstat_") for name in client.info("commandstats")}
