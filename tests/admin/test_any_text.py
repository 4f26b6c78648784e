"""Users' text stays text, and no stored value takes a page down."""

from decimal import Decimal

import pytest
from django.apps import apps

from django_agents.admin.links import token_of
from django_agents.models import AgentInstance, Approval, WorkflowRun
from tests.admin.pages import FRAGMENT, ask, confirm, listed, select, settled, url, words
from tests.admin.scenery import pages_of, populate
from tests.admin.work import AdminChat, AdminEcho, AdminParrot, AdminRefund, AdminShop, AdminWide

HOSTILE = "\"'><script>alert(1)</script>\0\ud800\u202e %s {0} {{ x }}"


def assert_inert(response):
    assert response.status_code == 200
    for raw in ("<script>alert", "\0", "\u202e"):
        assert raw not in response.text


def test_hostile_text_stays_text_on_every_page(agents, operator):
    shop = AdminShop(HOSTILE)
    shop.set_state({HOSTILE: HOSTILE})
    waiting, errored = (
        shop.run_workflow(AdminParrot, HOSTILE, workflow_id=HOSTILE + end, metadata={"a": HOSTILE})
        for end in "12"
    )
    errored.deliver_event(HOSTILE, HOSTILE)
    waiting.deliver_event(HOSTILE + "unread")
    shop.run_workflow(AdminRefund, {"title": HOSTILE, "details": {HOSTILE: [{HOSTILE: HOSTILE}]}})
    rows = [
        waiting,
        errored,
        shop.queue(shop.send_report, HOSTILE),
        shop.schedule("1 day", shop.tidy, key=HOSTILE),
        shop.spawn_fiber(shop.crawl, HOSTILE, key=HOSTILE),
        AgentInstance.objects.get(),
    ]
    agents.drain(raise_errors=False)
    shop.spawn_fiber(shop.crawl, queue_name=HOSTILE)
    approval = Approval.objects.get()
    for page in [*pages_of(*rows, approval), url(errored, "restart"), url(waiting, "send_event")]:
        response = operator.get(page)
        assert_inert(response)
        assert "&lt;script&gt;" in response.text, page

    approval.reject(reason=HOSTILE)
    for response in [
        operator.get(url(approval)),
        operator.post(url(errored, "restart"), {"step": 0}, follow=True),
        operator.post(url(waiting, "resume"), follow=True),
        operator.get(url(errored, "history")),
        asking := select(operator, "retry", [waiting]),
        operator.get(confirm(operator, asking).url),
        operator.get("/admin/"),
    ]:
        assert_inert(response)
    own = operator.get(url(WorkflowRun), {"instance": token_of(waiting.address)})
    assert_inert(own)
    assert len(listed(own)) == 3


def test_the_name_of_a_branch_or_a_fork_stays_text(agents, operator):
    run = settled(agents, AdminWide.start(([HOSTILE], 1), workflow_id=HOSTILE))
    chat = AdminChat.start(workflow_id=HOSTILE + "chat")
    chat.deliver_event("said")
    earlier = settled(agents, chat).earlier_rounds.get()
    for page in (url(run), url(run, "fork"), url(run.fork()), url(chat), url(earlier)):
        response = operator.get(page)
        assert_inert(response)
        assert "&lt;script&gt;" in response.text, page


def test_a_forms_initial_text_may_be_anything(agents, operator):
    approval = ask(agents, initial={"reason": "<script>alert\ud800"})
    assert_inert(operator.get(url(approval)))


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["{broken", '{"$": "nonsense"}', "[" * 3000, "7"], ids=len)
def test_damaged_values_take_no_page_down(agents, operator, manager, damage):
    scene = populate(agents, manager)
    for model in apps.get_app_config("django_agents").get_models():
        columns = [field.name for field in model._meta.fields if field.name.startswith("encoded_")]
        if columns:
            model._base_manager.update(**dict.fromkeys(columns, damage))
    others = [
        url(scene.cron, "retime"),
        url(scene.errored, "restart"),
        f"{url(WorkflowRun)}failures/",
    ]
    for page in [*pages_of(*vars(scene).values()), *others]:
        assert operator.get(page).status_code == 200, page


def test_a_damaged_value_is_said_to_be_so(agents, operator):
    run = AdminEcho.start()
    WorkflowRun.objects.update(encoded_payload="{broken")
    assert "cannot be read, so it is shown as stored. {broken" in words(operator.get(url(run)))


def test_a_value_keeps_its_types(agents, operator):
    run = AdminEcho.start({1: (Decimal("1.10"),)})
    assert "{1: (Decimal('1.10'),)}" in words(operator.get(url(run)))


@pytest.mark.slow
def test_a_huge_value_is_cut_and_says_so(agents, operator):
    run = settled(agents, AdminEcho.start("x" * 4_000_000))
    fragment = operator.get(url(run), headers=FRAGMENT)
    assert len(fragment.content) < 60_000
    assert words(fragment).count("This is cut") == 3


@pytest.mark.parametrize("details", ["x" * 1_000_000, [{"a": 1}] * 20_000], ids=len)
def test_an_approver_is_warned_of_details_that_are_cut(agents, operator, details):
    response = operator.get(url(ask(agents, details=details)))
    assert len(response.content) < 150_000
    assert "too large to show in full" in words(response)
