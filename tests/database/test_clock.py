from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from django_agents.database.clock import Clock


@pytest.mark.parametrize("minutes", [-10, 10])
def test_the_time_is_the_databases_whatever_this_machine_thinks(db, minutes):
    true_time = datetime.now(UTC)

    with time_machine.travel(true_time + timedelta(minutes=minutes)):
        assert abs(Clock().now() - true_time) < timedelta(minutes=1)


def test_telling_the_time_again_costs_no_query(db, django_assert_num_queries, monkeypatch):
    monkeypatch.setattr("django_agents.database.clock.READING_LIFE_SECONDS", 3600)
    clock = Clock()

    with django_assert_num_queries(1):
        assert clock.now() <= clock.now()
