"""The decision page, on the site and in the admin."""

import re

import pytest
from django.contrib.auth.models import Permission
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.admin.pages import fresh, words
from tests.pages.forms import Form, open_form, sign_in
from tests.pages.work import PayoutForm


def test_a_stale_page_records_nothing_and_shows_the_new_values(place, ask, clerk, manager):
    approval = ask(quorum=2)
    early, late = (open_form(user, place.page(approval)) for user in (clerk, manager))
    early.send(amount="40", centre="c2", decision__reason="Only 40 is justified")

    response = late.send(decision__reason="Fine")

    assert "was not recorded, because the values have changed" in words(response)
    assert "Amount 100.00 → 40 Cost centre Sales → Marketing" in words(response)
    assert approval.entries.count() == 2
    again = Form(manager.client, response)
    assert (again.values["amount"], again.values["decision-reason"]) == ("40", "Fine")
    assert "Your decision is recorded. Approved by clerk, manager." in words(again.send())
    assert fresh(approval).metadata["amount"] == 40


def test_an_unchanged_vote_leaves_other_pages_good(place, ask, clerk, manager):
    approval = ask(quorum=2)
    for form in [open_form(user, place.page(approval)) for user in (clerk, manager)]:
        form.send()
    assert fresh(approval).status == "approved"


def test_an_earlier_voter_is_asked_again_and_sees_the_change(place, ask, clerk, manager):
    approval = ask(quorum=2, form="CheckedForm")
    open_form(clerk, place.page(approval)).send(checked="on")
    assert "Pay out" not in words(clerk.client.get(place.inbox))
    second = open_form(manager, place.page(approval))
    assert "checked" not in second.values
    second.send(amount="9000", checked="on")

    assert "1 of 2 approvals" in words(inbox := clerk.client.get(place.inbox))
    assert "Amount: 100.00 → 9000" in words(inbox)
    page = words(clerk.client.get(place.page(approval)))
    assert "changed since you approved, so you are asked again" in page
    assert "This approval does not count" in page


@pytest.mark.parametrize(
    ("button", "outcome"), [("_approve", "Approved"), ("_reject", "Rejected"), ("_outcome", "Redo")]
)
def test_a_double_click_is_one_success_and_stays_on_its_request(place, ask, clerk, button, outcome):
    approval, following = ask(outcomes={"redo": "Redo"}), ask()
    form = open_form(clerk, place.page(approval))
    amount = "100" if button == "_outcome" else "40"
    for _ in range(2):
        response = form.send(button, "redo", decision__comment="By the way", amount=amount)
        assert response.wsgi_request.path == place.page(approval)
        assert "Your decision is recorded." in words(response)
        assert 'name="_approve"' not in response.text
    assert f"{outcome} clerk" in words(response)
    assert (outcome == "Approved") == ("Approved" in words(response))
    assert (approval.entries.count(), fresh(following).status) == (3, "pending")


def test_next_request_goes_round_them_all(place, ask, clerk):
    pages = [place.page(ask(timeout=timeout)) for timeout in ("1 day", None, None)]
    visited = pages[:1]
    for _ in range(3):
        visited += re.findall(r'href="(\S+)" rel="next"', clerk.client.get(visited[-1]).text)
    assert visited == [*pages, pages[0]]


def test_an_ended_login_loses_nothing_that_was_typed_but_a_password(place, ask, clerk):
    approval = ask(form="CheckedForm")
    form = open_form(clerk, place.page(approval))
    clerk.client.logout()
    login = form.send(amount="40", checked="on", code="hunter2", decision__reason="Too much")
    assert "hunter2" not in str(dict(clerk.client.session))

    back = sign_in(clerk, login)

    assert "Your login had ended, so nothing was done. Check this" in words(back)
    assert fresh(approval).status == "pending"
    Form(clerk.client, back).send()
    assert (fresh(approval).metadata["amount"], fresh(approval).reason) == (40, "Too much")


def test_what_one_user_typed_is_not_given_to_the_next(place, ask, clerk, manager):
    form = open_form(clerk, place.page(ask()))
    clerk.client.logout()
    manager.client = clerk.client
    back = sign_in(manager, form.send(amount="40"))
    assert Form(manager.client, back).values["amount"] == "100.00"
    assert "what you had entered is lost" in words(back)


def test_a_comment_keeps_what_is_typed_in_the_form(place, ask, clerk):
    form = open_form(clerk, place.page(ask()))
    response = form.send("_comment", amount="40", decision__comment="<b>Why</b>\r\nso much?")
    assert "&lt;b&gt;Why&lt;/b&gt;\nso much?" in response.text
    after = Form(clerk.client, response).values
    assert (after["amount"], after["decision-comment"]) == ("40", "")
    assert "Your comment is in the record." in words(response)
    assert "#" not in response.redirect_chain[0][0]  # Which would scroll past any warning.


def test_errors_are_beside_their_fields_and_a_long_reason_fits(place, ask, clerk):
    approval = ask()
    form = open_form(clerk, place.page(approval))
    assert "Amount Enter a number." in words(form.send(amount="much"))
    assert "at most 10000" in words(form.send(decision__reason="x" * 10_001))
    form.send(decision__reason="x\r\n" * 4999 + "xx")
    assert len(fresh(approval).reason) == 10_000


def test_a_broken_form_can_be_rejected_and_keeps_its_error_to_the_log(place, ask, clerk, caplog):
    approval = ask(form="BrokenForm")
    form = open_form(clerk, place.page(approval))
    page = words(form.send())
    assert "Its form raised KeyError" in page
    assert ("a secret" in page, "a secret" in caplog.text) == (False, True)
    form.send("_reject")
    assert fresh(approval).status == "rejected"


def test_a_form_whose_validation_raises_records_nothing(place, ask, clerk, monkeypatch):
    approval = ask()
    monkeypatch.setattr(PayoutForm, "clean", lambda self: 1 / 0)
    page = words(open_form(clerk, place.page(approval)).send())
    assert "Nothing was recorded. Its form raised ZeroDivisionError" in page


def test_a_file_is_served_only_to_those_who_may_see_the_request(place, ask, clerk, manager, hire):
    approval, other = ask(quorum=2), ask()
    upload = SimpleUploadedFile("bill.html", b"<script>")
    open_form(clerk, place.page(approval)).send(receipt=upload)
    page = manager.client.get(place.page(approval))
    (link,) = set(re.findall(r'href="(\S+)">bill.html', page.text))

    download = manager.client.get(link)

    assert b"".join(download) == b"<script>"
    assert download["Content-Disposition"] == 'attachment; filename="bill.html"'
    assert download["Content-Type"] == "application/octet-stream"
    assert hire("stranger", group=None).client.get(link).status_code == 403
    assert manager.client.get(link.replace(f"/{approval.pk}/", f"/{other.pk}/")).status_code == 404
    Form(manager.client, page).send()
    assert fresh(approval).metadata["receipt"].endswith("/bill.html")


def test_a_file_that_a_refusal_loses_is_asked_for_again(place, ask, clerk):
    form = open_form(clerk, place.page(ask()))
    response = form.send(amount="", receipt=SimpleUploadedFile("bill.txt", b"Taxi"))
    assert "Attach your files again" in words(response)


def test_a_vote_is_delegated_by_username_or_address(place, ask, clerk, hire):
    deputy, approval = hire("deputy", group=None), ask()
    form = open_form(clerk, place.page(approval))
    assert "No account has" in words(form.send("_delegate", delegation__to="nobody"))
    for typed in (" Deputy@Example.com ", "DEPUTY"):
        page = words(form.send("_delegate", delegation__to=typed))
        assert "You have handed your vote to deputy." in page
    assert "Delegated clerk to deputy" in page
    assert form.send().status_code == 403
    open_form(deputy, place.page(approval)).send()
    assert fresh(approval).status == "approved"


@pytest.mark.parametrize("place", ["admin"], indirect=True)
def test_a_vote_is_not_handed_to_someone_who_has_no_page(place, ask, clerk, hire, settings):
    settings.ROOT_URLCONF = "tests.urls"
    hire("deputy", group=None, is_staff=False)
    response = open_form(clerk, place.page(ask())).send("_delegate", delegation__to="deputy")
    assert "deputy cannot sign in to the admin" in words(response)


def test_a_requester_follows_and_comments_but_does_not_decide(place, ask, clerk):
    approval = ask(requested_by=clerk.pk)
    page = clerk.client.get(place.page(approval))
    assert "You asked for this, so others decide it." in words(page)
    assert "Amount 100.00 Cost centre Sales" in words(page)
    assert "_approve" not in page.text
    form = Form(clerk.client, page)
    assert form.send().status_code == 403
    assert "Any news?" in words(form.send("_comment", decision__comment="Any news?"))


def test_whoever_is_refused_is_told_why_and_nothing_of_the_request(place, ask, clerk, manager):
    approval = ask(exclude=[clerk.pk])
    form = open_form(manager, place.page(approval))
    manager.groups.clear()
    for response, why in (
        (clerk.client.get(place.page(approval)), "You are excluded"),
        (form.send(), "not recorded.</strong> You are not one of"),
    ):
        assert (response.status_code, why in response.text) == (403, True)
        assert "Pay out" not in response.text


def test_before_the_first_request_an_inbox_is_just_empty(place, clerk):
    assert "Nothing is waiting for your decision." in words(clerk.client.get(place.inbox))


def test_an_auditor_reads_and_cannot_write(place, ask, hire):
    auditor, approval = hire("auditor", group=None), ask()
    auditor.user_permissions.add(Permission.objects.get(codename="view_approval"))
    assert "Pay out" in words(auditor.client.get(place.inbox, follow=True))
    form = open_form(auditor, place.page(approval))
    form.send("_comment", decision__comment="Hello")
    assert approval.entries.count() == 1


def test_a_change_back_to_the_proposal_is_shown_too(place, ask, clerk, manager):
    approval = ask(quorum=2)
    for user, amount in ((clerk, "40"), (manager, "100")):
        open_form(user, place.page(approval)).send(amount=amount)
    assert "Changed since you approved Amount 40 → 100" in words(
        clerk.client.get(place.page(approval))
    )


def test_a_login_in_another_tab_loses_nothing_and_lets_no_forgery_in(place, ask, clerk, manager):
    approval = ask()
    clerk.client.handler.enforce_csrf_checks = True
    form, others = (open_form(user, place.page(approval)) for user in (clerk, manager))
    clerk.client.cookies["csrftoken"] = "x" * 32
    assert form.send(_draft=others.values["_draft"]).status_code == 403

    back = form.send(amount="40")

    assert (fresh(approval).status, "nothing was done" in words(back)) == ("pending", True)
    Form(clerk.client, back).send()
    assert fresh(approval).metadata["amount"] == 40


def test_an_edit_is_not_lost_in_silence_to_another_outcome(place, ask, clerk):
    approval = ask(outcomes={"redo": "Redo"})
    form = open_form(clerk, place.page(approval))
    assert "Only Approve sends the form" in words(form.send("_outcome", "redo", amount="40"))
    form.send("_outcome", "redo")
    assert fresh(approval).outcome == "redo"


def test_the_reason_of_someone_who_comes_too_late_can_become_a_comment(place, ask, clerk, manager):
    approval = ask()
    form = open_form(clerk, place.page(approval))
    approval.approve(by=manager)
    late = form.send("_reject", decision__reason="Looks like fraud")
    assert Form(clerk.client, late).values["decision-comment"] == "Looks like fraud"
