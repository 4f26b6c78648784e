"""Tells approvers by e-mail. Each message is an alarm, so a mail server that is down loses none."""

import asyncio
import json
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import sync_to_async
from django.contrib.auth import get_user_model
from django.core import mail
from django.core.mail import EmailMessage
from django.core.mail.backends import smtp
from django.template.loader import render_to_string
from django.urls import get_script_prefix

from django_agents.core.address import lane_for
from django_agents.core.conf import conf
from django_agents.core.logs import logger
from django_agents.core.names import quoted
from django_agents.core.retry import Retry
from django_agents.core.work import Work
from django_agents.database.routing import fresh
from django_agents.execution.attempt import Attempt, Failed, Succeeded
from django_agents.execution.deadline import Deadline
from django_agents.execution.handler import Handler, handles, work_of
from django_agents.execution.middleware import for_tenant
from django_agents.queue import alarms
from django_agents.queue.claim import Claim
from django_agents.queue.models import FORMAT, Alarm, RunsOn
from django_agents.queue.writes import Outcome
from django_agents.workflows.approvals import eligibility, routes, store
from django_agents.workflows.approvals.models import Approval, ApprovalEntry
from django_agents.workflows.approvals.terms import user_key
from django_agents.workflows.models import WorkflowRun

EMAIL_TYPE = "approval_email"
FIRST_OCCASIONS = ("requested", "reminded", "escalated")  # Those that every release knows.
RETRY = Retry(attempts=10, delay="30 seconds", max_delay="1 hour")
TIMEOUT_SECONDS = 120
SOCKET_TIMEOUT_SECONDS = 30
# For each queue. A server that hangs holds this many helper threads, and none that runs work.
AT_ONCE = 4


def send_later(
    run: WorkflowRun | None,
    approval: Approval,
    occasion: str,
    recipients: Callable[[], Iterable[Any]],
    entry: ApprovalEntry | None = None,
) -> None:
    if not conf.approval_emails:
        return
    queue = "default" if run is None else run.queue
    options = {"occasion": occasion, "workflow_id": approval.workflow_id}
    if entry is not None:
        options["entry"] = str(entry.pk)
    headers = for_tenant("" if run is None else run.encoded_headers, approval.tenant)
    with conf.tenancy.within(approval.tenant or ""):
        users = list(recipients())
    alarms.add_all(
        [
            Alarm(
                type=EMAIL_TYPE,
                format=1 if occasion in FIRST_OCCASIONS else FORMAT,
                subject_id=approval.pk,
                lane=lane_for("mail", queue),
                lane_width=AT_ONCE,
                queue=queue,
                encoded_options=json.dumps({"user": user_key(user), **options}),
                encoded_headers=headers,
                **alarms.new(),
            )
            for user in users
            if _address_of(user)
        ]
    )


def _address_of(user: Any) -> str:
    return getattr(user, user.get_email_field_name(), None) or ""


async def _send(alarm: Alarm) -> None:
    if (message := await sync_to_async(_compose)(alarm)) is not None:
        await asyncio.to_thread(_deliver, message)


def _deliver(message: EmailMessage) -> None:
    # Django 6.1 replaces `get_connection`.
    mailer: Any = mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection()
    # Without one, a server that never answers would keep the thread for good.
    if isinstance(mailer, smtp.EmailBackend) and mailer.timeout is None:
        mailer.timeout = SOCKET_TIMEOUT_SECONDS
    mailer.send_messages([message])


def _compose(alarm: Alarm) -> EmailMessage | None:
    """None if the message is no longer of use."""
    options = json.loads(alarm.encoded_options)
    user = fresh(get_user_model()._default_manager).filter(pk=options["user"]).first()
    approval = Approval.objects.filter(pk=alarm.subject_id or 0).first()
    if approval is None or user is None:
        return None
    if options["occasion"] in ("commented", "settled"):
        is_of_use = eligibility.may_see(approval, user)
    else:
        waiting = Approval.objects.filter(~eligibility.has_voted(user), pk=approval.pk).pending()
        is_of_use = waiting.exists() and eligibility.may_decide(approval, user)
    if not is_of_use:
        return None
    entry = store.entries_of(approval, pk=options.get("entry", 0)).first()
    fields = {"changed": entry.fields if entry else [], "commented": []}
    context = {
        "approval": approval,
        "user": user,
        "occasion": options["occasion"],
        "entry": entry,
        "reason": (entry or approval).reason,
        "changes": [
            one for one in fields.get(options["occasion"], approval.changes) if one.was is not None
        ],
        "outcome": approval.outcomes.get(approval.outcome or "") or approval.get_status_display(),
        "url": _url(approval, user),
    }
    subject = render_to_string("django_agents/email/approval_subject.txt", context)
    body = render_to_string("django_agents/email/approval_body.txt", context)
    # A header is one line, whatever the title holds.
    return EmailMessage(" ".join(subject.split()), body, to=[_address_of(user)])


def _url(approval: Approval, user: Any) -> str:
    """Empty if there is no page that would let the user in."""
    path = routes.page_for(user, approval.pk)
    if not path:
        logger.warning(
            "The approver %s is not staff, and so has no page to decide on. "
            'Add path("", include("django_agents.urls")) to the URLs',
            quoted(store.name_of(user)),
        )
        return ""
    if (site_url := conf.tenancy.site_url(conf.site_url)) is None:
        logger.warning("The tenant of approval %s has no primary domain to link to", approval.pk)
        return ""
    # `path` has the script prefix, which `SITE_URL` may end in too.
    site = urlsplit(site_url)
    return site._replace(path=site.path.removesuffix(get_script_prefix()[:-1])).geturl() + path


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

    @staticmethod
    def runs_on(alarm: Alarm) -> int:
        return RunsOn.LOOP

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
