from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_agents.management.commands import pruneagents
from django_agents.models import WorkflowRun
from django_agents.retention import rules
from tests.retention.rows import old_runs

pytestmark = pytest.mark.django_db


class Terminal(StringIO):
    def isatty(self):
        return True


def prune(*arguments, output=None):
    output = output or StringIO()
    call_command("pruneagents", *arguments, stdout=output, skip_checks=True)
    return output.getvalue()


@pytest.fixture
def history():
    for status in ("complete", "errored", "terminated"):
        for days in (2, 10, 40):
            old_runs(1, status=status, days=days)


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ([], 4),
        (["--status", "complete"], 2),
        (["--older-than", "5 Days"], 6),
        (["--older-than", "0"], 9),
        (["--older-than=1d", "--status", " Errored, cancelled"], 6),
        (["--older-than=1d", "--status=failed", "--status=errored"], 3),
    ],
)
def test_a_dry_run_counts_exactly_what_then_goes(history, arguments, count):
    assert prune(*arguments, "--dry-run") == f"Would delete workflow runs: {count}.\n"
    assert WorkflowRun.objects.count() == 9
    assert prune(*arguments) == f"Deleted workflow runs: {count}.\n"
    assert WorkflowRun.objects.count() == 9 - count
    assert prune(*arguments) == "Deleted nothing.\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--older-than=30"], 'needs a unit, as in "30 days"'),
        (["--older-than=in 30"], "needs a unit"),
        (["--older-than=6M"], "could be minutes or months"),
        (["--older-than=2 months"], "--older-than .* vary in length"),
        (["--older-than="], "is not a duration"),
        (["--status=running"], "--status must be one of complete, errored, terminated"),
        (["--status=erored"], 'Did you mean "errored"'),
        (["--status=", "--older-than=0"], "--status is empty"),
    ],
)
def test_a_doubtful_flag_deletes_nothing(history, arguments, cause):
    with pytest.raises(CommandError, match=cause):
        prune(*arguments)
    assert WorkflowRun.objects.count() == 9


@pytest.mark.parametrize("output", [StringIO, Terminal])
def test_progress_is_shown_and_only_a_terminal_gets_control_characters(monkeypatch, output):
    monkeypatch.setattr(rules, "BATCH", 2)
    monkeypatch.setattr(pruneagents, "LOG_SECONDS", 0)
    monkeypatch.setattr(pruneagents, "TERMINAL_SECONDS", 0)
    old_runs(5)
    text = prune(output=output())
    assert "2 deleted so far" in text
    assert "4 deleted so far" in text
    assert text.endswith("Deleted workflow runs: 5.\n")
    assert ("\r" in text) == (output is Terminal)


def test_an_interrupt_says_how_far_it_came(monkeypatch):
    def interrupt_the_second(self, ids):
        if WorkflowRun.objects.count() < 5:
            raise KeyboardInterrupt
        return ids

    monkeypatch.setattr(rules, "BATCH", 2)
    monkeypatch.setattr(rules.Runs, "deletable", interrupt_the_second)
    old_runs(5)
    output = StringIO()
    with pytest.raises(CommandError, match="Run it again"):
        prune(output=output)
    assert output.getvalue() == "Deleted workflow runs: 2.\n"
