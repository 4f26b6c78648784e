import pytest

from tests.live import agents as live_agents
from tests.live.clients import Daphne, InProcess


@pytest.fixture
def sockets(transactional_db):
    """Sockets on the ASGI application, in this process."""
    sockets = InProcess()
    yield sockets
    sockets.stop()


@pytest.fixture
def daphne(workers, processes):
    """Starts a real web server."""
    servers = []

    def start(**options):
        servers.append(Daphne(processes, **options).start())
        return servers[-1]

    yield start
    for server in servers:
        server.close_clients()


@pytest.fixture
def script(monkeypatch):
    """Decorates a function for `LiveScript` or `LiveRoom.perform`, and gives the payload."""

    def register(function):
        monkeypatch.setitem(live_agents.scripts, function.__name__, function)
        return function.__name__

    return register
