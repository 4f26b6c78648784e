"""Order, concurrency, queues and priority, on real workers."""

from django_agents.models import Alarm, Schedule
from tests.agent.crew import MODULES, Crew, CrewForMail, CrewInAHurry, CrewOfThree, CrewUnlimited
from tests.support import wait_until
from tests.testapp.models import Note


def start_two(workers, *arguments):
    for worker in [workers.start(*arguments, modules=MODULES, wait=False) for _ in range(2)]:
        worker.wait_for_output("started")


def test_each_instance_runs_one_at_a_time_in_order_across_workers(workers):
    start_two(workers)
    names = ["a", "b", "c"]
    for number in range(0, 40, 4):
        for name in names:
            Crew(name).queue_many("in_and_out", range(number, number + 3))
            Crew(name).queue("in_and_out", number + 3)
    wait_until(lambda: not Alarm.objects.exists())
    for name in names:
        notes = list(Note.objects.about(name).values_list("number", "text"))
        assert notes == [(number, text) for number in range(40) for text in ("in", "out")]


def test_concurrency_is_one_or_a_number_or_unlimited_across_workers(workers, gates):
    for cls in (Crew, CrewOfThree, CrewUnlimited):
        cls().queue_many("wait", [cls.__name__] * 7)
    start_two(workers, "--threads=6")
    gates.wait_for("CrewUnlimited", times=7)
    gates.wait_for("CrewOfThree", times=3)
    gates.wait_for("Crew")
    # Work that was queued later gets the one free thread, so the rest has been held back.
    Crew("later").queue("note", 1)
    wait_until(lambda: Note.objects.about("later").exists())
    assert (len(gates.arrivals("Crew")), len(gates.arrivals("CrewOfThree"))) == (1, 3)

    gates.open_all()
    wait_until(lambda: not Alarm.objects.exists())
    assert Note.objects.about("default").count() == 21


def test_a_worker_takes_only_its_queues_and_higher_priority_first(workers):
    Crew("x").queue("note", 4, priority=-1)
    Crew("y").queue("note", 3)
    CrewInAHurry("z").queue("note", 2)
    Crew("x").queue("note", 1, priority=100)
    mail = CrewForMail().queue("note", 0, priority=100)
    workers.run_once("--threads=1", "--queues=default", modules=MODULES)
    assert list(Note.objects.values_list("number", flat=True)) == [1, 2, 3, 4]
    assert list(Schedule.objects.all()) == [mail]
