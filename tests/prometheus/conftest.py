import pytest
from prometheus_client import generate_latest

from django_agents.contrib.prometheus.worker import TallyCollector
from django_agents.execution.tally import Table, tally
from tests.prometheus.scraping import Scrape


@pytest.fixture
def counted():
    """Counts in the test's own process, and gives a function that scrapes that."""
    tally.start(Table())
    yield lambda: Scrape(generate_latest(TallyCollector()).decode())
    tally.stop()
