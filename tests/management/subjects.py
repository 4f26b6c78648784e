from django_agents import Agent
from tests.support import stop_at_gate


class CommandedShop(Agent):
    concurrency = None

    def succeed(self):
        pass

    def hold(self):
        stop_at_gate("held")
