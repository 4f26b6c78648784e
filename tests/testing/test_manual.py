"""The examples in the manual run, and do what their pages say."""

import re
import unittest
from datetime import UTC, datetime

import httpx
import pytest

from django_agents import Retry
from tests.support.manual import blocks, read
from tests.support.processes import REPOSITORY

__all__ = ["read"]


def test_agents(agents, read):
    shop = read("agents.md")
    assert shop.till.state == {"sales": 5}
    shop.Mailer().queue("send", "a@example.com")
    agents.advance("1 hour", raise_errors=False)
    assert (shop.till.state, shop.printed) == ({"sales": 12}, ["Could not write to a@example.com"])


def test_schedules(agents, read):
    agents.travel_to(datetime(2030, 1, 1, tzinfo=UTC))
    shop = read("schedules.md")
    agents.advance("7 days")
    assert shop.printed == [*(f"reminder for {reader}" for reader in (1, 2, 3)), "digest"]


@pytest.mark.parametrize(("method", "seconds"), [("debounce", 2), ("throttle", 58)])
def test_three_edits_are_indexed_once(agents, read, method, seconds):
    shop = read("schedules.md")
    for _ in range(3):
        getattr(shop.Search(), method)(7)
        agents.advance(1)
    agents.advance(seconds - 2)
    assert "reindexing 7" not in shop.printed
    agents.advance(1)
    assert shop.printed.count("reindexing 7") == 1


def test_fibers(agents, read):
    shop = read("fibers.md")
    agents.drain()
    assert shop.printed == [*(f"saving page {page}" for page in range(3)), "done"]


def test_from_celery(agents, read):
    shop = read("from-celery.md")
    agents.drain()
    assert shop.printed == ["Receipt for order 7"]


def test_async(agents, read):
    shop = read("async.md")
    shop.client = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(204)))
    urls = ["https://a.example", "https://b.example"]
    shop.Monitor().queue_many("check", urls)
    agents.drain()
    assert shop.Monitor().state == dict.fromkeys(urls, 204)


def test_isolation(agents, read):
    result = read("isolation.md").make_thumbnail.enqueue(7)
    agents.drain()
    result.refresh()
    assert result.status == "SUCCESSFUL"


def test_testing_with_the_fixture(agents, read):
    read("testing.md").test_a_trial_lasts_two_weeks(agents)


def test_testing_with_the_mixin(db, own_classes):
    exec("\n".join(blocks("testing.md")), names := {"__name__": "manual_page"})
    result = unittest.TestResult()
    names["TrialTests"]("test_a_trial_ends").run(result)
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


def test_values_states_the_defaults_of_retry():
    text = (REPOSITORY / "docs" / "values.md").read_text()
    assert eval(re.search(r"(?m)^(Retry\(.*\))  # the defaults", text)[1]) == Retry()
