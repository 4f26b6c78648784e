"""A worker reduced to claiming and releasing, so that a test decides the order of events.

Like a worker, it tries again after a deadlock.
"""

from django_agents.database.transactions import retry_on_contention
from django_agents.queue.claim import Claim
from django_agents.queue.commit import commit_batch
from django_agents.queue.ready import Capacity, ReadyQueue
from django_agents.queue.writes import Outcome, Release
from django_agents.worker.inline import InlineWorker


class Claimer:
    def __init__(self, queues=()):
        self.host = InlineWorker()
        self.ready = ReadyQueue(queues)

    def claim_once(self, most=10, chain=1):
        retry_on_contention(self.ready.promote)
        batch = retry_on_contention(
            lambda: self.ready.claim(self.host.id, Capacity(most, 0, chain))
        )
        claims = [Claim(alarm, self.host) for one in batch.chains for alarm in one]
        return claims if batch.has_moved else None

    def claim(self, most=10, chain=1):
        """Let the ready move up until it gives something or is empty."""
        while (claims := self.claim_once(most, chain)) == []:
            pass
        return claims or []

    def finish(self, claims):
        retry_on_contention(lambda: commit_batch([Outcome(claim) for claim in claims]))

    def release(self, claims):
        commit_batch([Release(claim) for claim in claims])


def payloads(claims):
    return [int(claim.alarm.encoded_payload) for claim in claims]
