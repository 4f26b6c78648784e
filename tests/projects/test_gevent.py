"""gunicorn's gevent worker serves the pages, uvicorn the sockets, and Redis is between them."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from redis import Redis

from tests.live.clients import TcpClient
from tests.projects.visitor import Visitor, take_a_refund_through_approval
from tests.support import wait_until
from tests.support.processes import free_port

PATCH = "from gevent import monkey; monkey.patch_all()"


@pytest.fixture(scope="module")
def project(new_project, postgresql, redis):
    servers = "gunicorn[gevent]", "uvicorn", "websockets"
    project = new_project(*servers, "psycopg[binary]", extras="redis")
    project.startproject(postgresql)
    shutil.copytree(Path(__file__).with_name("counter"), project.folder / "counter")
    # By name, so that the event loop has to look it up.
    layer = {"hosts": [{"address": f"redis://localhost:{redis.port}", "socket_timeout": 15}]}
    project.configure(
        f"""
        INSTALLED_APPS += ["counter"]
        CHANNEL_LAYERS = {{
            "default": {{"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": {layer}}}
        }}
        """
    )
    project.append("config/urls.py", 'urlpatterns += [path("", include("counter.urls"))]')
    project.append(
        "config/asgi.py",
        """
        from django_agents import routing
        application = routing.application(application)
        """,
    )
    # Django itself cannot be preloaded unless it is imported after the patching.
    project.write("preload.py", f"{PATCH}\npreload_app = True")
    project.migrate()
    return project


@pytest.fixture(scope="module")
def socket_port(project):
    port = free_port()
    project.start("uvicorn", f"--port={port}", "config.asgi:application").wait_for_output("running")
    return port


@pytest.fixture(scope="module", params=[[], ["--config=preload.py"]], ids=["plain", "preload"])
def visitor(request, project):
    address = f"--bind=127.0.0.1:{project.port}"
    # Longer than a test waits, so that a process which cannot exit is noticed.
    options = "--worker-class=gevent", "--graceful-timeout=600", "--no-control-socket"
    server = project.serve("gunicorn", *options, address, *request.param, "config.wsgi")
    with Visitor(project.url) as visitor:
        visitor.json = lambda path: visitor.get(path).raise_for_status().json()
        yield visitor
    server.terminate()
    assert server.wait() == 0
    assert "Traceback" not in server.output


def test_an_async_view_works_before_the_app_has_started_a_loop(visitor):
    """It comes first, so that the server is fresh."""
    assert visitor.json(f"/acount/{uuid.uuid4().hex}/1/") == {}


def test_requests_that_notify_a_socket_leave_the_orm_to_the_others(visitor, socket_port, redis):
    name = uuid.uuid4().hex
    with (
        closing(TcpClient(socket_port, f"/agents/counter/{name}", {})) as client,
        Redis(port=redis.port) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        client.until("cf_agent_identity")
        server.config_resetstat()
        list(pool.map(visitor.json, [f"/count/{name}/{number}/" for number in range(24)]))
        visitor.json(f"/count/{name}/100/")

        client.until("cf_agent_state", state={"count": 100})
        wait_until(lambda: "cmdstat_zadd" in server.info("commandstats"))


def test_an_async_hook_and_another_request_both_use_the_orm(visitor):
    name = uuid.uuid4().hex
    with ThreadPoolExecutor() as pool:
        hooked = pool.submit(visitor.json, f"/hook/{name}/")
        wait_until(lambda: visitor.json(f"/end-hook/{name}/"))
        hooked.result()


def test_waiting_for_a_run_holds_up_no_other_request(project, visitor):
    with ThreadPoolExecutor() as pool:
        doubled = pool.submit(visitor.json, "/double/21/")
        wait_until(lambda: visitor.json("/queued/"))
        project.start_worker()
        assert doubled.result() == 42


def test_a_refund_is_paid_once_it_is_approved(project, visitor):
    project.start_worker()
    take_a_refund_through_approval(project.url, order=uuid.uuid4().int % 10**9)


def test_a_request_can_listen_for_what_another_does(visitor):
    name = uuid.uuid4().hex
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(visitor.json, f"/listen/{name}/")
        visitor.json(f"/count/{name}/3/")
        assert heard.result() == {"count": 3}


def test_a_patched_worker_is_refused_with_the_way_out(project):
    project.write("patched.py", f"{PATCH}\nimport manage; manage.main()")
    assert "wsgi.py" in project.run("python", "patched.py", "runagents", status=1)
