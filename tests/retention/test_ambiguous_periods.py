"""A period that may mean months must not delete work after minutes."""

import pytest

from django_agents import AgentsError, Workflow
from django_agents.core.conf import conf
from django_agents.core.durations import to_timedelta
from django_agents.retention import Cleanup


@pytest.mark.parametrize("text", ["6M", " 6 M. ", "1.5M", "6M 15d", "\uff16\uff2d"])
def test_a_capital_m_is_refused(settings, text):
    settings.DJANGO_AGENTS = {"RETENTION": {"approvals": text}}
    for read in (
        lambda: conf.retention,
        lambda: type("KeptBriefly", (Workflow,), {"retention": text, "run": lambda *_: None}),
        lambda: Cleanup(["complete"], text),
    ):
        with pytest.raises(AgentsError, match="could be minutes or months"):
            read()


@pytest.mark.parametrize("period", ["6m", "6 MIN", "PT6M", "0H6M", "6M 0S", "360", 360])
def test_what_can_only_be_minutes_is_taken(settings, period):
    settings.DJANGO_AGENTS = {"RETENTION": period}
    assert conf.retention["complete"].total_seconds() == 360


def test_other_durations_read_it_as_minutes():
    assert to_timedelta("6M").total_seconds() == 360
