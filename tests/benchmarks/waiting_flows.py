"""The workflows of the `waiting` benchmark, in a module that its worker can import."""

from django_agents import Workflow


class BenchWaiter(Workflow):
    def run(self, event, step):
        for number in range(event.payload["steps"]):
            step.do("work", abs, number)
        if event.payload["for"] == "sleep":
            step.sleep("wait", "1 day")
        elif event.payload["for"] == "approval":
            step.wait_for_approval(timeout="1 day")
        else:
            step.wait_for_event("wait", "go")
