import re
import subprocess
import sys

import pytest

from tests.support.processes import REPOSITORY

USER_CODE = """
from decimal import Decimal
from typing import assert_type

from django_agents import Step

def price(order: int, currency: str) -> Decimal: return Decimal(order)
async def fetch(url: str) -> bytes: return b""
def refund(amount: Decimal) -> None: pass

def run(step: Step) -> None:
    assert_type(step.do("a", price, 1, "EUR", undo=refund), Decimal)
    assert_type(step.do("b", fetch, "url"), bytes)
    assert_type(step.atomic("c", price, 1, "EUR"), Decimal)
    assert_type(step.map("d", fetch, ["url"]), list[bytes])
    step.do("e", price, "1", "EUR")  # wrong
    step.do("f", price, 1)  # wrong
    step.do("g", fetch, "url", undo=refund)  # wrong
    step.atomic("h", price, 1, 2)  # wrong
    step.map("i", fetch, [1])  # wrong
"""


@pytest.mark.slow
@pytest.mark.timeout(400)  # With no cache, mypy reads all of Django's stubs.
@pytest.mark.sqlite  # Once is enough.
def test_steps_keep_the_argument_and_return_types_of_their_functions(tmp_path):
    (tmp_path / "user.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    output = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"user\.py:(\d+): error", output)}
    lines = enumerate(USER_CODE.splitlines(), 1)
    assert flagged == {number for number, line in lines if line.endswith("# wrong")}, output
