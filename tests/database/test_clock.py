import asyncio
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


def test_async_code_can_tell_the_time_however_old_the_last_reading_is(db, monkeypatch):
    monkeypatch.setattr("django_agents.database.clock.READING_LIFE_SECONDS", -1)
    clock = Clock()

    async def tell():
        return clock.now()

    never_read, read, stale = asyncio.run(tell()), clock.now(), asyncio.run(tell())
    assert abs(read - never_read) < timedelta(minutes=1)
    assert read <= stale < read + timedelta(minutes=1)
