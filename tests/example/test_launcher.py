import os
import signal
import socket
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.example.demo import Demo, launch
from tests.support.processes import free_port

# The demo has its own SQLite database, so the other databases would only repeat these.
pytestmark = pytest.mark.sqlite


def fetch(url):
    with build_opener(ProxyHandler({})).open(url) as response:
        return response.read().decode()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_demo_serves_the_shop_until_ctrl_c_stops_all_of_it(processes, tmp_path):
    demo = Demo(launch(processes, tmp_path, free_port()))
    demo.process.wait_for_output("started")
    assert "Sign in" in fetch(demo.url)
    assert "connect" in fetch(f"{demo.url}static/django_agents/agents.js")

    demo.process.signal_group(signal.SIGINT)

    assert demo.process.wait() == 0
    # Django logs this one if the server stops just as a client hangs up.
    output = demo.process.output
    assert output.count("Traceback") == output.count("\ndjango.core.exceptions.RequestAborted")
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.process.pid, 0)


@pytest.mark.slow
def test_a_port_that_is_taken_is_named_with_the_cure(processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        process = launch(processes, tmp_path, port)

        assert process.wait() == 1

    assert f"Port {port} is taken" in process.output
    assert "make demo PORT=" in process.output
