"""The pages of docs/recipes do what they say. The AI agent's is in tests/llm/test_guides.py."""

import base64
import json
import re
import zlib
from datetime import UTC, datetime

import django
import httpx
import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from django_agents import Retry, WorkflowRejectedError
from django_agents.models import Schedule, WorkflowRun
from tests.support.manual import read
from tests.testapp.models import Order
from tests.workflows.scripting import fail, reloaded, workflow

__all__ = ["read", "workflow"]

ADMINS = ["ops@example.com" if django.VERSION >= (6, 0) else ("Operations", "ops@example.com")]


class Server:
    """Answers with the given statuses, and then with 200."""

    def __init__(self, *statuses):
        self.statuses, self.times, self.keys, self.bodies = list(statuses), [], [], []
        self.client = httpx.Client(transport=httpx.MockTransport(self), base_url="https://a.test")

    def __call__(self, request):
        self.times.append(timezone.now())
        self.keys.append(request.headers["Idempotency-Key"])
        self.bodies.append(json.loads(request.content))
        status = self.statuses.pop(0) if self.statuses else 200
        return httpx.Response(status, headers={"Retry-After": "20"})

    @property
    def seconds(self):
        return [round((time - self.times[0]).total_seconds()) for time in self.times]


@pytest.fixture
def webhooks(read):
    def start(*statuses):
        shop, server = read("recipes/webhooks.md"), Server(*statuses)
        shop.client = server.client
        return shop, server

    return start


def test_each_customer_gets_five_webhooks_a_second_in_order(webhooks, agents):
    shop, server = webhooks()
    shop.acme.queue_many("deliver", range(6))
    shop.Webhooks("other").set_state({"url": "https://other.example"})
    shop.Webhooks("other").queue("deliver", "other")
    agents.advance("5 seconds")
    assert server.bodies[0] == {"type": "order.paid", "order": 7}
    assert [body for body in server.bodies[1:] if body != "other"] == list(range(6))
    assert server.seconds == [0] * 6 + [1] * 2


def test_a_webhook_is_retried_with_one_key(webhooks, agents):
    _, server = webhooks(503, 429)
    agents.advance("1 hour")
    assert (server.seconds, len(set(server.keys))) == ([0, 10, 30], 1)


def test_a_refused_webhook_is_reported_and_kept(webhooks, agents, settings, mailoutbox):
    settings.ADMINS = ADMINS
    _, server = webhooks(404)
    agents.advance("2 days", raise_errors=False)
    assert (len(server.times), Schedule.objects.get().status) == (1, "failed")
    assert "order.paid" in mailoutbox[-1].body


def test_the_nightly_digest_reaches_all_but_a_bad_address(read, agents, settings, mailoutbox):
    settings.ADMINS = ADMINS
    for name, email in {"a": "a@example.com", "b": "b\n@", "c": "c@example.com", "d": ""}.items():
        User.objects.create(username=name, email=email)
    agents.travel_to(datetime(2030, 1, 1, tzinfo=UTC))
    read("recipes/nightly.md")
    agents.advance("1 day", raise_errors=False)
    run = WorkflowRun.objects.get()
    assert (run.workflow_id, run.result) == ("digests-2030-01-01", "2 sent, 1 failed")
    digests = [mail.to for mail in mailoutbox if mail.subject == "Your daily digest"]
    assert (digests, mailoutbox[-1].body) == ([["a@example.com"], ["c@example.com"]], run.result)


@pytest.fixture
def serve(read, settings, tmp_path):
    def serve(page):
        settings.MEDIA_ROOT, settings.ROOT_URLCONF = tmp_path, read(page).__name__

    return serve


def test_the_invoice_is_rendered_once_and_downloaded(serve, agents, admin_client):
    serve("recipes/pdf.md")
    order = Order.objects.create(amount=64)
    (url,) = {admin_client.post(f"/orders/{order.pk}/invoice/").url for _ in range(2)}
    assert admin_client.get(url)["Refresh"] == "2"
    agents.drain()
    response = admin_client.get(url)
    stream = re.search(rb"(?s)\nstream\n(.*?)~>", response.getvalue())[1]
    assert response["Content-Type"] == "application/pdf"
    assert b"(Total: 64.00)" in zlib.decompress(base64.a85decode(stream))


def test_the_status_endpoint_shows_steps_children_and_waits(serve, workflow, agents, admin_client):
    serve("recipes/status.md")

    @workflow(retry=Retry(2, delays=["1 hour"]))
    def Packing(self, event, step):
        step.do("pack", fail)

    @workflow
    def Sale(self, event, step):
        step.map("price", str, [1, 2])
        step.start_workflow("packing", Packing)
        step.wait_for_approval("review", title="Ship it?", timeout="1 day")

    run = Sale.start(workflow_id="sale/7")
    agents.drain()
    sale = admin_client.get("/runs/sale/7/").json()
    assert {(step["name"], step["kind"], step["status"]) for step in sale["steps"]} == {
        *((name, "map", "complete") for name in ("price", "price [0]", "price [1]")),
        ("packing", "start_workflow", "complete"),
        ("review", "wait_for_approval", "waiting"),
    }
    assert sale["approvals"] == [{"id": run.pending_approval.id, "title": "Ship it?"}]
    assert (sale["status"], "Ship it?" in sale["waiting_for"]) == ("waiting", True)
    (child,) = sale["children"]
    (step,) = admin_client.get(f"/runs/{child['workflow_id']}/").json()["steps"]
    assert (step["status"], step["attempts"], step["error"]) == ("retrying", 1, "out of stock")
    admin_client.logout()
    assert admin_client.get("/runs/sale/7/").status_code == 403


@pytest.fixture
def sign_off(read, agents):
    author, lawyer, clerk = (User.objects.create(username=name) for name in ("a", "l", "c"))
    for team, member in (("Legal", lawyer), ("Finance", clerk)):
        Group.objects.create(name=team).user_set.add(member)
    run = read("recipes/sign-off.md").submit(7, author, "First draft")
    agents.drain()
    return run, author, lawyer, clerk


def test_the_sign_off_goes_through_a_round_of_changes(sign_off, agents):
    run, author, lawyer, clerk = sign_off
    legal, finance = (run.pending_approvals.for_user(user).get() for user in (lawyer, clerk))
    legal.decide("changes", by=lawyer, reason="Clause 4")
    agents.drain()
    assert (reloaded(finance).status, run.pending_approval.details) == (
        "cancelled",
        "Legal: Clause 4",
    )
    run.pending_approval.approve(by=author, metadata={"draft": "Second draft"})
    agents.drain()
    for user in (lawyer, clerk):
        run.pending_approvals.for_user(user).get(title__contains="sign").approve(by=user)
    assert run.wait() == "Second draft"


def test_a_rejection_ends_the_sign_off(sign_off, agents):
    run, _, lawyer, _ = sign_off
    run.pending_approvals.for_user(lawyer).get().reject(by=lawyer)
    with pytest.raises(WorkflowRejectedError):
        agents.drain()


@pytest.fixture
def subscribe(read, agents):
    def subscribe(*statuses):
        agents.travel_to(datetime(2030, 1, 17, 12, tzinfo=UTC))
        shop, server = read("recipes/subscription.md"), Server(*statuses)
        shop.payments = server.client
        customer = shop.Customer(User.objects.create(username="a", email="a@example.com").pk)
        customer.subscribe()
        customer.subscribe()
        return customer, server

    return subscribe


def test_the_subscription_bills_by_the_calendar_until_it_is_cancelled(subscribe, agents):
    customer, server = subscribe(200, 503)
    agents.advance("80 days")
    assert customer.state == {"active": True}
    customer.tell("cancel")
    agents.advance("80 days")
    assert [f"{time:%b %d}" for time in server.times] == ["Jan 31", "Feb 28", "Feb 28", "Mar 31"]
    assert (len(set(server.keys)), customer.state) == (3, {"active": False})


@pytest.mark.parametrize(("days", "charges", "active"), [(6, 2, True), (8, 1, False)])
def test_a_declined_card_can_be_replaced_for_a_week(
    subscribe, agents, mailoutbox, days, charges, active
):
    customer, server = subscribe(402)
    agents.advance(f"{14 + days} days")
    customer.tell("new card")
    agents.drain()
    assert (len(set(server.keys)), customer.state["active"]) == (charges, active)
    assert [mail.subject for mail in mailoutbox] == ["Your card was declined"]
