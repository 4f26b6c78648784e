"""The workflows that real workers run."""

import os
import threading
from unittest import mock

from django.db import transaction

from django_agents import Agent, Retry, Workflow, current
from django_agents.workflows.writes import TakeEvent
from tests.support import stop_at_gate, wait_until
from tests.testapp.models import Order
from tests.workflows.scripting import note, undo

AT_ONCE = Retry(3, delay=0)


def held(text):
    stop_at_gate(text)
    return note(text)


class FlowOfFourSteps(Workflow):
    retry = Retry(1)

    def run(self, event, step):
        step.do("one", note, "one")
        step.atomic("two", note, "two")
        pid = step.do("three", lambda: held("three") and os.getpid())
        step.do("four", note, "four")
        return pid


class FlowThatBooks(Workflow):
    def run(self, event, step):
        def book():
            note(f"booked by {os.getpid()}")
            stop_at_gate(f"booking-{os.getpid()}")

        step.do("price", lambda: stop_at_gate(f"pricing-{os.getpid()}") or os.getpid())
        step.atomic("book", book)
        step.do("ship", note, f"shipped by {os.getpid()}")


class FlowUnderWay(Workflow):
    def run(self, event, step):
        def watch():
            stop_at_gate(f"{event.payload}-began")
            # Once the worker has heard of the control, whichever it is.
            wait_until(lambda: current().claim.signal)
            return note(f"{event.payload}: stopping is {current().stopping}")

        step.do("watch", watch, undo=undo)
        step.do("next", note, f"{event.payload}: next")


class FlowThatRedeploys(Workflow):
    def run(self, event, step):
        step.do("price", note, "priced")
        if os.environ.get("RELEASE") == "2":
            step.do("check", note, "checked")
        reason = step.wait_for_approval(title="Refund").reason
        return step.do("pay", note, f"release {os.environ['RELEASE']} paid: {reason}")


class FlowWithHangingItem(Workflow):
    def run(self, event, step):
        def send(item):
            if (item, current().attempt) == ("hangs", 1):
                stop_at_gate("for ever")
            return item, current().attempt

        return step.map("send", send, ["a", "hangs", "b"], retry=AT_ONCE, timeout=1)


class FlowSideBySide(Workflow):
    retry = Retry(1)

    def run(self, event, step):
        three_at_once = threading.Barrier(3, timeout=30)

        def meet(item):
            three_at_once.wait()
            return threading.get_ident()

        return len(set(step.map("meet", meet, range(9), concurrency=3)))


class FlowThatHangsOnALock(Workflow):
    def run(self, event, step):
        def raise_amount():
            with transaction.atomic():
                order = Order.objects.select_for_update().get()
                order.amount += 1
                order.save()
                if current().attempt == 1:
                    stop_at_gate("for ever")
            return current().attempt

        return getattr(step, event.payload)("raise", raise_amount, retry=AT_ONCE, timeout=1)


class FlowThatDawdles(Workflow):
    timeout = 0.2

    def run(self, event, step):
        if event.payload == "kept alive":
            self.keep_alive()
        stop_at_gate(event.payload)


class FlowThatListens(Workflow):
    def run(self, event, step):
        return [step.wait_for_event("next", "number").payload for _ in range(event.payload)]


class FlowInASlot(Workflow):
    concurrency = 2

    def run(self, event, step):
        step.atomic("enter", note, "in")
        step.sleep("stay", 0.02)
        step.atomic("leave", note, "out")


class FlowOfTwoEvents(Workflow):
    def run(self, event, step):
        first = step.wait_for_event("first", "go").payload
        step.do("between", stop_at_gate, f"after-{first}")
        return first, step.wait_for_event("second", "go").payload


class FlowWhoseWaitCannotBeRecorded(Workflow):
    def run(self, event, step):
        mock.patch.object(TakeEvent, "apply", side_effect=ValueError("No record.")).start()
        step.wait_for_event("go", "go")
        step.atomic("book", note, "booked")


class FlowOwner(Agent):
    initial_state = {}

    def validate_state(self, state, source):
        if "by the run" in state:
            stop_at_gate("validating")


class FlowThatMarks(Workflow):
    def run(self, event, step):
        step.merge_agent_state({"by the run": True})
