"""The rules, the metrics and the manual agree with each other, and with Prometheus's own tool."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.prometheus.scraping import Scrape
from tests.prometheus.test_view import MANUAL
from tests.prometheus.work import Metered, MeteredOrder
from tests.support.processes import REPOSITORY

ALERTS = REPOSITORY / "django_agents/contrib/prometheus/alerts.yml"
CASES = Path(__file__).with_name("alert_cases.yml")
(GROUP,) = yaml.safe_load(ALERTS.read_text())["groups"]


def needs_promtool(test):
    return pytest.mark.slow(pytest.mark.exhaustive(pytest.mark.sqlite(test)))


def promtool(*arguments, given=""):
    assert shutil.which("promtool"), "This needs `promtool` on PATH. See .ci/install-promtool."
    done = subprocess.run(["promtool", *arguments], input=given, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def scrapes(agents, counted):
    Metered().schedule_every(1, "fail"), MeteredOrder.start()
    agents.advance(2, raise_errors=False)
    return [Scrape.of_view(), counted()]


def test_the_manual_lists_every_metric_and_the_rules_use_no_other(scrapes):
    text = "".join(scrape.text for scrape in scrapes)
    served = set(re.findall(r"(?m)^# TYPE django_agents_(\w+)", text))
    tables = re.findall(r"(?s)\| `django_agents_` \|.*?\n\n", MANUAL)
    assert set(re.findall(r"(?m)^\| `(?!django)(\w+)`", "".join(tables))) == served
    assert set(re.findall(r"django_agents_(\w+)", ALERTS.read_text())) <= served


def test_every_rule_is_in_the_manual_and_has_a_case_in_which_it_fires():
    names = [rule["alert"] for rule in GROUP["rules"]]
    listed = re.findall(r"(?m)^\| `([A-Z]\w+)` \|", MANUAL)
    assert [f"DjangoAgents{name}" for name in listed] == names
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == set(names)


@needs_promtool
def test_the_rules_fire_when_they_should_and_only_then():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", CASES)


@needs_promtool
def test_the_metrics_follow_the_conventions(scrapes):
    for scrape in scrapes:
        promtool("check", "metrics", given=scrape.text)


@needs_promtool
def test_the_manuals_configuration_is_valid(tmp_path):
    shutil.copy(ALERTS, tmp_path)
    (config := tmp_path / "prometheus.yml").write_text(re.search(r"(?s)```yaml(.*?)```", MANUAL)[1])
    promtool("check", "config", config)
