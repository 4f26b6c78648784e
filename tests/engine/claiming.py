"""A worker reduced to claiming and releasing, so that a test decides the order of events.

Like a worker, it tries again after a deadlock.
"""

from django_agents.database.transactions import with_patience
from django_agents.engine.batches import commit_batch
from django_agents.engine.claim import Claim
from django_agents.engine.inline import InlineWorker
from django_agents.engine.line import Line, Room
from django_agents.engine.writes import HandBack, Outcome


class Claimer:
    def __init__(self, queues=()):
        self.host = InlineWorker()
        self.line = Line(queues)

    def claim_once(self, most=10, chain=1):
        with_patience(self.line.promote)
        haul = with_patience(lambda: self.line.claim(self.host.id, Room(most, 0, chain)))
        claims = [Claim(alarm, self.host) for one in haul.chains for alarm in one]
        return claims if haul.has_moved else None

    def claim(self, most=10, chain=1):
        """Let the line move up until it gives something or is empty."""
        while (claims := self.claim_once(most, chain)) == []:
            pass
        return claims or []

    def finish(self, claims):
        with_patience(lambda: commit_batch([Outcome(claim) for claim in claims]))

    def hand_back(self, claims):
        commit_batch([HandBack(claim) for claim in claims])


def payloads(claims):
    return [int(claim.alarm.encoded_payload) for claim in claims]
