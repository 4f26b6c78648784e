"""The examples in the pages on retention and settings."""

import re
from datetime import timedelta

from django_agents.checks.project import check_settings
from django_agents.core.conf import DEFAULTS
from django_agents.retention import STATUSES, policy
from django_agents.workflows import workflow_classes
from tests.support.processes import REPOSITORY


def run_examples(page, **names):
    names["__name__"] = page
    for code in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S):
        exec(code, names)
    return names


def test_the_retention_page_gives_the_true_defaults_and_working_overrides(monkeypatch):
    for name in ("_classes", "_paths"):
        monkeypatch.setattr(workflow_classes, name, {})
    assert run_examples("retention.md")["DJANGO_AGENTS"]["RETENTION"] == DEFAULTS["RETENTION"]
    assert policy.overrides() == {
        "Ping": {"complete": timedelta()},
        "Import": dict.fromkeys(STATUSES, timedelta(days=2)),
        "Payout": dict.fromkeys(STATUSES),
    }


def test_the_settings_example_passes_the_check(settings):
    names = run_examples("settings.md", DATABASES={"default": {}})
    settings.DJANGO_AGENTS = names["DJANGO_AGENTS"]
    assert check_settings() == []
