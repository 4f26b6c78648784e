"""What the kit cannot show: time limits, and several workers."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from django_agents import Retry
from django_agents.models import Alarm
from tests.agent.crew import MODULES, Crew, CrewImpatient
from tests.support import wait_until
from tests.testapp.models import Note


def last_outcome(agent):
    return agent.get_schedules().get().record.get("last", {})


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_four_workers_run_a_hundred_schedules_of_one_second_once_each(crowd):
    crowd.start_all(4, "--threads=4", modules=MODULES)
    moment = timezone.now() + timedelta(seconds=0.5)
    with transaction.atomic():
        for number in range(100):
            Crew(f"crew-{number % 50}").schedule(moment, "note", number)
    wait_until(lambda: not Alarm.objects.exists())
    assert sorted(note.number for note in Note.objects.all()) == list(range(100))
    assert min(note.created_at for note in Note.objects.all()) >= moment


@pytest.mark.slow
def test_a_timeout_takes_the_claim_and_frees_the_lane_unless_kept_alive(workers, gates):
    Crew("kept").queue("wait_kept_alive", "kept", timeout=0.5)
    workers.start(modules=MODULES)
    gates.wait_for("kept")
    Crew("slow").queue("wait_then_count", "slow", timeout=0.5, retry=Retry(2, delay=0))
    Crew("slow").queue("note", 1)
    Crew("disposed").queue("dispose_then_wait", "disposed", timeout=0.5)
    Crew("async").queue("sleep_for_ever", timeout=0.5)

    wait_until(lambda: Note.objects.texts("errors") == ["WorkTimeoutError"] * 3)
    gates.wait_for("slow", times=2)
    wait_until(lambda: Note.objects.numbers("slow") == [1])
    assert "timeout of 0.5 s" in last_outcome(Crew("slow"))["error"]
    assert Crew("kept").get_schedules().get().status == "running"

    gates.open_all()
    wait_until(lambda: not Crew("kept").get_schedules().exists())
    wait_until(lambda: Note.objects.texts("slow").count("ClaimLost") == 2)
    assert Crew("slow").state == {"count": 0}


@pytest.mark.slow
def test_only_an_interval_with_no_timeout_of_its_own_and_no_keep_alive_is_hung(workers, gates):
    CrewImpatient("timeout").schedule_every(0.1, "wait", "timeout", timeout="1 hour")
    CrewImpatient("kept").schedule_every(0.1, "wait_kept_alive", "kept")
    CrewImpatient("cron").schedule("* * * * * *", "wait", "cron")
    worker = workers.start(modules=MODULES)
    patient = ["timeout", "kept", "cron"]
    for gate in patient:
        gates.wait_for(gate)
    CrewImpatient("hung").schedule_every(0.1, "wait", "hung")

    gates.wait_for("hung", times=4)
    last = last_outcome(CrewImpatient("hung"))
    assert last["outcome"] == "hung"
    assert all(word in last["error"] for word in ("hung_timeout", "timeout=", "keep_alive"))
    assert "keep_alive" in worker.output
    assert [len(gates.arrivals(gate)) for gate in patient] == [1, 1, 1]

    gates.open("timeout")
    wait_until(lambda: CrewImpatient("timeout").get_schedules().get().record.get("skipped", 0) > 5)


def test_cancelling_stops_what_is_due_in_the_same_pass_and_tells_what_is_running(workers):
    running = Crew("running").queue("wait_until_stopping")
    # Quick callbacks first, so that the worker takes up several in a row.
    Crew().queue_many("note", range(50))
    Crew().queue("cancel", "doomed")
    Crew().queue("note", -1, key="doomed")
    Crew().queue("note", 50)
    workers.start(modules=MODULES)
    wait_until(lambda: Note.objects.about("running").exists())
    assert Crew("running").cancel_schedule(running.id)

    wait_until(lambda: not Alarm.objects.exists())
    assert Note.objects.numbers("default") == list(range(51))
    assert Note.objects.texts("running") == ["begun", "stopping"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_workers_with_wrong_clocks_steal_nothing_and_run_nothing_early(workers, gates):
    def start(skew):
        modules = [*MODULES, "tests.schedules.skewed"]
        return workers.start(modules=modules, env={"SKEW_SECONDS": str(skew)})

    Crew("held").queue("wait", "held")
    Crew().schedule("5 minutes", "note", 2)
    slow = start(-600)
    gates.wait_for("held")
    start(600)
    # By then the fast worker has had more than a worker timeout to misjudge the slow one.
    due = Crew().schedule(3, "note", 1).next_run_at
    wait_until(lambda: Note.objects.exists())
    assert timezone.now() >= due
    assert (Note.objects.numbers("default"), gates.arrivals("held")) == ([1], [slow.pid])
