"""Tells approvers by e-mail. Each message is an alarm, so a mail server that is down loses none."""

import json
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth import get_user_model
from django.core.mail import EmailMessage
from django.template.loader import render_to_string
from django.urls import get_script_prefix, reverse

from django_agents.core.address import lane_for
from django_agents.core.conf import conf
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.database.routing import fresh
from django_agents.execution.attempt import Attempt, Failed, Succeeded
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import Handler, handles, work_of
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import Alarm
from django_agents.queue.writes import Outcome
from django_agents.workflows import workflow_classes
from django_agents.workflows.approvals import eligibility, store
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.approvals.terms import user_key
from django_agents.workflows.models import WorkflowRun

EMAIL_TYPE = "approval_email"
RETRY = Retry(attempts=10, delay="30 seconds", max_delay="1 hour")
TIMEOUT_SECONDS = 120


def send_later(run: WorkflowRun, approval: Approval, occasion: str) -> None:
    """`occasion` is "requested", "reminded" or "escalated"."""
    if not conf.approval_emails:
        return
    voted = {vote.user_pk for vote in store.votes_for(approval)}
    alarms.add_all(
        [
            Alarm(
                type=EMAIL_TYPE,
                subject_id=approval.pk,
                lane=lane_for("approval", approval.pk),
                queue=workflow_classes.get(approval.workflow).queue_name,
                encoded_options=json.dumps(
                    {"user": user_key(user), "occasion": occasion, "workflow_id": run.workflow_id}
                ),
                encoded_headers=run.encoded_headers,
                **alarms.new(),
            )
            for user in eligibility.named_users(approval)
            if _address_of(user) and user.pk not in voted
        ]
    )


def _address_of(user: Any) -> str:
    return getattr(user, user.get_email_field_name(), None) or ""


def _send(alarm: Alarm) -> None:
    options = json.loads(alarm.encoded_options)
    approval = Approval.objects.pending().filter(pk=alarm.subject_id or 0).first()
    user = fresh(get_user_model()._default_manager).filter(pk=options["user"]).first()
    if approval is None or user is None or not eligibility.may_decide(approval, user):
        return
    path = reverse("admin:django_agents_approval_change", args=[approval.pk])
    # `path` has the script prefix, which `SITE_URL` may end in too.
    site = urlsplit(conf.site_url)
    url = site._replace(path=site.path.removesuffix(get_script_prefix()[:-1])).geturl() + path
    context = {"approval": approval, "user": user, "occasion": options["occasion"], "url": url}
    subject = render_to_string("django_agents/email/approval_subject.txt", context)
    body = render_to_string("django_agents/email/approval_body.txt", context)
    # A header is one line, whatever the title holds.
    EmailMessage(" ".join(subject.split()), body, to=[_address_of(user)]).send()


class NotSent(Outcome):
    def __init__(self, claim: Claim, failed: Failed) -> None:
        super().__init__(claim, failed.next_attempt() if failed.retry_at else None)
        self.failed = failed
        self.failure = failed.final_error

    def log(self) -> None:
        self.failed.log(EmailHandler.describe(self.claim.alarm))


@handles(EMAIL_TYPE)
class EmailHandler(Handler):
    @staticmethod
    def describe(alarm: Alarm) -> str:
        return f"An e-mail about approval {alarm.subject_id}"

    @staticmethod
    def identify(alarm: Alarm) -> Work:
        workflow_id = json.loads(alarm.encoded_options).get("workflow_id", "")
        return work_of(alarm, "email", "approval", workflow_id=workflow_id)

    def begin(self) -> Attempt:
        alarm = self.alarm
        return Attempt(
            _send,
            (alarm,),
            work=lambda: self.identify(alarm),
            identity=("email", alarm.lane, alarm.pk),
            scheduled_for=alarm.scheduled_for,
            number=self.number,
            retry=RETRY,
            deadline=Deadline(TIMEOUT_SECONDS, advice="The mail server did not answer."),
        )

    def finish(self, result: Succeeded | Failed) -> Outcome:
        return NotSent(self.claim, result) if isinstance(result, Failed) else Outcome(self.claim)

    def give_up(self, error: Exception) -> Outcome:
        return NotSent(self.claim, Failed.of(error, self.number))
