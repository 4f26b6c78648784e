"""The inbox's walk along the indexes finds what the plain queries do."""

import random
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.db.models import F

from django_agents import SYSTEM, Approvers
from django_agents.models import Approval, Approver
from django_agents.workflows.approvals import eligibility, inbox
from django_agents.workflows.approvals.models import NO_DEADLINE
from django_agents.workflows.handler import RunHandler

pytestmark = pytest.mark.sql


@pytest.fixture
def people(hire, ask, agents, monkeypatch):
    monkeypatch.setattr(inbox, "BATCH", 3)
    people = [
        hire("clerk", group="Finance"),
        hire("lawyer", group="Legal", may="decide_approval"),
        hire("owner", is_superuser=True),
        hire("auditor", may="view_approval"),
    ]
    dice = random.Random(5)
    for _ in range(24):
        approval = ask(
            approvers=Approvers(
                users=dice.sample(people, dice.randrange(2)),
                groups=dice.sample(["Finance", "Legal"], dice.randrange(3)),
                exclude=dice.sample(people, dice.randrange(2)),
            ),
            requested_by=dice.choice([None, None, *people]),
            timeout=dice.choice([None, None, "1 hour", "1 day", "2 days"]),
            quorum=2,
        )
        actor, act = dice.choice(people), dice.randrange(4)
        if act == 0:
            approval.approve(by=SYSTEM)
        elif act == 1 and eligibility.may_decide(approval, actor):
            approval.approve(by=actor)
    agents.drain()
    agents.travel_to(approval.created_at + timedelta(hours=2))
    return people


def in_pages(find):
    found = []
    while page := find(4, Approval.objects.get(pk=found[-1]) if found else None):
        found += page
    return found


def most_urgent(rows):
    ordered = rows.order_by(F("expires_at").asc(nulls_last=True), "pk")
    return list(ordered.values_list("pk", flat=True))


def test_each_list_agrees_with_the_rules(people):
    everything = list(Approval.objects.order_by("-pk"))
    assert in_pages(inbox.pending) == most_urgent(Approval.objects.pending())
    for user in people:
        waiting = most_urgent(Approval.objects.for_user(user).pending())
        visible = [one.pk for one in everything if eligibility.may_see(one, user)]
        own = [one.pk for one in everything if one.requester_pk == str(user.pk)]
        assert waiting
        assert in_pages(lambda *page, user=user: inbox.waiting_for(user, *page)) == waiting
        assert in_pages(lambda *page, user=user: inbox.visible_to(user, *page)) == visible
        assert in_pages(lambda *page, user=user: inbox.requested_by(user, *page)) == own
        filtered = Approval.objects.filter(eligibility.is_visible_to(user)).order_by("-pk")
        assert [one.pk for one in filtered] == visible


def test_the_migration_puts_what_is_pending_in_the_inboxes(people):
    rules = Approver.objects.order_by("pk").values_list("inbox_order", flat=True)
    before = list(rules.all())
    Approver.objects.update(inbox_order=None)
    fill = import_module("django_agents.migrations.0004_backfill").fill_inboxes
    fill(apps, connection.schema_editor())
    assert list(rules.all()) == before


def test_what_the_first_release_asks_and_settles_during_a_deploy_is_followed(ask, hire):
    clerk, approval = hire("clerk", group="Finance"), ask()
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {Approver._meta.db_table} (approval_id, kind, value) VALUES (%s, %s, %s)",
            [approval.pk, "group", "Finance"],
        )
    assert inbox.waiting_for(clerk, 5) == [approval.pk]
    Approval.objects.update(status="approved")
    assert inbox.waiting_for(clerk, 5) == []


def test_a_worker_files_what_the_first_release_has_asked_and_settled(people):
    rules = Approver.objects.exclude(kind="excluded").order_by("pk")
    before = list(rules.values_list("inbox_order", flat=True))
    assert len(set(before) - {NO_DEADLINE}) > 1
    Approver.objects.update(inbox_order=NO_DEADLINE)

    for heartbeat in range(len(before)):
        RunHandler.maintain(is_starting=not heartbeat)

    assert list(rules.values_list("inbox_order", flat=True)) == before
