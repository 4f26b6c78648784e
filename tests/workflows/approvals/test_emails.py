import copy
import re

import pytest
from django import forms
from django.core.mail.backends.locmem import EmailBackend

from django_agents import Approvers, Escalation

FINANCE = Approvers(groups=["Finance"])


@pytest.fixture(autouse=True)
def emails_on(settings):
    settings.DJANGO_AGENTS = {"APPROVAL_EMAILS": True, "SITE_URL": "https://shop.example/"}


@pytest.fixture
def clerk(hire):
    return hire("clerk", group="Finance", is_staff=True)


def test_nothing_is_sent_by_default(ask, clerk, settings, mailoutbox):
    settings.DJANGO_AGENTS = {}
    ask(approvers=FINANCE)
    assert mailoutbox == []


def test_each_approver_gets_a_link_to_the_decision_page(ask, clerk, hire, mailoutbox, client):
    hire("temp", group="Finance", email="")
    ask(title="Refund <b> & more", approvers=Approvers([clerk], ["Finance"]), timeout="1 day")
    (mail,) = mailoutbox
    assert (mail.to, mail.subject) == ([clerk.email], "Approval needed: Refund <b> & more")
    assert "The request expires on" in mail.body
    client.force_login(clerk)
    page = client.get(re.search(r"https://shop\.example(/admin/\S+)", mail.body)[1])
    assert "Refund &lt;b&gt; &amp; more" in page.text


def test_a_line_break_in_a_title_never_reaches_a_header(ask, clerk, mailoutbox):
    ask(title="Refund\r\nBcc: thief@example.com\u2028\x85!", approvers=FINANCE)
    message = mailoutbox[0].message()
    assert message["Subject"] == "Approval needed: Refund Bcc: thief@example.com !"
    assert message["Bcc"] is None


def test_an_escalation_goes_to_all_who_have_not_voted(ask, clerk, hire, mailoutbox, agents):
    voter, manager = hire("voter", group="Finance"), hire("manager")
    approval = ask(approvers=FINANCE, quorum=2, escalate=[Escalation("1 day", Approvers(manager))])
    approval.approve(by=voter)
    mailoutbox.clear()
    agents.advance("1 day")
    assert sorted(mail.to[0] for mail in mailoutbox) == [clerk.email, manager.email]
    assert mailoutbox[0].subject == "Still waiting for approval: Refund"


@pytest.mark.parametrize("meanwhile", ["nothing", "decided", "left"])
def test_a_mail_outlasts_an_outage_if_it_is_still_of_use(
    ask, clerk, mailoutbox, agents, monkeypatch, meanwhile
):
    def refuse(*_):
        raise ConnectionRefusedError

    with monkeypatch.context() as outage:
        outage.setattr(EmailBackend, "send_messages", refuse)
        approval = ask(approvers=FINANCE)
    if meanwhile == "decided":
        approval.approve(by=clerk)
    if meanwhile == "left":
        clerk.groups.clear()
    agents.advance("1 minute")
    assert len(mailoutbox) == (meanwhile == "nothing")


def test_a_project_can_override_the_templates(ask, clerk, mailoutbox, settings, tmp_path):
    folder = tmp_path / "django_agents" / "email"
    folder.mkdir(parents=True)
    (folder / "approval_subject.txt").write_text("{{ user }}: {{ occasion }}")
    settings.TEMPLATES = [copy.deepcopy(settings.TEMPLATES[0]) | {"DIRS": [tmp_path]}]
    ask(approvers=FINANCE)
    assert mailoutbox[0].subject == "clerk: requested"


@pytest.mark.parametrize("site", ["https://shop", "https://shop/shop/"])
def test_a_link_has_the_script_prefix_once(ask, clerk, settings, mailoutbox, site):
    settings.FORCE_SCRIPT_NAME = "/shop"
    settings.DJANGO_AGENTS = {"APPROVAL_EMAILS": True, "SITE_URL": site}
    ask(approvers=FINANCE)
    assert "https://shop/shop/admin/django_agents/approval/" in mailoutbox[0].body


def test_a_link_leads_to_the_site_if_it_can_and_never_to_a_login_that_refuses(
    ask, hire, settings, mailoutbox, caplog
):
    hire("lawyer", group="Finance")
    ask(approvers=FINANCE)
    assert "https://" not in mailoutbox[0].body
    assert 'include("django_agents.urls")' in caplog.text
    settings.ROOT_URLCONF = "tests.pages.urls"
    approval = ask(approvers=FINANCE)
    assert f"https://shop.example/approvals/{approval.pk}/\n" in mailoutbox[1].body


def test_people_are_told_of_changes_delegations_and_comments(ask, clerk, hire, mailoutbox, agents):
    class AmountForm(forms.Form):
        amount = forms.DecimalField()

    manager, deputy, buyer = hire("manager", group="Finance"), hire("deputy"), hire("buyer")
    terms = {"form": AmountForm, "initial": {"amount": 100}, "requested_by": buyer}
    approval = ask(approvers=FINANCE, quorum=2, **terms)

    def sent():
        agents.drain(raise_errors=False)
        mails, mailoutbox[:] = sorted((m.to[0], m.subject, m.body) for m in mailoutbox), []
        return mails

    sent()
    approval.approve(by=clerk)
    approval.approve(by=manager, metadata={"amount": 40})
    ((to, subject, body),) = sent()
    assert (to, subject) == (clerk.email, "Changed since you approved: Refund")
    assert "manager has changed" in body
    assert "Amount: 100 → 40" in body

    approval.delegate(by=clerk, to=deputy, reason="Away\nSorry")
    ((to, _, body),) = sent()
    assert (to, "> Away\n> Sorry\n" in body) == (deputy.email, True)

    approval.comment(by=manager, text="Why 100?")
    assert [to for to, *_ in sent()] == [buyer.email, clerk.email, deputy.email]

    approval.reject(by=deputy, reason="Too much")
    ((to, subject, body),) = sent()
    assert (to, subject, "> Too much" in body) == (buyer.email, "Rejected: Refund", True)
