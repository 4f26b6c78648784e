from django_agents import Agent, Approvers, Workflow

from .models import Entry


def note(order, action):
    Entry.objects.create(order=order, action=action)


class Refund(Workflow):
    def run(self, event, step):
        order = event.payload
        step.do("hold", note, order, "held")
        step.wait_for_approval(
            title=f"Refund order {order}", approvers=Approvers(groups=["Finance"])
        )
        step.do("pay", note, order, "paid")
        return order


class Shop(Agent):
    def on_workflow_complete(self, run, result):
        note(result, "closed")
