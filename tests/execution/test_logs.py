import logging
import re

import pytest

from django_agents import LogFilter
from django_agents.models import Alarm, Approval
from django_agents.queue.models import State
from django_agents.queue.rescue import ISOLATED_CRASHES, SHARED_CRASHES
from tests.execution.subjects import (
    FailingOrder,
    FailingShop,
    ObservedShop,
    ObservedSpeech,
    failing_task,
    observed_task,
)
from tests.support import wait_until
from tests.support.processes import REPOSITORY
from tests.tasks import jobs


def fields(record):
    return record.agent, record.run, record.step, record.task


def start_speaking():
    shop = ObservedShop("berlin")
    shop.queue(shop.speak)
    shop.run_workflow(ObservedSpeech, workflow_id="7")
    return observed_task.enqueue().id


def test_the_apps_records_name_their_work(agents, caplog):
    caplog.set_level("INFO", "django_agents")
    id = start_speaking()
    agents.drain(raise_errors=False)
    assert [(r.levelname, *fields(r)) for r in caplog.records if r.name == "django_agents"] == [
        ("INFO", "ObservedShop/berlin", "", "", ""),
        ("ERROR", "ObservedShop/berlin", "7", "fail", ""),
        ("WARNING", "ObservedShop/berlin", "7", "", ""),
        ("INFO", "", "", "", id),
    ]


def test_the_filter_names_the_work_on_a_projects_records(agents, caplog, monkeypatch):
    monkeypatch.setattr(caplog.handler, "filters", [LogFilter()])
    id = start_speaking()
    agents.drain(raise_errors=False)
    logging.getLogger("shop").warning("outside", extra={"step": "its own"})
    assert {r.msg: fields(r) for r in caplog.records if r.name == "shop"} == {
        "in a callback": ("ObservedShop/berlin", "", "", ""),
        "between steps": ("ObservedShop/berlin", "7", "", ""),
        "in a step": ("ObservedShop/berlin", "7", r"speak\n", ""),
        "in a task": ("", "", "", id),
        "outside": ("", "", "its own", ""),
    }


@pytest.mark.slow
def test_the_documented_logging_setting_works_in_a_worker(workers):
    page = (REPOSITORY / "docs/observability.md").read_text()
    exec(re.search(r"```python\n(LOGGING.*?)```", page, re.DOTALL)[1], names := {})
    start_speaking()
    output = workers.run_once(
        modules=["tests.execution.subjects"],
        django_settings={"LOGGING": names["LOGGING"], "TASKS": jobs.TASKS},
    ).output
    assert r"WARNING [ObservedShop/berlin 7 speak\n] in a step" in output
    assert "WARNING [ObservedShop/berlin 7 ] ObservedSpeech 7 errored" in output


@pytest.mark.slow
@pytest.mark.exhaustive
def test_each_final_failure_reaches_sentry_once_and_no_retried_attempt_does(workers, exports):
    shop = FailingShop("berlin")
    shop.queue(shop.callback, "callback")
    shop.queue(shop.hang, timeout=0.2)
    shop.spawn_fiber(shop.fiber)
    ObservedShop().queue("callback", "mended by a retry")
    for how in ("step", "item", "undo", "run", "hung", "orphaned"):
        shop.run_workflow(FailingOrder, how, workflow_id=how)
    failing_task.enqueue(), jobs.hang.enqueue()
    killer = shop.queue(shop.callback, "never runs")
    Alarm.objects.filter(pk=killer.pk).update(crash_count=SHARED_CRASHES + ISOLATED_CRASHES)

    worker = workers.start(**exports.options())
    wait_until(Approval.objects.first).reject()
    wait_until(
        lambda: not Alarm.objects.exclude(state=State.FAILED).exclude(type="retention").exists()
    )
    worker.terminate()
    assert worker.wait() == 0

    def summary(event):
        error, extra = event["exception"]["values"][-1], event["extra"]
        cause = error["value"] if error["type"] == "ValueError" else error["type"]
        return cause, extra["agent"], extra["run"], extra["step"], bool(extra["task"])

    events = exports.read("events")
    assert {event["logger"] for event in events} == {"django_agents"}
    berlin = "FailingShop/berlin"
    assert sorted(map(summary, events)) == sorted(
        [
            ("callback", berlin, "", "", False),
            ("WorkTimeoutError", berlin, "", "", False),
            ("WorkerCrashedError", berlin, "", "", False),
            ("fiber", berlin, "", "", False),
            ("hook", berlin, "", "", False),
            ("step", berlin, "step", "fail", False),
            ("item", berlin, "item", "fail", False),
            ("undo", berlin, "undo", "done", False),
            ("run with an undo", berlin, "undo", "", False),
            ("run", berlin, "run", "", False),
            ("WorkTimeoutError", berlin, "hung", "hang", False),
            ("StepError", berlin, "orphaned", "", False),
            ("task", "", "", "", True),
            ("WorkTimeoutError", "", "", "", True),
        ]
    )
