"""Every view and action, for no permission, view only, a named approver and a superuser."""

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.test import Client
from django.utils import timezone

from django_agents.models import Approval, WorkflowRun
from tests.admin.pages import FRAGMENT, OVERVIEW, ask, buttons, fresh, select, told, url, words
from tests.admin.scenery import populate
from tests.admin.work import AdminEcho

MODELS = ["workflowrun", "schedule", "fiber", "agentinstance", "worker", "approval"]
VIEW_ALL = [f"view_{name}" for name in MODELS]
CHANGE_ALL = [f"change_{name}" for name in MODELS[:4]]
DELETE_ALL = [f"delete_{name}" for name in MODELS[:4]]
CLEANUP = {"statuses": "errored", "older_than": "0", "previewed_at": "2999-01-01"}
# What each control's form needs, were the request allowed.
FILLED = {"type": "paid", "timing": "0 4 * * *", "workflow_id": "copy"}


@pytest.fixture
def scene(agents, manager):
    return populate(agents, manager)


def rows_of(scene):
    return list(vars(scene).values())


def controls_of(scene):
    return [
        (row, control)
        for row in rows_of(scene)
        for control in admin.site.get_model_admin(type(row)).controls
    ]


def everything_stored():
    models = [*apps.get_app_config("django_agents").get_models(), LogEntry]
    return [list(model._base_manager.order_by("pk").values()) for model in models]


def statuses_of_viewing(client, row):
    pages = [url(type(row)), url(row), url(row, "history")]
    # The list of approvals explains itself to anyone, and leads an auditor on.
    responses = [client.get(page) for page in pages[isinstance(row, Approval) :]]
    lists = [pages[0] + "?status=all" * isinstance(row, Approval)]
    responses += [client.get(page, headers=FRAGMENT) for page in [*lists, pages[1]]]
    return {response.status_code for response in responses}


def statuses_of_using(client, row, control):
    page = url(row, control.name)
    responses = [client.get(page), client.post(page, FILLED)]
    if control.for_selection:
        responses.append(client.post(url(type(row), f"{control.name}_selection"), {"ids": row.pk}))
    return {response.status_code for response in responses}


def test_a_visitor_who_is_not_staff_is_sent_to_log_in(staff, scene):
    outsider = staff("outsider", *VIEW_ALL, *CHANGE_ALL, *DELETE_ALL, is_staff=False).client
    before = everything_stored()
    for row in rows_of(scene):
        assert statuses_of_viewing(outsider, row) == {302}
    for row, control in controls_of(scene):
        assert statuses_of_using(outsider, row, control) == {302}
    for view in ("cleanup", "overview", "failures", "operations/1"):
        assert "/login/" in outsider.post(f"{url(WorkflowRun)}{view}/", CLEANUP).url
    assert everything_stored() == before


def test_staff_with_no_permission_see_nothing(staff, scene):
    clerk = staff("clerk").client
    for row in rows_of(scene):
        assert statuses_of_viewing(clerk, row) == {403}
    assert clerk.get(OVERVIEW).status_code == 404
    assert clerk.get(url(WorkflowRun, "overview")).status_code == 403
    assert "django_agents" not in clerk.get("/admin/").text


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_view_permission_opens_that_model_alone(staff, scene, model):
    viewer = staff("viewer", f"view_{model}").client
    for row in rows_of(scene):
        is_theirs = row._meta.model_name == model
        assert statuses_of_viewing(viewer, row) == {200 if is_theirs else 403}


def test_a_named_approver_sees_their_approval_and_nothing_else(agents, manager, scene):
    for row in rows_of(scene):
        assert statuses_of_viewing(manager.client, row) == {200 if row is scene.approval else 403}
    others = ask(agents, "Secret")
    for view in ("change", "history", "approve", "reject"):
        assert manager.client.get(url(others, view)).status_code == 403
        assert manager.client.post(url(others, view), {"_approve": ""}).status_code == 403
    overview = words(manager.client.get(OVERVIEW))
    assert "Waiting for your decision Show all Pending Refund" in overview
    assert not any(word in overview for word in ("Secret", "worker", "Errored", "queue"))
    assert url(Approval) in manager.client.get("/admin/").text


def test_pages_leave_out_rows_of_models_that_the_viewer_may_not_see(staff, scene):
    viewer = staff("viewer", "view_agentinstance").client
    for page in (OVERVIEW, url(scene.instance)):
        shown = words(viewer.get(page))
        assert not any(word in shown for word in ("AdminLabel", "send_report", "crawl", "Refund"))


@pytest.mark.slow
@pytest.mark.parametrize("who", ["nobody", "viewer", "approver"])
def test_without_the_permission_nothing_can_be_changed(staff, manager, scene, who):
    user = manager if who == "approver" else staff(who, *VIEW_ALL * (who == "viewer"))
    before = everything_stored()
    for row, control in controls_of(scene):
        if user is not manager or row is not scene.approval:
            assert statuses_of_using(user.client, row, control) == {403}, control.name
            assert "control" not in (select(user.client, control.name, [row]).context or {})
    if user is not manager:
        assert user.client.post(url(scene.approval), {"_approve": ""}).status_code == 403
    assert user.client.get(url(WorkflowRun, "cleanup")).status_code == 403
    assert user.client.post(url(WorkflowRun, "cleanup"), CLEANUP).status_code == 403
    assert everything_stored() == before


def test_buttons_follow_the_permissions(staff, scene):
    viewer, changer = staff("viewer", *VIEW_ALL), staff("changer", *CHANGE_ALL)
    deleter = staff("deleter", *VIEW_ALL, *DELETE_ALL)
    shown = [buttons(user.client.get(url(scene.errored))) for user in (viewer, changer, deleter)]
    assert shown == [[], ["retry", "restart", "fork"], ["delete"]]
    assert "not one of this request's approvers" in words(viewer.client.get(url(scene.approval)))


def test_each_control_takes_exactly_its_own_permission(staff, scene):
    changer, deleter = staff("changer", *CHANGE_ALL), staff("deleter", *DELETE_ALL)
    for row, control in controls_of(scene):
        if row is not scene.approval:
            statuses = [
                u.client.get(url(row, control.name)).status_code for u in (changer, deleter)
            ]
            assert statuses == ([403, 200] if control.name in ("delete", "destroy") else [200, 403])


def test_a_permission_for_single_rows_holds_in_a_selection(agents, operator, monkeypatch):
    allowed, barred = AdminEcho.start(), AdminEcho.start()
    pages = admin.site.get_model_admin(WorkflowRun)
    monkeypatch.setattr(pages, "has_change_permission", lambda request, obj=None: obj != barred)
    done = operator.post(url(WorkflowRun, "pause_selection"), {"ids": f"{barred.pk} {allowed.pk}"})
    assert told(done) == [f"Paused: 1 of 2. {barred}: You may not do that."]
    assert (fresh(allowed).status, fresh(barred).status) == ("paused", "queued")


def test_an_approver_who_sees_all_approvals_decides_only_their_own(agents, staff):
    auditor = staff("auditor", "view_approval")
    own, others = ask(agents, users=[auditor.pk]), ask(agents)
    auditor.client.post(url(Approval, "approve_selection"), {"ids": f"{own.pk} {others.pk}"})
    assert auditor.client.post(url(others), {"_approve": ""}).status_code == 403
    assert (fresh(own).status, fresh(others).status) == ("approved", "pending")


def test_deleting_several_kinds_takes_the_permission_for_each(staff, scene):
    partial = staff("partial", "delete_workflowrun", "delete_agentinstance").client
    assert partial.post(url(WorkflowRun, "cleanup"), CLEANUP).status_code == 403
    assert partial.post(url(scene.instance, "destroy")).status_code == 403


def test_a_superuser_opens_everything_and_a_get_changes_nothing(operator, scene):
    before = everything_stored()
    for row in rows_of(scene):
        assert statuses_of_viewing(operator, row) == {200}
    for row, control in controls_of(scene):
        assert operator.get(url(row, control.name), FILLED).status_code == 200
        if control.for_selection:
            page = url(type(row), f"{control.name}_selection")
            assert operator.get(page, {"ids": row.pk}).status_code == 302
    assert operator.get(url(scene.approval), {"_approve": ""}).status_code == 200
    assert operator.get(url(WorkflowRun, "cleanup"), CLEANUP).status_code == 200
    assert everything_stored() == before


def test_a_post_without_the_csrf_token_changes_nothing(operator, scene, settings):
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if "Csrf" not in name]
    client = Client(enforce_csrf_checks=True)
    client.cookies = operator.cookies
    for row, control in controls_of(scene):
        assert client.post(url(row, control.name), FILLED).status_code == 403
    assert client.post(url(scene.approval), {"_approve": ""}).status_code == 403
    assert client.post(url(WorkflowRun, "cleanup"), CLEANUP).status_code == 403


def test_not_even_a_superuser_adds_edits_or_deletes_raw_rows(operator, scene):
    before = everything_stored()
    edit = {"status": "complete", "finished_at": timezone.now(), "_save": ""}
    for row in rows_of(scene):
        assert operator.post(url(type(row), "add"), edit).status_code == 403
        assert "delete_selected" not in operator.get(url(type(row))).text
        select(operator, "delete_selected", [row], post="yes")
        operator.post(url(row), edit)
        if row not in (scene.errored, scene.fiber):
            operator.post(url(row, "delete"), {"post": "yes"})
    assert everything_stored() == before
