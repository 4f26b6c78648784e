import asyncio

from django.contrib.auth.models import Group

from django_agents import Agent, Workflow


class Counter(Agent):
    def can_connect(self, user, scope):
        return True


class HookedCounter(Counter):
    async def on_state_changed(self, state, source):
        """Stays under way until another request has used the ORM."""
        await Group.objects.acreate(name=f"{self.name} began")
        while not await Group.objects.filter(name=f"{self.name} may end").aexists():
            await asyncio.sleep(0.01)


class Double(Workflow):
    def run(self, event, step):
        return 2 * event.payload
