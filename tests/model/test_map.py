"""The README's map from the model to the code names only what exists."""

import pkgutil
import re

from tests.model.spin import MODEL

MAP = (MODEL / "README.md").read_text().partition("## The map")[2].partition("\n## ")[0]
ROWS = [line.split("|")[1:3] for line in MAP.splitlines() if line.startswith("| `")]


def names(column):
    return {name for row in ROWS for name in re.findall("`(.+?)`", row[column])}


def actions(*patterns):
    text = "".join(path.read_text() for pattern in patterns for path in MODEL.glob(pattern))
    return set(re.findall(r"^(?:inline|proctype) (\w+)", text, re.M))


def test_the_functions_exist():
    assert names(1)
    for name in names(1):
        assert callable(pkgutil.resolve_name(f"django_agents.{name}")), name


def test_the_map_has_every_action_of_the_protocol_and_no_other():
    assert names(0) == actions("*.pml") - actions("database.pml", "properties.pml")
