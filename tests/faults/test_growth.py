"""Sixty days have 86,400 minutes, which no test can run. These two tests cover them together."""

from datetime import timedelta

import pytest
from django.apps import apps
from django.utils import timezone

from django_agents.models import Frame, WorkflowRun
from tests.faults.work import FaultAgent
from tests.retention.rows import prune
from tests.retention.subjects import PrunedShop
from tests.testapp.models import Note

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


def count_rows():
    models = apps.get_app_config("django_agents").get_models()
    # The kit keeps every frame, for `agents.frames`.
    return {model: model._base_manager.count() for model in models if model is not Frame}


def test_the_ticks_of_a_per_minute_cron_leave_no_rows_of_their_own(agents):
    FaultAgent().schedule("* * * * *", "note")
    agents.advance("1 minute")
    after_one = count_rows()

    agents.advance("59 minutes")

    assert Note.objects.count() == 60
    assert count_rows() == after_one


def test_what_a_per_minute_cron_starts_levels_off_within_sixty_days(agents):
    """One minute of every third day is run. A tick starts runs and fibers, and some fail."""
    PrunedShop().schedule("* * * * *", "trade")
    start = timezone.now()
    counts = {}
    for day in range(3, 61, 3):
        agents.travel_to(start + timedelta(days=day))
        prune(agents)
        counts[day] = count_rows()

    assert counts[9][WorkflowRun] < counts[30][WorkflowRun]
    assert all(counts[day] == counts[60] for day in range(33, 60, 3))
