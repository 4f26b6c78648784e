import sys
from itertools import count

from django_agents.models import Alarm
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Write
from django_agents.worker import committer
from tests.support import wait_until


class Replaceable(Write):
    slot = "progress"


class Owner:
    is_isolated = True

    def on_settled(self, writes):
        pass


def test_a_write_that_replaces_another_does_not_overtake_those_between(monkeypatch):
    committed = []
    monkeypatch.setattr(committer, "commit_batch", committed.extend)
    service = committer.Committer(Owner())
    claim = Claim(Alarm(pk=1), None)
    replaced, between, last = Replaceable(claim), Write(claim), Replaceable(claim)
    for write in (replaced, between, last):
        service.submit(write)

    service.start()
    wait_until(last.settled.is_set)
    service.stop()
    service.join()

    assert committed == [between, last]


def test_a_signal_handler_of_an_isolated_job_cannot_leave_it_locked():
    def is_interrupted(service, at):
        def interrupt(frame, event, _):
            if event in ("call", "c_return") and next(points) == at:  # Where handlers run.
                raise TimeoutError

        write, points = Write(Claim(Alarm(pk=1), None)), count()
        sys.setprofile(interrupt)
        try:
            service.submit(write)
        except TimeoutError:
            return True
        finally:
            sys.setprofile(None)
        return False

    at = 0
    while is_interrupted(service := committer.Committer(Owner()), at):
        assert not service._lock.locked()
        at += 1
    assert at > 3
