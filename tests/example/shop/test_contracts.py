from uuid import uuid4

import pytest
from contracts.models import Contract
from django.contrib.auth.models import Group, User
from django.test import Client

from django_agents.models import Approval


@pytest.fixture
def people(db, agents):
    agents.declared_schedules = False
    people = {name: User.objects.create(username=name) for name in ("buyer", "Legal", "Finance")}
    for name, user in people.items():
        user.groups.add(Group.objects.create(name=name))
        user.client = Client()
        user.client.force_login(user)
    draft = {"id": uuid4(), "supplier": "Clay Ltd", "terms": "90 days"}
    for _ in range(2):
        people["buyer"].client.post("/contracts/", draft)
    agents.drain()
    return people


def press(user, **button):
    approval = Approval.objects.for_user(user).pending().get()
    assert user.client.post(f"/approvals/{approval.pk}/", button).status_code == 302


def test_both_teams_sign_off_the_revision_that_one_asked_for(people, agents):
    buyer, legal, finance = people.values()
    assert "Approvals (1)" in legal.client.get("/approvals/").text
    press(finance, _approve="")
    press(legal, _outcome="changes", **{"decision-reason": "30 days at most"})
    agents.drain()
    assert "Legal: 30 days at most" in buyer.client.get("/contracts/").text

    revise = f"/contracts/{Contract.objects.get().pk}/revise/"
    assert legal.client.post(revise, {"revision": 1, "terms": "Mine"}).status_code == 404
    for _ in range(2):
        buyer.client.post(revise, {"revision": 1, "terms": "30 days"})
    agents.drain()
    assert [one.details for one in Approval.objects.pending()] == [{"terms": "30 days"}] * 2
    for user in (legal, finance):
        press(user, _approve="")
    agents.drain()
    assert Contract.objects.values_list("status", "revision").get() == ("signed", 2)


def test_one_rejection_ends_it_for_both(people, agents):
    press(people["Finance"], _reject="")
    agents.drain()
    assert (Contract.objects.get().status, Approval.objects.pending().count()) == ("rejected", 0)
