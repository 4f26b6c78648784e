"""Agents and workflows whose leavings the tests prune."""

from django_agents import Agent, NonRetryableError, Workflow
from tests.support import stop_at_gate


class PrunedShop(Agent):
    def succeed(self):
        pass

    def fail(self):
        raise NonRetryableError("Out of stock.")

    def trade(self):
        for payload in (None, "fail"):
            self.run_workflow(PrunedOrder, payload, metadata={"shop": self.name})
            self.spawn_fiber(self.crawl, payload)
        self.queue(self.fail)

    def crawl(self, payload, fiber):
        if payload == "fail":
            self.fail()


class PrunedListener(PrunedShop):
    def on_workflow_complete(self, run, result):
        self.merge_state({"heard": run.result})

    def on_fiber_complete(self, fiber):
        self.merge_state({"heard": fiber.status})

    def on_approval_requested(self, approval):
        self.merge_state({"heard": approval.step_name})


class PrunedSlowListener(Agent):
    def on_workflow_complete(self, run, result):
        stop_at_gate("hook")


class PrunedOrder(Workflow):
    def run(self, event, step):
        step.do("price", int)
        if event.payload == "wait":
            step.wait_for_event("paid", "paid")
        if event.payload == "ask":
            step.wait_for_approval()
        if event.payload == "fail":
            raise ValueError("No such order.")
        return "done"


class PrunedAtOnce(PrunedOrder):
    retention = 0


class PrunedNever(PrunedOrder):
    retention = None


class PrunedSooner(PrunedOrder):
    retention = {"Complete": "1 hour"}


class PrunedParent(Workflow):
    def run(self, event, step):
        step.start_workflow("child", PrunedAtOnce, None)
        step.sleep("let it finish", 1)
        if event.payload == "fail":
            raise ValueError("No such order.")
        step.wait_for_event("paid", "paid")
