"""The tables of approvals, their history and their approvers."""

from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _

from django_agents.core import values
from django_agents.core.errors import UnreadableValue
from django_agents.core.methods import async_wrapper, lazy_module
from django_agents.core.names import printable
from django_agents.database.clock import clock
from django_agents.database.fields import ExactTextField
from django_agents.database.models import AgentsWork, Table, WorkRows, control, link
from django_agents.database.routing import fresh
from django_agents.live import frames

if TYPE_CHECKING:
    from django_agents.workflows.approvals import api, eligibility
else:
    api = lazy_module("django_agents.workflows.approvals.api")
    eligibility = lazy_module("django_agents.workflows.approvals.eligibility")


def subject_columns(subject: models.Model) -> dict[str, str]:
    """Name an object in text. A foreign key to its content type could cross databases."""
    model = subject._meta.concrete_model or type(subject)
    return {"subject_model": model._meta.label_lower, "subject_pk": str(subject.pk)}


class ApprovalRows(WorkRows["Approval"]):
    """A queryset of approvals. Its `delete()` spares those whose run is still kept."""

    def pending(self) -> "ApprovalRows":
        """Those that can still be decided."""
        in_time = Q(expires_at=None) | Q(expires_at__gt=clock.now())
        return self.filter(in_time, status=Approval.Status.PENDING)

    def for_object(self, subject: models.Model) -> "ApprovalRows":
        """Those, in any status, that were asked with `subject=subject`."""
        return self.filter(**subject_columns(subject))

    def for_user(self, user: Any) -> "ApprovalRows":
        """Those, in any status, of which `user` is an approver."""
        return self.filter(eligibility.is_approver(user))

    def _remove(self) -> int:
        return api.delete_unneeded(self)


class Approval(AgentsWork):
    """One request for a decision. It copies what it needs of its run, which it outlives.

    Attributes:
        id: Put it in your page, so that a stale tab cannot decide a later request.
        status: pending, approved, rejected, expired or cancelled.
        run: The `WorkflowRun` that asked, while that is kept.
        title: The line that the approver sees.
        details: The value that the approver sees.
        subject: The object that it is about, or None.
        entries: Its record: a manager of `ApprovalEntry`, oldest first.
    """

    class Status(models.TextChoices):
        PENDING = "pending", _("Pending")
        APPROVED = "approved", _("Approved")
        REJECTED = "rejected", _("Rejected")
        EXPIRED = "expired", _("Expired")
        CANCELLED = "cancelled", _("Cancelled")

    run = link("WorkflowRun", "approvals", null=True)
    workflow_id = ExactTextField(_("workflow id"), max_length=200)
    workflow = ExactTextField(_("workflow"), max_length=100)
    step_name = ExactTextField(_("step"), max_length=200)
    step_position = models.IntegerField(null=True)  # NULL once the run has forgotten that step.

    title = models.TextField(_("title"), default="")
    encoded_details = models.TextField(default="null")
    subject_model = models.CharField(max_length=200, default="")
    subject_pk = ExactTextField(max_length=255, default="")
    form_name = models.TextField(default="")
    encoded_initial = models.TextField(default="null")

    quorum = models.IntegerField(_("quorum"), default=1)
    names_approvers = models.BooleanField(default=False)
    encoded_escalations = models.TextField(default="[]")  # Those still to come, soonest first.
    encoded_cancel_on = models.TextField(default="[]")  # The types of event that withdraw it.
    expires_at = models.DateTimeField(_("expires"), null=True)

    status = models.CharField(_("status"), max_length=12, choices=Status, default="pending")
    reason = models.TextField(_("reason"), default="")
    encoded_metadata = models.TextField(default="null")
    created_at = models.DateTimeField(_("requested"))
    decided_at = models.DateTimeField(_("settled"), null=True)

    objects = ApprovalRows.as_manager()  # type: ignore[misc]

    class Meta(AgentsWork.Meta):
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        default_permissions = ("view", "delete")
        permissions = [("decide_approval", "Can decide approvals that name no approvers")]
        indexes = [
            models.Index(name="agents_approval_of_run", fields=["run", "decided_at"]),
            models.Index(name="agents_approval_inbox", fields=["status", "expires_at"]),
            models.Index(name="agents_approval_by_start", fields=["created_at", "id"]),
            models.Index(name="agents_approval_by_end", fields=["decided_at"]),
            models.Index(name="agents_approval_by_subject", fields=["subject_pk", "subject_model"]),
        ]

    def __str__(self) -> str:
        return printable(self.title or f"{self.workflow}: {self.step_name}")

    @control
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Delete this approval and its record. Its run must have been deleted first."""
        count = api.delete(self)
        return count, {self._meta.label: count}

    @property
    def details(self) -> Any:
        return values.decode(self.encoded_details)

    @property
    def initial(self) -> Any:
        initial = values.decode(self.encoded_initial)
        if initial is not None and not isinstance(initial, dict):
            raise UnreadableValue("The stored initial values of its form are not a dict.")
        return initial

    @property
    def metadata(self) -> Any:
        return values.decode(self.encoded_metadata)

    @property
    def subject(self) -> models.Model | None:
        """The object that this is about, if there is one and it still exists."""
        try:
            rows: QuerySet[models.Model] = fresh(apps.get_model(self.subject_model)._base_manager)
            return rows.filter(pk=self.subject_pk).first()
        except (LookupError, ValueError, ValidationError):
            return None

    def status_frame(self) -> frames.Update:
        return frames.approval_status(self.pk, self.workflow_id, self.status, self.title)

    @control
    def approve(self, *, by: Any = None, reason: str = "", metadata: Any = None) -> None:
        """Vote for it. It is approved once it has its quorum."""
        api.approve(self, by, reason, metadata)

    @control
    def reject(self, *, by: Any = None, reason: str = "") -> None:
        """Reject it. One rejection is enough."""
        api.reject(self, by, reason)

    aapprove = async_wrapper(approve)
    areject = async_wrapper(reject)


class ApprovalEntry(Table):
    """One line of an approval's record. It copies the user's name, and outlives the account.

    Attributes:
        action: requested, approved, rejected, reminded, escalated, expired or cancelled.
        user_pk: The key of the user who acted, or None for the program.
        user_name: That user's name at the time.
        reason: The text that was given with a vote.
        metadata: The value that was given with a vote.
        created_at: When it happened.
    """

    class Action(models.TextChoices):
        REQUESTED = "requested", _("Requested")
        APPROVED = "approved", _("Approved")
        REJECTED = "rejected", _("Rejected")
        REMINDED = "reminded", _("Reminded")
        ESCALATED = "escalated", _("Escalated")
        EXPIRED = "expired", _("Expired")
        CANCELLED = "cancelled", _("Cancelled")

    approval = link("Approval", "entries")
    action = models.CharField(max_length=12, choices=Action)
    encoded_user_pk = models.TextField(default="null")  # "null" for the program itself.
    user_name = models.TextField(default="")
    reason = models.TextField(default="")
    encoded_metadata = models.TextField(default="null")
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        ordering = ["id"]
        indexes = [models.Index(name="agents_entry_of_approval", fields=["approval", "id"])]

    def __str__(self) -> str:
        return f"{self.action} by {self.user_name or 'the system'}"

    @property
    def user_pk(self) -> Any:
        return values.decode(self.encoded_user_pk)

    @property
    def metadata(self) -> Any:
        return values.decode(self.encoded_metadata)


class Approver(Table):
    """One rule about who may decide an approval. It is text, as users may live elsewhere."""

    class Kind(models.TextChoices):
        USER = "user"  # By primary key.
        GROUP = "group"  # By name.
        PERMISSION = "permission"  # As "app_label.codename".
        EXCLUDED = "excluded"  # A user, by primary key.

    approval = link("Approval", "approvers")
    kind = models.CharField(max_length=12, choices=Kind)
    value = ExactTextField(max_length=255)

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_approver_of_approval", fields=["approval"]),
            models.Index(name="agents_approver_by_value", fields=["kind", "value", "approval"]),
        ]
