"""One approval from request to result, on a real worker. It prints what came of it."""

import json

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.core import mail
from django.core.management import call_command
from django.db import connections

from django_agents import Agent, Approvers, Workflow
from django_agents.models import Approval
from tests.testapp.models import Order


class ElsewhereShop(Agent):
    def on_workflow_complete(self, run, result):
        self.merge_state({"complete": run.workflow_id})


class ElsewhereChild(Workflow):
    def run(self, event, step):
        return step.map("double", lambda number: 2 * number, [1, 2])


class ElsewhereRefund(Workflow):
    concurrency = 1

    def run(self, event, step):
        doubled = step.wait_for_workflow("join", step.start_workflow("child", ElsewhereChild))
        step.atomic("count", self.agent.merge_state, {"doubled": doubled})
        step.wait_for_event("go", "go")
        approvers = Approvers(**event.payload["approvers"])
        return step.wait_for_approval(approvers=approvers, subject=Order(event.payload["order"])).by


def main(empty_database):
    """`empty_database` gets every table, so that a query that strays there finds nothing."""
    with connections[empty_database].schema_editor() as editor:
        for model in apps.get_models():
            if not model._meta.proxy:
                editor.create_model(model)
    model = get_user_model()
    manager = model(**{"email": "manager@example.com", model.USERNAME_FIELD: "manager@example.com"})
    manager.save()
    pk, order, shop = manager.pk, Order.objects.create(), ElsewhereShop()
    approvers = {"users": [pk]}
    if hasattr(manager, "groups"):
        Group.objects.create(name="Finance").user_set.add(pk)
        approvers = {"groups": ["finance"]}

    payload = {"approvers": approvers, "order": order.pk}
    shop.run_workflow(ElsewhereRefund, payload, workflow_id="refund", metadata={"order": 1})
    shop.send_workflow_event("refund", "go")
    call_command("runagents", "--once")
    run = shop.get_workflows(status="waiting", metadata={"order": 1}).get()
    approval = run.pending_approval
    seen = {
        "has its subject": approval.subject == order and approval.run == run,
        "is in the inbox": Approval.objects.for_user(manager).for_object(order).exists(),
        "mailed": [message.to for message in getattr(mail, "outbox", [])],
    }
    shop.approve_workflow("refund", by=manager)
    manager.delete()
    call_command("runagents", "--once")
    vote = approval.entries.last()
    seen["knows the key"] = run.wait(0) == [pk] == [vote.user_pk]
    print("SEEN", json.dumps(seen | {"decided by": vote.user_name, "state": shop.state}))
