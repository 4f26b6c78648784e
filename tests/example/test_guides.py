"""The guides say what the example and the commands really do."""

import re
import textwrap
from pathlib import Path

import pytest
from django.core.management import get_commands, load_command_class

from django_agents.management.processes import LEEWAY_SECONDS
from tests.example import guide
from tests.example.demo import EMPTY_ENVIRONMENT
from tests.support.processes import REPOSITORY


def parse(words):
    """The options of a management command. An unknown command or flag raises."""
    _python, script, name, *arguments = words
    assert (guide.PROJECT / script).exists()
    parser = load_command_class(get_commands()[name], name).create_parser(script, name)
    parser.allow_abbrev = False
    return parser.parse_args(arguments)


@pytest.mark.parametrize("words", guide.commands(), ids=" ".join)
def test_each_command_and_flag_exists(words):
    if Path(words[0]).name == "python":
        parse(words)
    else:
        # Importing Daphne would install its reactor here. test_production.py runs this command.
        tried = guide.procfile()["web"].split()
        assert [Path(words[0]).name, *words[1::2]] == [tried[0], *tried[1::2]]


def test_workers_are_not_killed_within_their_grace():
    service, pod = guide.services()["shop-worker"], guide.pods()["shop-worker"]

    family_grace = float(parse(service["ExecStart"].split()).grace)
    assert int(service["TimeoutStopSec"]) > family_grace + LEEWAY_SECONDS
    grace = float(parse(guide.container("shop-worker")["command"]).grace)
    assert pod["terminationGracePeriodSeconds"] >= grace + 5


def test_the_guide_lists_each_variable_that_the_settings_read():
    settings = (guide.PROJECT / "config" / "settings.py").read_text()
    read = set(re.findall(r'env\.\w+\("(\w+)"', settings)) - {"SHOP_DATA_DIR"}
    table = guide.GUIDE.partition("| Variable |")[2].partition("\n\n")[0]

    assert set(re.findall(r"`([A-Z_]{4,})`", table)) == read == set(EMPTY_ENVIRONMENT)


def test_the_assistants_page_quotes_the_real_code():
    page = (REPOSITORY / "docs" / "assistant.md").read_text()
    source = "".join(path.read_text() for path in (guide.PROJECT / "assistant").glob("*.py"))

    for block in guide.blocks("python", page):
        assert any(textwrap.indent(block, " " * depth) in source for depth in range(0, 20, 4)), (
            block
        )
