import os
import signal
import socket

import pytest

from django_agents.execution import tally as tallies
from django_agents.execution.tally import Table, Tally, tally
from django_agents.models import Alarm, Schedule
from django_agents.queue.rescue import MOST_CRASHES
from tests.prometheus.scraping import Scrape
from tests.prometheus.work import MODULES, Metered, MeteredApart, MeteredOrder
from tests.support import wait_until
from tests.support.processes import free_port
from tests.tasks import jobs
from tests.test_health import pass_minutes


def test_attempts_are_counted_by_name_and_outcome_and_never_by_instance(agents, counted, settings):
    settings.TASKS = jobs.TASKS
    for callback in ("succeed", "succeed", "await_nothing", "fail", "snooze"):
        Metered("secret").queue(callback)
    Metered("secret").spawn_fiber("crawl")
    jobs.echo.enqueue(1)
    pass_minutes(agents, 2)
    agents.drain(raise_errors=False)
    scrape = counted()
    assert scrape.nonzero("attempts_total") == {
        ("callback", "Metered.succeed", "succeeded"): 2,
        ("callback", "Metered.await_nothing", "succeeded"): 1,
        ("callback", "Metered.fail", "retried"): 1,
        ("callback", "Metered.fail", "failed"): 1,
        ("callback", "Metered.snooze", "snoozed"): 1,
        ("fiber", "Metered.crawl", "succeeded"): 1,
        ("task", "tests.tasks.jobs.echo", "succeeded"): 1,
    }
    assert scrape("attempts_total", name="Metered.succeed", outcome="failed") == 0
    assert scrape("attempt_duration_seconds_count", name="Metered.fail") == 2
    # Seven waited for two minutes, and the retry not at all.
    delays = [scrape("start_delay_seconds_bucket", le=le) for le in ("60.0", "300.0", "+Inf")]
    assert (delays, scrape("start_delay_seconds_sum", queue="default")) == ([1, 8, 8], 7 * 120)
    assert "secret" not in scrape.text


def test_a_run_is_counted_once_and_its_steps_by_names_that_hold_no_id(agents, counted):
    runs = [MeteredOrder.start(how, workflow_id=f"secret-{how}") for how in ("go", "fail", "ask")]
    agents.advance("1 minute", raise_errors=False)
    runs[-1].pending_approval.reject()
    agents.drain(raise_errors=False)
    scrape = counted()
    assert scrape.nonzero("runs_total") == {
        ("MeteredOrder", outcome): 1 for outcome in ("complete", "errored", "rejected")
    }
    assert scrape("run_duration_seconds_sum") == 1 + 1 + 60
    assert scrape.nonzero("attempts_total") == {
        ("step", f"MeteredOrder.{name}", "succeeded"): 3 for name in ("price", "(other)", "a")
    }
    assert "secret" not in scrape.text


def test_work_that_is_given_up_without_running_counts_as_failed(agents, counted):
    Metered().queue("succeed")
    Alarm.objects.update(crash_count=MOST_CRASHES)
    agents.drain(raise_errors=False)
    assert counted().nonzero("attempts_total") == {("callback", "Metered.succeed", "failed"): 1}


def test_counting_does_not_trip_over_a_damaged_row(agents, counted):
    Metered().queue("succeed")
    Alarm.objects.update(encoded_headers="{")
    agents.drain()
    assert not Alarm.objects.exists()


def test_names_of_any_text_and_number_fit(counted, monkeypatch):
    monkeypatch.setattr(tallies, "MOST_NAMED", 3)
    for name in ("tab\t nul\0 \ud800", "é" * 300, "third", "fourth", "fifth", "third"):
        tally.observe(("delay", name), 1)
    assert counted().nonzero("start_delay_seconds_count") == {
        (r"tab\t nul\x00 \ud800",): 1,
        ("é" * 200,): 1,
        ("third",): 2,
        ("(other)",): 2,
    }


def test_a_childs_counts_are_added_once_and_outlast_it(counted):
    child, table = Tally(), Table()
    child.start(table)
    tally.follow(table)
    for expected in (2, 4):
        child.observe(("delay", "mail"), 1), tally.observe(("delay", "mail"), 1)
        assert [counted()("start_delay_seconds_sum") for _ in range(2)] == [expected] * 2
    child.observe(("delay", "mail"), 1)
    tally.forget(table)
    child.observe(("delay", "mail"), 1)
    assert counted()("start_delay_seconds_count") == 5


def test_an_heir_that_follows_the_same_children_has_the_same_counts():
    first, child, heir = three = Tally(), Tally(), Tally()
    tables = [Table() for _ in three]
    for one, table in zip(three, tables, strict=True):
        one.start(table)
    first.follow(tables[1])
    first.observe(("delay", "mail"), 1), child.observe(("delay", "mail"), 20)
    first.gather()
    child.observe(("delay", "bulk"), 300)
    first.follow(left_behind := Table())
    (killed := Tally()).start(left_behind)
    killed.observe(("delay", "mail"), 4000)

    first.hand_over(tables[1])
    first.bequeath(bequeathed := Table())
    heir.follow(bequeathed), heir.follow(tables[1])

    assert heir.read() == first.read()
    assert sum(reading.seconds for reading in heir.read().values()) == 4321


def test_a_workflow_has_zeros_before_its_first_run_ends(counted):
    line = 'django_agents_runs_total{name="MeteredOrder",outcome="errored"} 0.0'
    assert line in counted().text


def start_counting(workers, *arguments):
    port = free_port()
    flags = f"--metrics-port={port}", "--metrics-host=127.0.0.1"
    return workers.start(*flags, *arguments, modules=MODULES), lambda: Scrape.of_port(port)


def wait_for_counts(scrape, expected):
    def found():
        return {labels[1:]: n for labels, n in scrape().nonzero("attempts_total").items()}

    wait_until(lambda: found() == expected, describe=lambda: str(found()))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_port_sums_all_processes_and_keeps_the_counts_of_killed_ones(workers, gates):
    _, scrape = start_counting(workers, "--processes=2", "--threads=1")
    Metered().queue("meet"), Metered().queue("meet")
    gates.wait_for("meeting", times=2)
    gates.open("meeting")
    MeteredApart().queue("crash_once")
    expected = {
        ("Metered.meet", "succeeded"): 2,
        ("MeteredApart.crash_once", "retried"): 1,
        ("MeteredApart.crash_once", "succeeded"): 1,
    }
    wait_for_counts(scrape, expected)
    wait_until(lambda: not Alarm.objects.exists())

    for pid in (children := set(gates.arrivals("meeting"))):
        os.kill(pid, signal.SIGKILL)
    Metered().queue("meet")
    wait_for_counts(scrape, expected | {("Metered.meet", "succeeded"): 3})
    assert len(children) == 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_timeout_is_counted_once_with_its_time_on_a_thread_and_in_a_process(workers):
    _, scrape = start_counting(workers)
    for cls in (Metered, MeteredApart):
        cls().queue("hang", timeout=0.5)
    names = ["Metered.hang", "MeteredApart.hang"]
    wait_for_counts(scrape, {(name, end): 1 for name in names for end in ("retried", "failed")})
    for name in names:
        assert scrape()("attempt_timeouts_total", name=name) == 2
        assert scrape()("attempt_duration_seconds_sum", name=name) >= 0.9


@pytest.mark.slow
@pytest.mark.exhaustive
def test_replaced_processes_leave_their_counts(workers):
    _, scrape = start_counting(workers, "--max-jobs=4")
    Metered().queue_many("succeed", range(10))
    wait_for_counts(scrape, {("Metered.succeed", "succeeded"): 10})


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_worker_that_turns_into_a_parent_keeps_its_counts(workers):
    worker, scrape = start_counting(workers, "--threads=40", "--grace=1")
    for _ in range(20):  # Two attempts each, which is more stuck threads than a worker bears.
        Metered().queue("hang", timeout=0.2)
    worker.wait_for_output("Metrics are served", times=2)
    wait_until(lambda: {row.status for row in Schedule.objects.all()} == {"failed"})
    Metered().queue("succeed")
    hung = {("Metered.hang", "retried"): 20, ("Metered.hang", "failed"): 20}
    wait_for_counts(scrape, hung | {("Metered.succeed", "succeeded"): 1})


@pytest.mark.slow
def test_a_port_that_is_taken_is_refused_at_once(workers):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = f"--metrics-port={port}", "--metrics-host=127.0.0.1"
        worker = workers.run_once(*flags, check=False)
    assert worker.returncode == 1
    assert f"CommandError: Metrics cannot be served on 127.0.0.1, port {port}" in worker.output
