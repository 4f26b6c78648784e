from typing import Any, NamedTuple

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_agents.basics import plain_json, values
from django_agents.basics.names import printable
from django_agents.models.base import Table, link
from django_agents.models.fields import ExactTextField

WHOLE = -1


class StepKey(NamedTuple):
    """What a replay matches a step by."""

    name: str
    occurrence: int
    item: int = WHOLE
    is_undo: bool = False


class StepRecord(Table):
    """What became of one step, one item of a `map`, or the undo of either."""

    class Status(models.TextChoices):
        WAITING = "waiting", _("Waiting")
        RETRYING = "retrying", _("Retrying")
        COMPLETE = "complete", _("Complete")
        FAILED = "failed", _("Failed")

    run = link("WorkflowRun", "steps")
    name = ExactTextField(max_length=200)
    occurrence = models.IntegerField(default=0)
    item = models.IntegerField(default=WHOLE)
    is_undo = models.BooleanField(default=False)

    kind = models.CharField(max_length=30)  # The method of `step` that made it.
    position = models.IntegerField()  # The order in which the run first reached its steps.
    encoded_facts = models.TextField(default="{}")
    status = models.CharField(max_length=12, choices=Status)
    attempts = models.IntegerField(default=0)
    encoded_result = models.TextField(default="null")
    error_type = models.TextField(default="")
    error_message = models.TextField(default="")
    traceback = models.TextField(default="")
    wakes_at = models.DateTimeField(null=True)  # The next attempt, or the end of a wait.
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(name="agents_step_key", fields=["run", *StepKey._fields])
        ]

    def __str__(self) -> str:
        repeat = f" #{self.occurrence + 1}" if self.occurrence else ""
        item = f" [{self.item}]" if self.item != WHOLE else ""
        return f"{'undo ' if self.is_undo else ''}{printable(self.name)}{repeat}{item}"

    @property
    def key(self) -> StepKey:
        return StepKey(self.name, self.occurrence, self.item, self.is_undo)

    @property
    def facts(self) -> dict[str, Any]:
        """What this kind of step notes besides its result: an event's type, a child's id."""
        facts: dict[str, Any] = plain_json.decode(self.encoded_facts)
        return facts

    @property
    def result(self) -> Any:
        return values.decode(self.encoded_result)

    @property
    def is_settled(self) -> bool:
        return self.status in (self.Status.COMPLETE, self.Status.FAILED)
