"""Steps whose effect is on the app's own tables, and commits with their record."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django_agents.core import plain_json, values
from django_agents.core.errors import AgentsError
from django_agents.core.failures import MAX_MESSAGE_LENGTH, Failure, storable
from django_agents.core.retry import Retry
from django_agents.database.clock import clock
from django_agents.database.models import Rows
from django_agents.execution import hooks, state
from django_agents.execution.models import AgentInstance
from django_agents.live import frames
from django_agents.live.publishing import publish_event
from django_agents.queue.models import Alarm
from django_agents.workflows import records, reports, waits, wakeups
from django_agents.workflows.api import start as starting
from django_agents.workflows.attempts import Policy, perform
from django_agents.workflows.models import StepRecord
from django_agents.workflows.replay import Replay

if TYPE_CHECKING:
    from django_agents.workflows.workflow import Workflow

# How long a state step holds its thread while another transaction has a lock it needs, and how
# long the run then waits without one.
LOCK_PATIENCE_SECONDS = 0.1
LOCK_POLL_SECONDS = 0.002
LOCKED_OUT = timedelta(seconds=0.5)


def start_child(replay: Replay, record: StepRecord, cls: "type[Workflow]", payload: Any) -> str:
    if not record.is_settled:
        child = starting.build(cls, replay.run.address, payload)
        child.parent_id, child.is_awaited = replay.run.pk, False

        def start() -> str:
            wakeups.note_claim(replay.run)
            return values.encode(starting.add(child).workflow_id)

        record = _once(replay, record, start)
    child_id: str = replay.result_of(record)
    return child_id


def report_complete(replay: Replay, record: StepRecord, encoded: str) -> None:
    _tell_agent(replay, record, "on_workflow_complete", encoded)
    replay.loaded.has_reported_completion = True


def error_text(error: object) -> str:
    if isinstance(error, BaseException):
        return Failure.of(error).text
    return storable(str(error), MAX_MESSAGE_LENGTH)


def report_error(replay: Replay, record: StepRecord, text: str) -> None:
    _tell_agent(replay, record, "on_workflow_error", values.encode(text))
    replay.loaded.reported_errors.add(text)


def plain_event(event: Any) -> Any:
    return plain_json.decode(plain_json.encode(event, "event", plain_json.MAX_STATE_BYTES))


def send_event(replay: Replay, record: StepRecord, plain: Any) -> None:
    run = replay.run

    def send() -> str:
        encoded = values.encode(plain, "event")
        if run.address is not None:
            publish_event(run.address, frames.workflow_event(run.workflow_id, plain))
        hooks.call_later([reports.hook_for(run, "on_workflow_event", encoded)])
        return encoded

    _once(replay, record, send)


def change_agent_state(replay: Replay, record: StepRecord, how: state.Change) -> None:
    agent = replay.loaded.workflow.agent
    if agent is None:
        raise AgentsError(
            f"step.{record.kind} needs an agent. Start the run with agent.run_workflow()."
        )
    stored: list[str] = []

    def change() -> None:
        # Queueing for this lock, the runs of one agent could take every thread of every worker.
        instance = AgentInstance.objects.filter(pk=agent._address.id)
        _lock_or_park(replay, record, instance, "the agent's state")
        stored.append(state.apply(agent, how))
        # The fence must not wait either: whoever is ending the run may want the state next.
        _lock_or_park(replay, record, Alarm.objects.filter(pk=replay.claim.alarm.pk), "the run")

    # A refusal by `validate_state` is recorded as the step's failure, so a replay sees it too.
    policy = Policy(Retry(attempts=1), replay.loaded.timeout, is_atomic=True)
    perform(replay, record, policy, change)
    for encoded in stored:
        with replay.loaded.writing():
            state.announce(agent, encoded)


def _lock_or_park(replay: Replay, record: StepRecord, row: Rows[Any], what: str) -> None:
    give_up_at = time.monotonic() + LOCK_PATIENCE_SECONDS
    while not row.locked(skip=True).exists() and row.exists():
        if time.monotonic() > give_up_at:
            waiting_for = f"{what}, which another transaction has locked"
            waits.park(replay, [waits.Delay(record, waiting_for, clock.now() + LOCKED_OUT)])
        time.sleep(LOCK_POLL_SECONDS)


def _tell_agent(replay: Replay, record: StepRecord, hook: str, encoded: str) -> None:
    def tell() -> str:
        hooks.call_later([reports.hook_for(replay.run, hook, encoded)])
        return encoded

    _once(replay, record, tell)


def _once(replay: Replay, record: StepRecord, effect: Callable[[], str]) -> StepRecord:
    if record.is_settled:
        return record
    replay.go_live(record)
    return replay.transact(lambda: [records.complete(record, effect())])[0]
