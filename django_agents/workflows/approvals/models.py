"""The tables of approvals, their history and their approvers."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from django.apps import apps
from django.core.exceptions import FullResultSet, ValidationError
from django.db import models
from django.db.models import Exists, F, Lookup, OuterRef, Q, QuerySet
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.core import plain_json, values
from django_agents.core.conf import conf
from django_agents.core.errors import NonRetryableError, UnreadableValue
from django_agents.core.methods import async_wrapper, lazy_module
from django_agents.core.names import printable
from django_agents.database.clock import clock
from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.models import AgentsWork, Rows, Table, WorkRows, control, link
from django_agents.database.routing import fresh
from django_agents.live import frames
from django_agents.workflows.approvals.terms import FieldValue

if TYPE_CHECKING:
    from django_agents.workflows.approvals import api, deletion, eligibility, votes
else:
    api = lazy_module("django_agents.workflows.approvals.api")
    deletion = lazy_module("django_agents.workflows.approvals.deletion")
    eligibility = lazy_module("django_agents.workflows.approvals.eligibility")
    votes = lazy_module("django_agents.workflows.approvals.votes")

# Each is a status, and also the action of the entries that led to it.
DECISIONS = ("approved", "rejected", "decided")
VOTES = ("approved", "superseded")
NO_DEADLINE = 2**62


def inbox_order(deadline: datetime | None) -> int:
    """A deadline as a number, since not every database can keep NULLs last in an index."""
    if deadline is None:
        return NO_DEADLINE
    return (deadline - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def subject_columns(subject: models.Model) -> dict[str, str]:
    """Name an object in text. A foreign key to its content type could cross databases."""
    model = subject._meta.concrete_model or type(subject)
    return {"subject_model": model._meta.label_lower, "subject_pk": str(subject.pk)}


class ApprovalRows(WorkRows["Approval"]):
    """A queryset of approvals. Its `delete()` spares those whose run is still kept."""

    _user: Any = None
    _is_pending = False

    def pending(self) -> "ApprovalRows":
        """Those that can still be decided. With `for_user`, those that wait for that user."""
        in_time = Q(expires_at=None) | Q(expires_at__gt=clock.now())
        rows = self.filter(in_time, ~has_errored_run(), status=Approval.Status.PENDING)
        rows._is_pending = True
        return rows._without_own_votes()

    def for_object(self, subject: models.Model) -> "ApprovalRows":
        """Those, in any status, that were asked with `subject=subject`."""
        return self.filter(**subject_columns(subject))

    def for_user(self, user: Any) -> "ApprovalRows":
        """Those, in any status, of which `user` is an approver."""
        rows = self.filter(eligibility.is_approver(user))
        rows._user = user
        return rows._without_own_votes()

    def _without_own_votes(self) -> Self:
        if self._user is None or not self._is_pending:
            return self
        return self.filter(~eligibility.has_voted(self._user))

    def _clone(self) -> Self:
        clone: Self = super()._clone()  # type: ignore[misc]
        clone._user, clone._is_pending = self._user, self._is_pending
        return clone

    def _remove(self) -> int:
        return deletion.delete_unneeded(self)


class InOwnTenant(Lookup):
    """For approvals, or with "approval" for the rows that belong to one.

    It asks for the tenant as the query is sent, since an event loop's connection does not know it.
    """

    def __init__(self, column: str = "tenant") -> None:
        super().__init__(F(column), None)

    def get_prep_lookup(self) -> None:
        return None

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        if not conf.has_tenants:
            raise FullResultSet
        column, tenant = compiler.compile(self.lhs)[0], conf.tenancy.current()
        is_own, params = ("= %s", (tenant,)) if tenant else ("IS NULL", ())
        if self.lhs.target.name == "tenant":
            return f"{column} {is_own}", params
        return (
            f"{column} IN (SELECT id FROM {Approval._meta.db_table} WHERE tenant {is_own})",
            params,
        )


class OwnTenant(models.Manager[Any]):
    def get_queryset(self) -> Any:
        column = "tenant" if self.model is Approval else "approval"
        return super().get_queryset().filter(InOwnTenant(column))


def has_errored_run() -> Exists:
    """A run that cannot be replayed keeps its requests, which go on if it is retried."""
    runs = apps.get_model("django_agents", "WorkflowRun").objects
    return Exists(runs.filter(pk=OuterRef("run_id"), status="errored"))


class Approval(AgentsWork):
    """One request for a decision. It copies what it needs of its run, which it outlives.

    Attributes:
        id: Put it in your page, so that a stale tab cannot decide a later request.
        status: pending, approved, rejected, expired or cancelled, or decided for an extra outcome.
        run: The `WorkflowRun` that asked, while that is kept.
        title: The line that the approver sees.
        details: The value that the approver sees.
        subject: The object that it is about, or None.
        values: What its form holds now, without each voter's own fields. None without a form.
        version: Goes up when a voter changes `values`. Send it back with a decision.
        changes: The fields that are no longer as proposed, each a `FieldValue`.
        outcomes: The label of each extra outcome, by its name.
        outcome: The name of the extra outcome that was chosen, or None.
        tenant: The primary key, as text, of the tenant that asked, or None.
        all_tenants: The manager for those of every tenant. `objects` has only the current one's.
        entries: Its record: a manager of `ApprovalEntry`, oldest first.
    """

    class Status(models.TextChoices):
        PENDING = "pending", _("Pending")
        APPROVED = "approved", _("Approved")
        REJECTED = "rejected", _("Rejected")
        EXPIRED = "expired", _("Expired")
        CANCELLED = "cancelled", _("Cancelled")
        DECIDED = "decided", _("Other outcome")

    run = link("WorkflowRun", "approvals", null=True)
    tenant = ExactTextField(max_length=255, null=True)  # Its key. NULL outside any.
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
    encoded_changes = models.TextField(null=True)
    version = models.IntegerField(default=1, db_default=1)
    encoded_outcomes = models.TextField(null=True)
    requester_pk = ExactTextField(max_length=255, null=True)

    quorum = models.IntegerField(_("quorum"), default=1)
    names_approvers = models.BooleanField(default=False)
    encoded_escalations = models.TextField(default="[]")  # Those still to come, soonest first.
    encoded_cancel_on = models.TextField(default="[]")  # The types of event that withdraw it.
    expires_at = models.DateTimeField(_("expires"), null=True)

    status = models.CharField(_("status"), max_length=12, choices=Status, default="pending")
    outcome = models.TextField(null=True)
    reason = models.TextField(_("reason"), default="")
    encoded_metadata = models.TextField(default="null")
    created_at = models.DateTimeField(_("requested"))
    decided_at = models.DateTimeField(_("settled"), null=True)

    # First, and so the one that generic views, forms and related managers use.
    objects = OwnTenant.from_queryset(ApprovalRows)()  # type: ignore[misc]
    all_tenants = ApprovalRows.as_manager()

    class Meta(AgentsWork.Meta):
        base_manager_name = "all_tenants"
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
            NarrowIndex(
                name="agents_approval_by_requester",
                fields=["requester_pk", "id"],
                where=Q(requester_pk__isnull=False),
            ),
            NarrowIndex(
                name="agents_approval_by_tenant",
                fields=["tenant", "status"],
                where=Q(tenant__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return printable(self.title or f"{self.workflow}: {self.step_name}")

    @control
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Delete this approval and its record. Its run must have been deleted first."""
        count = deletion.delete(self)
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
    def values(self) -> dict[str, Any] | None:
        if not self.form_name:
            return None
        return dict(votes.standing_values(self) or self.initial or {})

    @property
    def changes(self) -> list[FieldValue]:
        return [FieldValue(**one) for one in plain_json.decode(self.encoded_changes or "[]")]

    @property
    def outcomes(self) -> dict[str, str]:
        stored = plain_json.decode(self.encoded_outcomes or "{}")
        return {name: gettext(label) for name, label in stored.items()}

    @property
    def is_overdue(self) -> bool:
        """Whether it has expired, though no worker has said so yet."""
        has_passed = self.expires_at is not None and self.expires_at <= clock.now()
        return self.status == "pending" and has_passed

    @property
    def subject(self) -> models.Model | None:
        """The object that this is about, if there is one and it still exists."""
        try:
            rows: QuerySet[models.Model] = fresh(apps.get_model(self.subject_model)._base_manager)
            with conf.tenancy.within(self.tenant or ""):
                return rows.filter(pk=self.subject_pk).first()
        except (LookupError, ValueError, ValidationError, NonRetryableError):
            return None

    def status_frame(self) -> frames.Update:
        return frames.approval_status(
            self.pk, self.workflow_id, self.status, self.title, self.tenant
        )

    @control
    def approve(
        self,
        *,
        by: Any = None,
        reason: str | None = "",
        metadata: Any = None,
        version: int | str | None = None,
    ) -> None:
        """Vote for it. It is approved once a quorum has voted for the same values."""
        api.approve(self, by, reason, metadata, version)

    @control
    def reject(
        self, *, by: Any = None, reason: str | None = "", version: int | str | None = None
    ) -> None:
        """Reject it. One rejection is enough."""
        api.reject(self, by, reason, version)

    @control
    def decide(
        self,
        outcome: str,
        *,
        by: Any = None,
        reason: str | None = "",
        version: int | str | None = None,
    ) -> None:
        """Settle it at once with one of its extra `outcomes`."""
        api.decide(self, outcome, by, reason, version)

    @control
    def delegate(self, *, by: Any, to: Any, reason: str | None = "") -> None:
        """Hand the vote of `by` to the user `to`, who is told."""
        api.delegate(self, by, to, reason)

    @control
    def comment(self, *, by: Any, text: str) -> None:
        """Add to its thread, as one of its approvers, its requester or `SYSTEM`."""
        api.comment(self, by, text)

    aapprove = async_wrapper(approve)
    areject = async_wrapper(reject)
    adecide = async_wrapper(decide)
    adelegate = async_wrapper(delegate)
    acomment = async_wrapper(comment)


class ApprovalEntry(Table):
    """One line of an approval's record. It copies the user's name, and outlives the account.

    Attributes:
        action: requested, approved, rejected, decided, delegated, commented, reminded,
            escalated, expired or cancelled. An approving vote becomes superseded when it no
            longer counts, as the values have been changed.
        user_pk: The key of the user who acted, or None for the program.
        user_name: That user's name at the time.
        reason: The text that was given with it, or that of a comment.
        metadata: The value that was given with a vote.
        fields: The form as it was proposed or decided on: a `FieldValue` for each field.
        to: Whom a delegation or an escalation added, each in words.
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
        DECIDED = "decided", _("Decided")
        DELEGATED = "delegated", _("Delegated")
        COMMENTED = "commented", _("Commented")
        SUPERSEDED = "superseded", _("Superseded")

    approval = link("Approval", "entries")
    action = models.CharField(max_length=12, choices=Action)
    encoded_user_pk = models.TextField(default="null")  # "null" for the program itself.
    user_name = models.TextField(default="")
    reason = models.TextField(default="")
    encoded_metadata = models.TextField(default="null")
    encoded_facts = models.TextField(null=True)
    created_at = models.DateTimeField()

    objects = OwnTenant.from_queryset(Rows)()  # type: ignore[misc]
    all_tenants = Rows.as_manager()

    class Meta(Table.Meta):
        base_manager_name = "all_tenants"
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

    @property
    def facts(self) -> dict[str, Any]:
        """For the record, which needs none of the project's classes or keys."""
        return dict(values.decode(self.encoded_facts or "{}", values.BUILT_IN_ONLY))

    @property
    def fields(self) -> list[FieldValue]:
        return [FieldValue(**one) for one in self.facts.get("fields", ())]

    @property
    def to(self) -> list[str]:
        return [rule_in_words(kind, name) for kind, name in self.facts.get("to", ())]


def rule_in_words(kind: str, name: str) -> str:
    words = {
        "group": _("the group %(name)s"),
        "permission": _("anyone with the permission %(name)s"),
    }
    return words.get(kind, "%(name)s") % {"name": name}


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
    # An exclusion of someone who has delegated. They still see it, and can be handed it back.
    has_delegated = models.BooleanField(default=False, db_default=False)
    # NULL once it is settled. The default keeps what the first release inserts in the inbox.
    inbox_order = models.BigIntegerField(null=True, db_default=NO_DEADLINE)

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_approver_of_approval", fields=["approval"]),
            models.Index(name="agents_approver_by_value", fields=["kind", "value", "approval"]),
            NarrowIndex(
                name="agents_approver_inbox",
                fields=["kind", "value", "inbox_order", "approval"],
                where=Q(inbox_order__isnull=False),
            ),
            NarrowIndex(
                name="agents_approver_by_urgency",
                fields=["inbox_order", "approval"],
                where=Q(inbox_order__isnull=False),
            ),
        ]
