"""Retention inside `runagents`.

There is no leader. Each worker looks now and then, with a few queries, whether anything has
expired, and only then sets an alarm. Whoever claims it sweeps for a moment, and releases it.
"""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta

from django.utils import translation

from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.database.clock import clock
from django_agents.database.transactions import worker_transaction
from django_agents.execution.handler import Handler, handles
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm, State
from django_agents.queue.writes import Outcome, PutOff, Release
from django_agents.retention import policy, store
from django_agents.retention.cleanup import Cleanup
from django_agents.retention.rules import Rule
from django_agents.retention.sweep import Sweep, summary

LOOK_SECONDS = 60
# If any period is shorter than this, workers look at every heartbeat.
SHORT_PERIOD = timedelta(minutes=10)
SHORTEST_SWEEP_SECONDS = 1.0
LONGEST_SWEEP_SECONDS = 20.0


class Swept(Outcome):
    def __init__(self, claim: Claim, sweep: Sweep) -> None:
        super().__init__(claim)
        self.sweep = sweep

    def log(self) -> None:
        if self.claim.alarm.type == store.CLEANUP_TYPE:
            logger.info("The cleanup is done. Deleted %s", summary(self.sweep.deleted))
        elif self.sweep.deleted:
            logger.info("Retention deleted %s", summary(self.sweep.deleted))


class SweepFailed(PutOff):
    """The sweep starts afresh, after a wait that grows for as long as the trouble lasts."""

    def __init__(self, claim: Claim, subject: str, error: Exception) -> None:
        super().__init__(claim, subject, Failure.of(error).text)
        self.changes = (self.changes or {}) | {"crash_count": 0, "encoded_record": "{}"}
        self.cause = error

    def log(self) -> None:
        if self.because != self.claim.alarm.put_off_because:
            logger.error("%s failed, and will be tried again", self.subject, exc_info=self.cause)


@handles(store.PRUNE_TYPE, store.CLEANUP_TYPE)
class RetentionHandler(Handler):
    declares = staticmethod(policy.declarations)
    _looked_at = -math.inf

    @classmethod
    def maintain(cls, is_starting: bool) -> None:
        is_recent = time.monotonic() - cls._looked_at < LOOK_SECONDS
        if is_recent and not is_starting and policy.shortest_period() >= SHORT_PERIOD:
            return
        cls._looked_at = time.monotonic()
        standing = list(store.existing().only("type", "state", "queue"))
        for alarm in standing:
            _keep_within_reach(alarm, is_starting)
        is_set = any(alarm.type == store.PRUNE_TYPE for alarm in standing)
        if not is_set and any(rule.is_due() for rule in policy.automatic()):
            with worker_transaction():
                store.add(store.PRUNE_TYPE)

    def begin(self) -> Outcome:
        claim, alarm = self.claim, self.alarm
        make_rules: Callable[[], list[Rule]] = policy.automatic
        if alarm.type == store.CLEANUP_TYPE:
            make_rules = Cleanup.carried_by(alarm).rules
        elif store.existing().filter(type=alarm.type, pk__lt=alarm.pk).exists():
            return Outcome(claim)  # Two workers set one at the same moment.
        sweep = Sweep(**json.loads(alarm.encoded_record))
        # Behind a long queue it runs seldom, and so must run longer to keep up.
        waited = (clock.now() - alarm.due_at).total_seconds()
        seconds = min(max(waited / 5, SHORTEST_SWEEP_SECONDS), LONGEST_SWEEP_SECONDS)
        ends_at = time.monotonic() + seconds
        with translation.override(None):  # The nouns are for the log.
            for _ in sweep.batches(make_rules):
                if claim.stopping or time.monotonic() >= ends_at:
                    return Release(
                        claim,
                        **alarms.due(),
                        encoded_record=json.dumps(asdict(sweep)),
                        **alarms.NO_TROUBLE,
                        put_off_because=alarm.put_off_because,  # Or each round would log it anew.
                    )
        return Swept(claim, sweep)

    def give_up(self, error: Exception) -> Outcome:
        return SweepFailed(self.claim, self.describe(self.alarm), error)

    @staticmethod
    def describe(alarm: Alarm) -> str:
        return "A cleanup" if alarm.type == store.CLEANUP_TYPE else "Retention"


def _keep_within_reach(alarm: Alarm, is_starting: bool) -> None:
    """Follow the workers to another queue. New code, or `--once`, also gets a fresh start."""
    if alarm.state == State.CLAIMED:
        return
    changes: dict[str, object] = {}
    if (queue := store.served_queue()) != alarm.queue:
        changes["queue"] = queue
    if is_starting and alarm.type == store.PRUNE_TYPE:
        changes |= {**alarms.due(), "encoded_record": "{}"}
    if changes:
        with worker_transaction():
            Alarm.objects.filter(pk=alarm.pk).exclude(state=State.CLAIMED).update(**changes)
