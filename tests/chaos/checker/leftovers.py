"""What the faults have left behind."""

from django_agents.queue.lanes import WAKE_UP
from django_agents.queue.models import State
from django_agents.schedules.models import RECURRING_TYPES
from tests.chaos.bank.work import KILLED_BY_WORK
from tests.chaos.faults import LOSSES

HELD = (State.FAILED, State.LIMITED)
# A lost heartbeat can get a worker taken for dead.
DEADLY = (KILLED_BY_WORK, "worker killed", "worker frozen", "worker partitioned", *LOSSES)


def nothing_is_stranded(books):
    lanes_with_a_turn = {alarm.lane for alarm in books.alarms if alarm.type == WAKE_UP}
    for alarm in books.alarms:
        name = f"{alarm} ({alarm.agent_name} {alarm.callback})"
        if alarm.state == State.CLAIMED:
            yield f"{name} is still claimed."
        elif alarm.state == State.BLOCKED and alarm.lane not in lanes_with_a_turn:
            yield f"{name} is blocked in a lane that has no turn."
        elif alarm.state in HELD or alarm.type not in (WAKE_UP, *RECURRING_TYPES):
            yield f"{name} is left as {alarm.get_state_display()!r}."
    for run in books.runs:
        if run.slot_group is not None:
            yield f"{run} still {'holds' if run.admitted else 'waits for'} a slot."
    injected_at = [fault.at for fault in books.faults if fault.kind != KILLED_BY_WORK]
    for clock in books.clocks:
        if any(clock.scheduled_for < at for at in injected_at):
            yield f"{clock} has not ticked since {clock.scheduled_for}."


def each_silent_connection_was_given_up(books):
    for fault in books.faults:
        if not fault.was_noticed:
            yield f"After {fault}, the worker went on waiting."


def only_repeated_harm_failed_work(books):
    """A verdict takes three faults on isolated processes. Nothing else may fail a callback."""
    harmed = {pid for f in books.faults if f.kind in DEADLY for pid in f.pids} - books.worker_pids
    if len(harmed) < 3 * len(books.verdicts()):
        yield f"{len(books.verdicts())} verdicts follow faults on {len(harmed)} processes."
    for start in books.starts_of("on_error"):
        yield f"Work of the branch {start.branch} failed with {start.reference}"
