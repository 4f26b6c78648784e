from django_agents.models import Alarm
from django_agents.queue.claim import Claim
from django_agents.queue.writes import Write
from django_agents.worker import committer
from tests.support import wait_until


class Replaceable(Write):
    slot = "progress"


class Owner:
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
