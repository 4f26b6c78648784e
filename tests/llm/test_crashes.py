import json
import sys

import pytest

from tests.support.workers import child_environment

CALLS = ["look_up", "model", "model #2", "refund", "search"]
ANSWERS = {
    "pydantic-ai": {"answer": ["complete", "complete", "complete", "3 results"]},
    "openai-agents": {"runs": ["CommitAnswer complete: 3 results"]},
}


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
@pytest.mark.parametrize("scenario", ANSWERS)
@pytest.mark.parametrize("side", ["before", "after"])
def test_a_kill_at_any_commit_repeats_no_recorded_call(
    transactional_db, processes, tmp_path, scenario, side
):
    environment = child_environment(
        modules=["tests.llm.crash_scenarios"],
        settings={"WORKER_TIMEOUT": "1 day", "POLL_INTERVAL": 0.1},
    )
    command = [sys.executable, "-m", "tests.chaos.commits", scenario, tmp_path, side]
    assert processes.start(*command, env=environment).wait(590) == 0

    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    for commit, outcome in outcomes.items():
        assert "recorded, and yet run again" not in outcome, commit
        # Each under one idempotency key, however often it was cut off before its record.
        calls = [one for one in outcome["outside"] if one.startswith("support")]
        assert sorted(calls) == sorted(f"support: {one} (attempt 1)" for one in CALLS), commit
        assert outcome["approvals"] == ["requested", "approved"], commit
        assert outcome.items() >= ANSWERS[scenario].items(), commit
    assert len(outcomes) > len(CALLS)
