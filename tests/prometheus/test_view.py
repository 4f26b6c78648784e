import re
import sys
from datetime import timedelta
from types import ModuleType

import pytest
from django.core.management import CommandError, call_command

from django_agents import Limit, pause_queue
from django_agents.health import limits
from django_agents.models import Alarm
from django_agents.queue.limits.permits import Permit
from django_agents.worker.inline import InlineWorker
from tests.prometheus.scraping import Scrape
from tests.prometheus.work import Metered, MeteredOrder
from tests.retention.rows import worker_row
from tests.retention.subjects import PrunedShop
from tests.support.processes import REPOSITORY
from tests.test_health import hold_up, pass_minutes

pytestmark = pytest.mark.sql

MANUAL = (REPOSITORY / "docs/metrics.md").read_text()


def test_an_idle_system_has_zeros_and_not_gaps(agents):
    scrape = Scrape.of_view()
    assert {sample.value for sample in scrape.samples} == {0}
    assert scrape("workers") == scrape("queue_due_jobs", queue="default") == 0
    assert scrape("instance_lateness_seconds", agent="Metered") == 0


def test_queues_show_their_backlog_lateness_workers_and_pauses(agents):
    for queue in ("mail", "mail", "images", 'a "\\\n\ud800'):
        Metered().spawn_fiber("crawl", queue_name=queue)
    pause_queue("images")
    pass_minutes(agents, 10)
    worker_row(1, queues=["mail"]), worker_row(2, expires_in=timedelta(-1))
    scrape, odd = Scrape.of_view(), 'a "\\\\n\\ud800'
    assert scrape("workers") == 1
    assert scrape.nonzero("queue_due_jobs") == {("mail",): 2, ("images",): 1, (odd,): 1}
    assert scrape.nonzero("queue_lateness_seconds") == {("mail",): 600, (odd,): 600}
    assert scrape.nonzero("queue_workers") == {("mail",): 1}
    assert scrape.nonzero("queue_paused") == {("images",): 1}


def test_the_most_delayed_instance_shows_under_its_class_and_not_its_name(agents):
    for worker_id, name in enumerate(["secret-1", "secret-2"], 1):
        hold_up(PrunedShop(name), 3, worker_id)
        pass_minutes(agents, 60)
    worker_row(1)
    scrape = Scrape.of_view()
    assert scrape.nonzero("instance_lateness_seconds") == {("PrunedShop",): 7200}
    assert (scrape("running_jobs"), scrape("orphaned_jobs")) == (1, 1)
    assert "secret" not in scrape.text


def test_failures_and_work_that_is_put_off(agents):
    for name in ("berlin", "paris"):
        Metered(name).schedule_every(60, "fail")
    Metered().queue("fail")
    MeteredOrder.start("fail")
    Alarm.objects.filter(pk=Metered().queue("succeed").pk).update(callback="removed")
    agents.advance(150, raise_errors=False)
    scrape = Scrape.of_view()
    assert scrape.nonzero("recently_errored_jobs") == {("workflow",): 1}
    assert scrape.nonzero("repeatedly_failing_schedules") == {("Metered.fail",): 2}
    assert (scrape("failed_schedules"), scrape("put_off_jobs")) == (3, 1)


@pytest.mark.parametrize("page", [limits.PAGE, 4])
def test_a_limit_adds_up_its_keys(agents, monkeypatch, page):
    monkeypatch.setattr(limits, "PAGE", page)
    hourly, single = Limit("metered", rate="1/hour"), Limit("metered-single", concurrency=1)
    for key, count in (("secret-1", 7), ("secret-2", 3), ("secret-3", 2)):
        Metered(key).queue_many("succeed", range(count), limit=hourly.per(key))
    agents.drain()
    Metered().queue("succeed", limit=single)
    assert Permit(InlineWorker().claim_next(), [single._declare()]).acquire() is None
    scrape = Scrape.of_view()
    assert scrape.nonzero("limit_waiting_jobs") == {("metered",): 9}
    assert scrape.nonzero("limit_running_attempts") == {("metered-single",): 1}
    assert "secret" not in scrape.text


def test_approvals_are_pending_until_their_timeout_and_then_overdue_until_acted_on(agents):
    def seen():
        scrape = Scrape.of_view()
        names = "pending_approvals", "overdue_approvals", "oldest_pending_approval_age_seconds"
        return tuple(map(scrape, names))

    for _ in range(2):
        MeteredOrder.start("ask")
        agents.advance("10 hours")
    assert seen() == (2, 0, 20 * 3600 - 1)
    pass_minutes(agents, 5 * 60)
    assert seen() == (1, 1, 15 * 3600 - 1)
    agents.drain(raise_errors=False)
    assert seen()[:2] == (1, 0)


@pytest.fixture
def urls_of_the_manual(db, settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "manual_urls", module := ModuleType("manual_urls"))
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], vars(module))
    settings.ROOT_URLCONF, settings.METRICS_TOKEN = "manual_urls", "s3cret"
    login = "django.contrib.auth.middleware.LoginRequiredMiddleware"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, login]


def test_the_manuals_view_answers_only_a_scraper_with_the_token(urls_of_the_manual, client):
    def ask(token, method=client.get, **headers):
        return method("/metrics/agents", headers={"Authorization": f"Bearer {token}", **headers})

    assert client.get("/metrics/agents").status_code == ask("wröng").status_code == 403
    assert ask("s3cret", client.post).status_code == 405
    plain, newer = ask("s3cret"), ask("s3cret", Accept="application/openmetrics-text;version=1.0.0")
    assert Scrape(plain.text)("workers") == 0
    assert "no-store" in plain["Cache-Control"]
    assert newer.text.endswith("# EOF\n")


def test_without_the_extra_the_error_names_it(db, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("django_agents.contrib.prom")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "prometheus_client.exposition", None)
    monkeypatch.setattr("django.db.connections.close_all", lambda: None)
    with pytest.raises(CommandError, match=r"django-durable-agents\[prometheus\]"):
        call_command("runagents", "--once", "--metrics-port=9464", "--metrics-host=127.0.0.1")
