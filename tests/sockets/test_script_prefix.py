"""A site that is served under a path, such as /shop."""

import pytest
from channels.routing import URLRouter
from django.test.utils import override_script_prefix

from django_agents import routing
from tests.live.agents import LiveRoom
from tests.live.test_templatetags import render


@pytest.mark.parametrize(
    ("forced", "of_request", "url"),
    [
        (None, "/", "/agents/"),
        ("/", "/", "/agents/"),
        ("/shop", "/", "/shop/agents/"),
        ("/shop/", "/shop/", "/shop/agents/"),
        (None, "/shop/", "/shop/agents/"),
    ],
)
def test_the_bar_connects_under_the_script_prefix(db, settings, forced, of_request, url):
    settings.FORCE_SCRIPT_NAME = forced
    with override_script_prefix(of_request):
        assert f'data-url="{url}"' in render(LiveRoom().spawn_fiber("perform"))


@pytest.mark.parametrize("prefix", ["/shop", "/shop/", "/eu/shop", "/agent"])
@pytest.mark.parametrize("is_stripped", [False, True])
@pytest.mark.parametrize("known_to", ["django", "server", "both"])
def test_the_route_is_reached_whether_or_not_a_proxy_strips_the_prefix(
    sockets, settings, prefix, is_stripped, known_to
):
    settings.FORCE_SCRIPT_NAME = None if known_to == "server" else prefix
    path = f"{'' if is_stripped else prefix.rstrip('/')}/agents/live-room/a/b"

    client = sockets.open(path, root_path="" if known_to == "django" else prefix)

    assert client.next()["name"] == "a/b"


def test_a_projects_own_router_serves_the_prefix_too(sockets, settings, monkeypatch):
    settings.FORCE_SCRIPT_NAME = "/shop"
    monkeypatch.setattr(routing, "application", lambda _: URLRouter(routing.websocket_urlpatterns))

    assert sockets.open("/shop/agents/live-room/a").next()["name"] == "a"


def test_another_prefix_is_refused(sockets, settings):
    settings.FORCE_SCRIPT_NAME = "/shop"

    assert sockets.open("/shopping/agents/live-room/a").rest()[1].code == 4403


def test_the_bar_moves_under_the_script_prefix(daphne, page):
    fiber = LiveRoom().spawn_fiber("perform")
    server = daphne(django_settings={"FORCE_SCRIPT_NAME": "/shop", "STATIC_URL": "/static/"})
    with page.expect_websocket() as opened:
        page.goto(f"{server.url}shop/")

    fiber.report_progress("Halfway")

    assert opened.value.url.startswith(f"ws://127.0.0.1:{server.port}/shop/agents/live-room/")
    page.get_by_text("Halfway").wait_for()
