import pytest

from django_agents.models import Approval
from tests.admin.pages import ask, words
from tests.admin.urls import office
from tests.testapp.models import Order

pytestmark = pytest.mark.urls("tests.admin.urls")


@pytest.fixture
def order(db):
    return Order.objects.create(reference="A-7")


def page_of(order):
    return f"/office/testapp/order/{order.pk}/change/"


def test_it_passes_the_system_checks():
    assert office.check(None) == []


def test_it_lists_the_approvals_of_its_object_alone(agents, operator, manager, order):
    ask(agents, "First refund", order=order.pk, users=[manager.pk]).reject(by=manager, reason="No")
    second = ask(agents, "Second refund", order=order.pk, timeout="3 days")
    ask(agents, "Unrelated", order=Order.objects.create().pk)
    response = operator.get(page_of(order))
    assert "Second refund 3 days left Rejected First refund manager · just now No" in words(
        response
    )
    assert "Unrelated" not in words(response)
    assert f"/office/django_agents/approval/{second.pk}/change/" in response.text


def test_it_shows_a_user_only_what_the_inbox_would(agents, staff, order):
    clerk, approver = staff("clerk", "view_order"), staff("approver", "view_order")
    ask(agents, "Theirs", order=order.pk, users=[approver.pk])
    ask(agents, "Not theirs", order=order.pk)
    assert "Theirs" not in words(clerk.client.get(page_of(order)))
    assert "Theirs" in words(approver.client.get(page_of(order)))
    assert "Not theirs" not in words(approver.client.get(page_of(order)))


def test_the_object_can_still_be_added_saved_and_deleted(agents, operator, order):
    approval = ask(agents, order=order.pk)
    forged = {"approvals-TOTAL_FORMS": 1, "approvals-0-id": approval.pk, "approvals-0-DELETE": 1}
    assert operator.post("/office/testapp/order/add/", {"amount": 1}).status_code == 302
    assert operator.post(page_of(order), {"amount": "x"}).status_code == 200
    assert operator.post(page_of(order), {"amount": 5, **forged}).status_code == 302
    assert Order.objects.get(pk=order.pk).amount == 5
    operator.post(f"/office/testapp/order/{order.pk}/delete/", {"post": "yes"})
    assert Approval.objects.get().status == "pending"
    decision = operator.get(f"/office/django_agents/approval/{approval.pk}/change/")
    assert "has since been deleted" in words(decision)


def test_the_decision_page_links_to_the_subject_for_those_who_may_open_it(agents, staff, order):
    clerk, approver = staff("clerk", "view_order"), staff("approver")
    approval = ask(agents, order=order.pk, users=[clerk.pk, approver.pk])
    decision = f"/office/django_agents/approval/{approval.pk}/change/"
    assert page_of(order) in clerk.client.get(decision).text
    assert page_of(order) not in approver.client.get(decision).text
    assert "About: Order A-7" in words(approver.client.get(decision))
