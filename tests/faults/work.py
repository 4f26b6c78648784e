"""Work that has one attempt, so that a fault which costs it one shows as a failure."""

from django.db import connection

from django_agents import Agent, Retry, Workflow, current
from django_agents.models import Alarm, Fiber, Schedule, WorkflowRun
from django_agents.queue.models import State
from tests.faults.databases import connection_id, execute
from tests.support import stop_at_gate, wait_until
from tests.support.waiting import PATIENCE
from tests.testapp.models import Note

MODULES = [__name__]
ONCE = Retry(attempts=1)
WIDTH = 8


def wait_until_all_is_done(timeout=PATIENCE):
    """No alarm is left but those of failed work, of which there must be none."""
    __tracebackhide__ = True
    pending = Alarm.objects.exclude(state=State.FAILED)
    columns = "type", "callback", "state", "due_at", "disconnect_count", "put_off_because"
    wait_until(lambda: not pending.exists(), timeout, describe=lambda: pending.values(*columns))
    errors = [schedule.record["last"]["error"] for schedule in Schedule.objects.all()]
    for model in (WorkflowRun, Fiber):
        errors += model.objects.filter(status="errored").values_list("error", flat=True)
    assert not errors, errors[:5]


def note(topic, number=None, text=""):
    Note.objects.write(topic, text, number)
    return number


def hold(gate):
    """Wait at a gate, with no query before or after."""
    stop_at_gate(gate)
    return current().attempt


def idle(gate):
    """Use a connection, leave it idle at a gate, and use it again."""
    note(f"{gate} connection", connection_id())
    stop_at_gate(gate)
    return note(gate, current().attempt)


def note_connection(_=None):
    return note("connections", connection_id(), text=str(len(connection.queries_log)))


class FaultAgent(Agent):
    initial_state = {}
    retry = ONCE

    def can_connect(self, user, scope):
        return True

    def note(self, number=None):
        note(self.name, number)

    def hold(self, gate, fiber=None):
        return hold(gate)

    def idle(self, gate, fiber=None):
        return idle(gate)

    def mark(self, key):
        self.merge_state({key: True})

    def note_lock_timeout(self):
        note("lock timeouts", execute("SELECT @@innodb_lock_wait_timeout")[0][0])

    def nothing(self, payload=None, fiber=None):
        pass


class FaultCrowd(FaultAgent):
    concurrency = None

    def note_connection(self):
        note_connection()

    async def count_notes(self):
        await Note.objects.filter(pk=0).acount()


class FaultFlow(Workflow):
    retry = ONCE


class FaultHeld(FaultFlow):
    def run(self, event, step):
        step.atomic("before", note, f"before {event.payload}")
        attempt = step.do("hold", hold, event.payload)
        step.atomic("after", note, f"after {event.payload}")
        return attempt


class FaultIdle(FaultFlow):
    def run(self, event, step):
        if event.payload == "map":
            return step.map("idle", idle, ["map"])[0]
        return getattr(step, event.payload)("idle", idle, event.payload)


class FaultOverdue(FaultFlow):
    def run(self, event, step):
        step.atomic("idle", idle, event.payload, timeout=2)


class FaultMap(FaultFlow):
    def run(self, event, step):
        step.map("connect", note_connection, range(4))


class FaultWideMap(FaultFlow):
    def run(self, event, step):
        def item(number):
            if event.payload == "with the ORM":
                Note.objects.exists()
            stop_at_gate("item" if number < WIDTH else "second item")

        step.map("wide", item, range(2 * WIDTH), concurrency=WIDTH)


class FaultMarks(FaultFlow):
    def run(self, event, step):
        step.merge_agent_state({event.payload: True})


class FaultListens(FaultFlow):
    def run(self, event, step):
        return step.wait_for_event("go", "go").payload


class FaultReview(FaultFlow):
    def run(self, event, step):
        doubled = step.map("double", lambda number: 2 * number, [1, 2])
        step.sleep("rest", 0.05)
        self.report_progress({"message": "Waiting"})
        reason = step.wait_for_approval(title="Refund").reason
        step.atomic("book", note, "booked")
        return doubled, reason
