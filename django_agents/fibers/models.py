"""The table of fibers."""

from typing import TYPE_CHECKING, Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_agents.core import values
from django_agents.core.address import lane_for
from django_agents.core.methods import async_wrapper, lazy_module
from django_agents.core.names import printable
from django_agents.database.fields import ExactTextField
from django_agents.database.models import Job, WorkRows, control

if TYPE_CHECKING:
    from django_agents.fibers import api
else:
    api = lazy_module("django_agents.fibers.api")


class FiberRows(WorkRows["Fiber"]):
    """A queryset of fibers. Its `delete()` spares the unfinished, and those with hooks to run."""

    def unfinished(self) -> "FiberRows":
        """Those that are queued or running."""
        return self.filter(status__in=[Fiber.Status.QUEUED, Fiber.Status.RUNNING])

    def _remove(self) -> int:
        return api.delete_finished(self)


class Fiber(Job):
    """Long work that checkpoints itself with `stash`.

    Attributes:
        id: For `get_fiber` and `cancel_fiber`.
        status: queued, running, complete, errored, cancelled or expired.
        is_finished: Whether it is complete, errored, cancelled or expired.
        snapshot: What was last stashed, or None.
        result: What the method returned, or None.
        error: The last failure, as text, or None.
        progress: The latest that it reported, or None.
        recoveries: How often it has lost its worker.
    """

    class Status(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        COMPLETE = "complete", _("Complete")
        ERRORED = "errored", _("Errored")
        CANCELLED = "cancelled", _("Cancelled")
        EXPIRED = "expired", _("Expired")

    kind = "fiber"

    status = models.CharField(_("status"), max_length=12, choices=Status, default="queued")
    callback = ExactTextField(_("method"), max_length=200)
    key = ExactTextField(_("key"), max_length=200, null=True)
    # The lane of its agent, whose name is too long to share an index with the key on MySQL.
    owner = models.BigIntegerField(null=True)  # The first release leaves it NULL.
    encoded_retry = models.TextField(default="null")
    encoded_limit = models.TextField(null=True)
    expires_at = models.DateTimeField(_("expires"), null=True)  # NULL once it has begun.
    encoded_snapshot = models.TextField(default="null")
    recoveries = models.IntegerField(_("recoveries"), default=0)

    # Set on the object that the fiber's own code is given.
    checkpoints: "api.Checkpoints | None" = None
    has_uncommitted_stash = False

    objects = FiberRows.as_manager()  # type: ignore[misc]

    class Meta(Job.Meta):
        verbose_name = _("fiber")
        verbose_name_plural = _("fibers")
        indexes = [
            models.Index(
                name="agents_fiber_of_agent", fields=["agent_label", "agent_name", "status"]
            ),
            models.Index(name="agents_fiber_by_key", fields=["key", "owner", "finished_at"]),
            models.Index(name="agents_fiber_by_status", fields=["status", "id"]),
            models.Index(name="agents_fiber_by_start", fields=["created_at", "id"]),
            models.Index(name="agents_fiber_by_end", fields=["status", "finished_at"]),
        ]

    def __str__(self) -> str:
        return f"{self.address}.{printable(self.callback)} #{self.pk}"

    @control
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Delete this fiber, if it has finished."""
        return Fiber.objects.filter(pk=self.pk).delete()

    @property
    def snapshot(self) -> Any:
        """What was last stashed, or None."""
        if self.has_uncommitted_stash:  # Only the database knows whether it was rolled back.
            self.refresh_from_db(fields=["encoded_snapshot"])
        return values.decode(self.encoded_snapshot)

    @property
    def lane(self) -> int:
        return lane_for("fiber", self.pk)

    def stash(self, snapshot: Any) -> None:
        """Save a checkpoint, in the caller's transaction. Then raise `FiberStopped` if told to."""
        api.stash(self, snapshot)

    @control
    def report_progress(self, progress: Any) -> None:
        """Show plain JSON to the agent's clients and in the admin."""
        api.report_progress(self, progress)

    @control
    def retry(self) -> None:
        """Start an errored fiber again from its snapshot, with fresh attempts."""
        api.retry(self)

    astash = async_wrapper(stash)
    areport_progress = async_wrapper(report_progress)
    aretry = async_wrapper(retry)
