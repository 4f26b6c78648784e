"""The inbox, the admin's selections, and the export."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.template import Context, Template

from django_agents.models import Approval, WorkflowRun
from django_agents.pages.approvals import views
from django_agents.templatetags import agents as tags
from tests.admin.pages import fresh, listed, select, words
from tests.pages.forms import Form, sign_in
from tests.pages.work import PagePayout

on_the_site = pytest.mark.parametrize("place", ["site"], indirect=True)
in_the_admin = pytest.mark.parametrize("place", ["admin"], indirect=True)


def test_a_search_finds_words_in_any_order_and_no_hidden_id(place, ask, clerk):
    bolt, other = ask(title="Bolt: payout"), ask(title="Nut")
    Approval.objects.filter(pk=other.pk).update(workflow_id="hidden-987654")

    def found(term):
        page = words(clerk.client.get(place.inbox, {"q": term}))
        return [one.title for one in (bolt, other) if one.title in page]

    assert found(" PAYOUT  bolt") == [bolt.title]
    assert (found("987654"), found("hidden-987654")) == ([], ["Nut"])
    assert found(f"#{bolt.pk}") == [bolt.title]


@on_the_site
@pytest.mark.parametrize("query", ["", "?show=all", "?show=mine", "?q=pay"])
def test_pages_lead_through_a_whole_list(place, ask, clerk, manager, monkeypatch, query):
    monkeypatch.setattr(views, "PER_PAGE", 2)
    asked = [ask(requested_by=manager.pk).pk for _ in range(5)]
    client, seen, links = (manager if "mine" in query else clerk).client, [], [query]
    while links:
        page = client.get(place.inbox + links[0].replace("&amp;", "&")).text
        seen += map(int, re.findall(r'href="/approvals/(\d+)/"', page))
        links = re.findall(r'href="(\S+)" rel="next"', page)
    assert seen == (asked[::-1] if query else asked)


@on_the_site
def test_the_tag_counts_what_waits(place, ask, clerk, manager, monkeypatch):
    def count(**context):
        return Template("{% load agents %}{% approval_count %}").render(Context(context))

    ask(), ask(quorum=2).approve(by=clerk)
    assert [count(user=clerk), count(user=manager), count()] == ["1", "2", "0"]
    monkeypatch.setattr(tags, "MOST_COUNTED", 1)
    assert count(user=manager) == "1+"


@in_the_admin
def test_every_pending_request_is_under_some_status(place, ask, agents, hire):
    overdue, held = ask(timeout="1 hour"), ask()
    overdue.run.pause()
    WorkflowRun.objects.filter(pk=held.run_id).update(status="errored")
    agents.advance("2 hours")
    client = hire("owner", is_superuser=True).client
    statuses = ("", "pending", "expired", "held")
    found = [listed(client.get(place.inbox, {"status": status})) for status in statuses]
    assert found == [[], [], [overdue.pk], [held.pk]]
    assert "on hold" in words(client.get(place.page(held)))


@in_the_admin
def test_a_selection_shows_values_and_leaves_out_what_has_changed(place, ask, clerk, manager):
    same, changing = ask(details={"supplier": "Clay"}), ask(quorum=2)
    asking = select(clerk.client, "approve", [same, changing])
    assert words(asking).count("Amount 100.00 Cost centre Sales") == 2
    assert "Supplier Clay" in words(asking)
    changing.approve(by=manager, metadata={"amount": 5000, "centre": "c1"})

    again = Form(clerk.client, asking).send()

    assert "Approved: 1 of 2." in words(again)
    assert "their values have changed since you saw them" in words(again)
    assert "Amount 5000" in words(again)
    assert (fresh(same).status, fresh(changing).status) == ("approved", "pending")
    form = Form(clerk.client, again)
    for _ in range(2):
        assert "Approved: 1 of 1." in words(form.send())
    assert fresh(changing).metadata["amount"] == 5000


@in_the_admin
def test_a_selection_tries_every_row_and_names_what_is_missing(place, ask, clerk):
    rows = [ask(form="BrokenForm"), ask(initial={}), ask(form="CheckedForm"), ask()]
    page = words(Form(clerk.client, select(clerk.client, "approve", rows)).send())
    assert "Its form raised KeyError" in page
    assert "Amount: This field is required. Cost centre: This field is required." in page
    assert "your own answer to “I have checked this myself”" in page
    assert [fresh(row).status for row in rows] == ["pending"] * 3 + ["approved"]


@in_the_admin
def test_a_selection_outlasts_its_login(place, ask, clerk):
    approval = ask()
    form = Form(clerk.client, select(clerk.client, "reject", [approval]))
    clerk.client.logout()
    back = sign_in(clerk, form.send(decision__reason="Fraud"))
    assert fresh(approval).status == "pending"
    Form(clerk.client, back).send()
    assert fresh(approval).reason == "Fraud"


def export(user, place, **query):
    response = user.client.get(place.export, {"since": "", **query})
    return list(csv.DictReader(io.StringIO(b"".join(response).decode("utf-8-sig"), newline="")))


def test_the_export_is_filtered_by_day_decider_and_right(place, ask, clerk, manager, agents):
    agents.travel_to(datetime(2031, 3, 1, 22, 30, tzinfo=UTC))  # Half an hour to midnight.
    first, second = ask(), ask(outcomes={"redo": "Redo"})
    ask(title="Not for the clerk", exclude=[clerk.pk])
    first.approve(by=clerk, metadata={"amount": "40.50", "centre": "c2"})
    agents.advance(timedelta(hours=1))
    second.decide("redo", by=manager)
    clerk.client.force_login(clerk)

    def actions(**query):
        return [row["action"] for row in export(clerk, place, **query)]

    assert actions() == ["requested", "requested", "approved", "redo"]
    assert actions(until="2031-03-01") == ["requested", "requested", "approved"]
    assert actions(since="3/2/2031") == actions(decider=" Manager ") == ["redo"]
    (row,) = export(clerk, place, decider="clerk")
    assert row["values"] == "Amount: 100.00 → 40.50; Cost centre: Sales → Marketing; Receipt: —"
    assert row["time"] == "2031-03-01T23:30:00+01:00"
    for query, complaint in (
        ({"decider": "clerc"}, "Nobody named “clerc”"),
        ({"until": "9999-12-31"}, "Enter a valid date."),
        ({"since": "2031-03-02", "until": "2031-03-01"}, "before the first"),
    ):
        assert complaint in words(clerk.client.get(place.export, query))


@on_the_site
@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@x", " =1", "\n=1", "\uff1d1"])
def test_the_export_keeps_formulas_as_text(place, ask, clerk, text):
    ask(title="=HYPERLINK()", form=None, details="@me").reject(by=clerk, reason=f'{text},"\né')
    request, row = export(clerk, place)
    assert request["details"] == "'@me"
    assert (row["title"], row["reason"]) == ("'=HYPERLINK()", f"'{text},\"\né")


@in_the_admin
@pytest.mark.parametrize("why", ["broken", "on hold"])
def test_a_selection_never_approves_values_that_it_did_not_show(
    place, ask, clerk, monkeypatch, why
):
    approval = ask()
    with monkeypatch.context() as passing:
        if why == "broken":
            passing.setattr(PagePayout, "forms", [])
        else:
            WorkflowRun.objects.update(status="errored")
        asking = select(clerk.client, "approve", [approval])
    WorkflowRun.objects.update(status="waiting")
    assert "Amount" not in words(asking)
    assert "Amount 100.00" in words(Form(clerk.client, asking).send())
    assert fresh(approval).status == "pending"


@on_the_site
def test_the_export_finds_a_decider_under_a_new_name(place, ask, clerk):
    ask().approve(by=clerk)
    clerk.username = "senior clerk"
    clerk.save()
    assert [row["user"] for row in export(clerk, place, decider="senior clerk")] == ["clerk"]
