"""Carries out bulk actions. A batch commits with its count, so no row has two turns."""

import json
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from django.apps import apps
from django.contrib.auth import get_user_model

from django_agents.core import values
from django_agents.core.errors import UnknownWork
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.database.clock import clock
from django_agents.database.dialects import dialect_of
from django_agents.database.routing import connection
from django_agents.execution.handler import Handler, handles
from django_agents.operations import api, bulk
from django_agents.operations.actions import ACTIONS
from django_agents.operations.models import Operation
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.fence import write
from django_agents.queue.models import Alarm
from django_agents.queue.writes import Outcome, Release

BATCH = 25
LARGE_COLUMNS = {"encoded_payload", "encoded_result", "encoded_snapshot", "traceback"}
# Then it goes back to the queue, where a pause or other urgent work can get in.
SECONDS_AT_A_TIME = 2.0


@handles(api.OPERATION_TYPE)
class OperationHandler(Handler):
    def begin(self) -> Outcome:
        operation = Operation.objects.filter(pk=self.alarm.subject_id or 0).first()
        if operation is None:
            return Outcome(self.claim)
        if operation.action not in ACTIONS.get(operation.model, {}):
            raise UnknownWork(f'This worker does not know the action "{operation.action}".')
        take_batch = partial(_take_batch, operation, operation.ids)
        ends_at = time.monotonic() + SECONDS_AT_A_TIME
        while not self.claim.stopping and (began := time.monotonic()) < ends_at:
            if not write(take_batch, self.claim):
                return Outcome(self.claim)
            if dialect_of(connection()).has_one_writer:  # Others poll for its one lock.
                time.sleep(min(time.monotonic() - began, 0.25))
        return Release(self.claim, **alarms.due(), **alarms.NO_TROUBLE)

    def give_up(self, error: Exception) -> Outcome:
        return GivenUp(self.claim, error)

    @staticmethod
    def describe(alarm: Alarm) -> str:
        return f"The bulk action #{alarm.subject_id}"


class GivenUp(Outcome):
    def __init__(self, claim: Claim, error: Exception) -> None:
        super().__init__(claim)
        self.failure = self._error = error

    @classmethod
    def apply(cls, writes: Sequence[Self]) -> None:
        for one in writes:
            api.finish(one.claim.alarm.subject_id or 0, Failure.of(one._error).text)

    def log(self) -> None:
        logger.error("%s failed", OperationHandler.describe(self.claim.alarm), exc_info=self._error)


def _take_batch(operation: Operation, all_ids: list[int]) -> bool:
    """Returns whether rows are left."""
    own = Operation.objects.filter(pk=operation.pk)
    state = own.locked().only("position", "encoded_tally", "finished_at").first()
    if state is None or state.finished_at is not None:
        return False
    model = apps.get_model("django_agents", operation.model)
    ids, tally = (
        all_ids[state.position : state.position + BATCH],
        bulk.Tally.decode(state.encoded_tally),
    )
    large = LARGE_COLUMNS & {field.name for field in model._meta.concrete_fields}
    action = ACTIONS[operation.model][operation.action]
    done = bulk.apply(
        partial(action, **json.loads(operation.encoded_arguments)),
        ids,
        model._base_manager.defer(*large).in_bulk(ids),
        operation.created_at,
        tally,
    )
    _add_to_history(operation, done)
    position = state.position + len(ids)
    own.update(position=position, encoded_tally=tally.encode(), changed_at=clock.now())
    if position == len(all_ids):
        api.finish(operation.pk)
    return position < len(all_ids)


def _add_to_history(operation: Operation, rows: list[Any]) -> None:
    user_pk = values.decode(operation.encoded_user_pk)
    is_known = get_user_model()._default_manager.filter(pk=user_pk).exists
    if rows and apps.is_installed("django.contrib.admin") and is_known():
        from django.contrib.admin.models import CHANGE, DELETION, LogEntry

        message = operation.history_message
        LogEntry.objects.log_actions(user_pk, rows, CHANGE if message else DELETION, message)
