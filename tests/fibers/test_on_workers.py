import pytest

from django_agents.models import Alarm, Fiber
from tests.fibers.crawlers import MIDWAY, MODULES, PAGES, FiberCrawler
from tests.support import wait_until
from tests.testapp.models import Note

METHODS = ["crawl", "crawl_atomically", "crawl_async"]


def summaries():
    return {(fiber.status, fiber.snapshot, fiber.recoveries) for fiber in Fiber.objects.all()}


@pytest.mark.slow
def test_after_a_kill_another_worker_goes_on_from_the_last_snapshot(workers, gates):
    FiberCrawler().spawn_fiber("crawl_atomically")
    doomed = workers.start(modules=MODULES)
    gates.wait_for("default")
    doomed.kill()
    gates.open("default")
    heir = workers.start(modules=MODULES)

    wait_until(lambda: not Alarm.objects.exists())
    pages = list(Note.objects.about("default").values_list("number", "pid"))
    assert pages == [(page, doomed.pid if page < MIDWAY else heir.pid) for page in range(PAGES)]
    assert summaries() == {("complete", PAGES, 1)}
    assert (Fiber.objects.get().result, Note.objects.numbers("recovered")) == (1, [1])


def test_on_sigterm_fibers_stop_at_their_next_stash_and_go_on_with_no_attempt_used(workers, gates):
    for method in METHODS:
        FiberCrawler(method).spawn_fiber(method, True)
        gates.open(method)
    leaving = workers.start(modules=MODULES)
    for method in METHODS:
        gates.wait_for(method)
    leaving.terminate()
    assert leaving.wait() == 0
    assert summaries() == {("queued", MIDWAY + 1, 0)}

    workers.run_once(modules=MODULES)
    assert summaries() == {("complete", PAGES, 0)}
    assert [fiber.result for fiber in Fiber.objects.all()] == [1, 1, 1]
    assert [Note.objects.numbers(method) for method in METHODS] == [list(range(PAGES))] * 3
    assert Note.objects.about("committed").count() == PAGES


@pytest.mark.slow
@pytest.mark.exhaustive
def test_sigterm_at_item_400_of_1000_leaves_the_rest_to_a_running_worker(workers, gates):
    FiberCrawler().spawn_fiber("crawl_a_thousand")
    leaving = workers.start(modules=MODULES)
    gates.wait_for("default")
    heir = workers.start(modules=MODULES)
    gates.open("default")

    leaving.terminate()

    wait_until(lambda: not Alarm.objects.exists())
    pages = list(Note.objects.about("default").values_list("number", "pid"))
    assert pages == [(page, leaving.pid if page <= 400 else heir.pid) for page in range(1000)]
    assert (summaries(), Fiber.objects.get().result) == ({("complete", 1000, 0)}, 1)


def test_fibers_hold_up_no_callback_and_cancelling_one_frees_its_thread(workers, gates):
    agent = FiberCrawler()
    first, second = [agent.spawn_fiber("crawl", True) for _ in range(2)]
    elsewhere = agent.spawn_fiber("crawl", queue_name="elsewhere")
    gates.open("default")
    workers.start("--threads=1", "--queues=default", modules=MODULES)
    gates.wait_for("default")
    agent.queue("note")
    wait_until(lambda: Note.objects.about("callback").exists())
    assert list(agent.get_fibers("queued")) == [elsewhere, second]

    assert agent.cancel_fiber(first.id)
    wait_until(lambda: agent.get_fiber(second.id).status == "complete")
    assert summaries() == {
        ("cancelled", MIDWAY + 1, 0),
        ("complete", PAGES, 0),
        ("queued", None, 0),
    }
