from enum import StrEnum

import pytest
from django.contrib.auth.models import AnonymousUser, Group, Permission
from django.core.exceptions import PermissionDenied
from django.db.models import TextChoices
from django.utils.functional import SimpleLazyObject, lazystr

from django_agents import Approvers
from django_agents.models import Approval
from django_agents.workflows.approvals import eligibility
from tests.testapp.models import Order


class Team(TextChoices):
    MONEY = "Finance"


@pytest.fixture
def staff(hire):
    people = [
        hire("clerk"),
        hire("accountant", group="Finance"),
        hire("leaver", group="Finance", is_active=False, is_superuser=True),
        hire("buyer", may="change_order"),
        hire("auditor", group="Audit"),
        hire("manager", may="decide_approval"),
        hire("root", is_superuser=True),
    ]
    Group.objects.get(name="Audit").permissions.add(Permission.objects.get(codename="change_order"))
    return {user.username: user for user in people}


@pytest.mark.parametrize(
    ("approvers", "allowed"),
    [
        (lambda s: None, "manager root"),
        (lambda s: Approvers(users=[s["clerk"], s["leaver"]]), "clerk root"),
        (lambda s: Approvers(groups=[" finance "]), "accountant root"),
        (lambda s: Approvers(groups=Group.objects.all()), "accountant auditor root"),
        (lambda s: Approvers(permission="testapp.change_order"), "buyer auditor root"),
        (lambda s: Approvers(s["clerk"], "Finance", exclude=[s["clerk"], s["root"]]), "accountant"),
        (lambda s: Approvers(exclude=[s["manager"].pk, None]), "root"),
    ],
    ids=["default", "users", "group", "groups", "permission", "exclude", "only exclude"],
)
def test_the_inbox_the_mail_and_the_decision_agree_on_who_may(ask, staff, approvers, allowed):
    approval = ask(approvers=approvers(staff), quorum=10)
    in_inbox = [name for name, user in staff.items() if Approval.objects.for_user(user).exists()]
    voted = []
    for name, user in {**staff, "nobody": AnonymousUser()}.items():
        try:
            approval.approve(by=SimpleLazyObject(lambda user=user: user))  # As `request.user` is.
            voted.append(name)
        except PermissionDenied:
            with pytest.raises(PermissionDenied):
                approval.reject(by=user)
    assert voted == in_inbox == allowed.split()
    assert {user.username for user in eligibility.named_users(approval)} == set(voted) - {"root"}


@pytest.mark.parametrize(
    "name",
    [Team.MONEY, StrEnum("Unit", {"MONEY": "Finance"}).MONEY, lazystr("Finance")],
    ids=["choice", "enum", "lazy"],
)
def test_a_group_is_named_by_the_text_that_its_stand_in_has(name):
    assert Approvers(groups=name).groups == Approvers(groups=[name]).groups == ("Finance",)


def test_a_lazy_user_is_one_user(hire):
    user = hire("clerk")
    lazy = SimpleLazyObject(lambda: user)
    assert Approvers(users=lazy, exclude=lazy) == Approvers(users=[user], exclude=[user])


def test_membership_counts_at_the_decision_and_not_at_the_request(ask, hire, caplog):
    approval = ask(approvers=Approvers(groups=["Finance"]))
    assert '"Finance", which does not exist yet' in caplog.text
    leaver, joiner = hire("leaver", group="Finance"), hire("joiner", group="Finance")
    leaver.groups.clear()
    with pytest.raises(PermissionDenied):
        approval.approve(by=leaver)
    approval.approve(by=joiner)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"users": ["manager"]}, "neither a saved user nor a user's primary key"),
        ({"users": [Order(pk=1)]}, "not Order"),
        ({"groups": [3]}, "a group or a group's name"),
        ({"permission": "change_order"}, "must be like"),
    ],
)
def test_approvers_that_name_nobody_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Approvers(**options)
