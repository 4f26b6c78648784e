"""The work of `driver.py`."""

from django_agents import Agent, Workflow

MODULES = [__name__]


class DriverAgent(Agent):
    def nothing(self, number):
        pass

    def count_down(self, left):
        if left:
            self.queue("count_down", left - 1)


class DriverFlow(Workflow):
    def run(self, event, step):
        for number in range(event.payload):
            step.do(f"step {number}", int)
