import json
from pathlib import Path

import pytest

from tests.live.agents import LiveRoom

NPM = Path(__file__).with_name("npm")


@pytest.mark.node
def test_cloudflares_client_works_against_daphne(daphne, processes):
    assert (NPM / "node_modules").exists(), (
        f"Run `npm ci` in {NPM}, as `make test-integration` does."
    )

    node = processes.start("node", "client.js", f"127.0.0.1:{daphne().port}", cwd=NPM)

    assert node.wait() == 0
    seen = json.loads(node.output.splitlines()[-1])
    zero, one, five, nine = ({"count": count} for count in (0, 1, 5, 9))
    assert seen["writer"]["identity"] == ["berlin", "live-room"]
    assert seen["writer"]["states"] == [[zero, "server"], [one, "client"], [five, "server"]]
    assert seen["other"]["states"] == [[zero, "server"], [one, "server"], [five, "server"]]
    assert LiveRoom("berlin").state == five
    assert seen["locked"]["errors"] == ["This client may not set the state."]
    assert seen["locked"]["states"] == [[zero, "server"], [nine, "client"], [zero, "server"]]
    assert (seen["sum"], seen["chunks"], seen["length"]) == (5, ["a", "b", "c"], 3)
    assert seen["error"] == "Out of stock."
    assert seen["refused"] == {
        "states": [],
        "errors": [],
        "opened": 1,
        "refusal": 4403,
        "retries": False,
    }
