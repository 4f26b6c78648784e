import json
import os
import re
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.timeout(600)  # The child has its own cap, on CPU time.
@pytest.mark.sqlite  # It is refused before it reaches the database.
@pytest.mark.exhaustive
def test_hostile_input_is_refused_by_name_under_a_cap_on_memory():
    child = subprocess.run(
        [sys.executable, "-m", "tests.limits.hostile"],
        env=os.environ | {"DJANGO_SETTINGS_MODULE": "tests.settings"},
        capture_output=True,
        text=True,
    )
    tried = [json.loads(line) for line in child.stdout.splitlines()]

    assert child.returncode == 0, f"After {tried[-1:]}: {child.stderr[-3000:]}"
    assert len(tried) > 70
    assert {name: told for name, pattern, told in tried if not re.search(pattern, told)} == {}
