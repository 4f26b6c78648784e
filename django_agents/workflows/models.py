"""The tables of runs, and of their steps, events and tags."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_agents.core import plain_json, values
from django_agents.core.address import lane_for
from django_agents.core.durations import Duration
from django_agents.core.methods import async_wrapper, lazy_module
from django_agents.core.names import printable
from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.models import Job, Table, WorkRows, control, link

if TYPE_CHECKING:
    from django_agents.workflows.api import controls, deletion, reruns, results, search
    from django_agents.workflows.approvals.models import Approval, ApprovalRows
else:
    controls = lazy_module("django_agents.workflows.api.controls")
    deletion = lazy_module("django_agents.workflows.api.deletion")
    reruns = lazy_module("django_agents.workflows.api.reruns")
    results = lazy_module("django_agents.workflows.api.results")
    search = lazy_module("django_agents.workflows.api.search")

UNFINISHED = ["queued", "running", "waiting", "paused"]
FINISHED = ["complete", "errored", "terminated"]


class RunRows(WorkRows["WorkflowRun"]):
    """A queryset of runs. Its `delete()` spares those that are unfinished or still needed."""

    def unfinished(self) -> "RunRows":
        """Those that are queued, running, waiting or paused."""
        return self.filter(status__in=UNFINISHED)

    def _remove(self) -> int:
        return deletion.delete_finished(self)


class WorkflowRun(Job):
    """One execution of a workflow, from its start to its end.

    Attributes:
        workflow_id: Text that is unique in the project.
        workflow: The label of its class.
        version: The class's `version` when it started.
        status: queued, running, waiting, paused, complete, errored or terminated.
        is_finished: Whether it is complete, errored or terminated.
        payload: What it was started with.
        result: What `run` returned, or None.
        error: Why it failed, as text, or None.
        progress: The latest that it reported, or None.
        metadata: The plain JSON that it was started with, by which runs can be found.
        pending_approval: The oldest `Approval` that it waits for itself, or None.
        pending_approvals: A queryset of all that it and its descendants wait for, oldest first.
        approvals: A related manager of the `Approval`s that it has asked for itself.
        deadline: When it errors if it has not finished, or None.
        round: Counts from 1, and goes up with each `continue_as_new`.
        earlier_rounds: A related manager of the rounds before this one, each a completed run.
        waiting_for: What holds it up, in words for people, or "". The wording may change.
        wakes_at: When its earliest wait ends by itself, or None.
        steps: A related manager of the `StepRecord`s of this round.
        children: A related manager of the runs that it started with `step.start_workflow`.
        parent: The run that started it, or None.
        created_at: When it was asked for.
        finished_at: When it ended, or None.
    """

    class Status(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        WAITING = "waiting", _("Waiting")
        PAUSED = "paused", _("Paused")
        COMPLETE = "complete", _("Complete")
        ERRORED = "errored", _("Errored")
        TERMINATED = "terminated", _("Terminated")

    kind = "workflow"

    workflow_id = ExactTextField(_("workflow id"), max_length=200)
    workflow = ExactTextField(_("workflow"), max_length=100)
    version = models.IntegerField(_("version"), default=1)
    status = models.CharField(_("status"), max_length=12, choices=Status, default="queued")
    waiting_for = models.TextField(_("waiting for"), default="")
    wakes_at = models.DateTimeField(_("waiting until"), null=True)
    encoded_metadata = models.TextField(default="{}")
    started_at = models.DateTimeField(_("started"), null=True)
    unread_events = models.IntegerField(default=0)
    parent = link("self", "children", null=True)
    # Part of every idempotency key. `restart()` draws a new one.
    salt = models.CharField(max_length=32)
    # The position of the step whose failure ended the run, and those of other unhandled failures.
    failed_step = models.IntegerField(null=True)
    encoded_failures = models.TextField(null=True)
    # The run is past going forward, and its `undo` functions have yet to finish.
    undoing = models.BooleanField(default=False)

    starts_at = models.DateTimeField(null=True)  # NULL once that time has come.
    deadline = models.DateTimeField(_("deadline"), null=True)
    encoded_parking = models.TextField(null=True)  # See `Parking`.
    # Whether its parent has begun to wait for it. NULL if the code that started it did not say.
    is_awaited = models.BooleanField(null=True)
    # Goes up when step records are deleted or moved, which reading the new ones would not show.
    revision = models.IntegerField(default=0, db_default=0)

    format = models.SmallIntegerField(default=1, db_default=1)  # The least that its alarms have.
    # With a newer format, its status as code that knows that format last set it.
    guarded_status = models.CharField(max_length=12, null=True)

    round = models.IntegerField(_("round"), default=1, db_default=1)
    # Set on the row that keeps an earlier round. The run itself goes on in its own row.
    continued_as = link("self", "earlier_rounds", null=True)
    forked_from = link("self", "+", null=True)
    forked_from_step = ExactTextField(max_length=200, null=True)

    concurrency_key = ExactTextField(_("concurrency key"), max_length=200, null=True)
    # The slots that it competes for, until it finishes; and whether it has one.
    slot_group = models.BigIntegerField(null=True)
    admitted = models.BooleanField(default=True)

    objects = RunRows.as_manager()  # type: ignore[misc]

    class Meta(Job.Meta):
        verbose_name = _("workflow run")
        verbose_name_plural = _("workflow runs")
        constraints = [
            models.UniqueConstraint(name="agents_run_id", fields=["workflow_id"]),
            # The first release wakes any run with an alarm that its workers take. Such a worker
            # can then neither begin the run nor fail it, and so puts it off.
            models.CheckConstraint(
                name="agents_run_needs_newer_worker",
                condition=Q(guarded_status=None)
                | Q(guarded_status=models.F("status"))
                | Q(status__in=["queued", "waiting", "paused", "terminated"]),
            ),
        ]
        indexes = [
            models.Index(name="agents_run_of_agent", fields=["agent_label", "agent_name", "id"]),
            models.Index(
                name="agents_run_of_agent_by_status",
                fields=["agent_label", "agent_name", "status", "id"],
            ),
            models.Index(name="agents_run_by_status", fields=["status", "id"]),
            models.Index(name="agents_run_by_class", fields=["workflow", "id"]),
            models.Index(name="agents_run_by_start", fields=["created_at", "id"]),
            models.Index(name="agents_run_by_end", fields=["status", "finished_at"]),
            models.Index(
                name="agents_run_to_prune", fields=["status", "workflow", "finished_at", "id"]
            ),
            models.Index(name="agents_run_by_parent", fields=["parent"]),
            models.Index(name="agents_run_by_slot", fields=["slot_group", "admitted", "id"]),
            NarrowIndex(
                name="agents_run_rounds",
                fields=["continued_as", "id"],
                where=Q(continued_as__isnull=False),
            ),
            NarrowIndex(
                name="agents_run_latest",
                fields=["id"],
                where=Q(continued_as__isnull=True),
            ),
        ]

    def __str__(self) -> str:
        return printable(f"{self.workflow} {self.workflow_id}")

    @control
    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        """Delete this run, which must have finished. Its approvals stay on record."""
        count = deletion.delete(self)
        return count, {self._meta.label: count}

    @property
    def public_id(self) -> str:
        return str(self.workflow_id)

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = plain_json.decode(self.encoded_metadata)
        return metadata

    @property
    def pending_approval(self) -> "Approval | None":
        return search.pending_approval(self)

    @property
    def pending_approvals(self) -> "ApprovalRows":
        return search.pending_approvals(self)

    @property
    def lane(self) -> int:
        return lane_for("run", self.pk)

    @control
    def wait(self, timeout: Duration | None = None) -> Any:
        """Return the result once there is one.

        Raises `WorkflowFailedError` if the run ends without, and `WorkflowTimeoutError` if
        `timeout` passes first.
        """
        return results.wait(self, timeout)

    async def await_result(self, timeout: Duration | None = None) -> Any:
        """The async form of `wait`. It holds no thread while it waits."""
        return await results.wait_async(self, timeout)

    @control
    def deliver_event(self, type: str, payload: Any = None, *, key: str | None = None) -> bool:
        """Send an event. Returns False if the run has finished or has seen this `key`."""
        return controls.deliver(self, type, payload, key)

    @control
    def pause(self) -> None:
        """Hold the run before its next step."""
        controls.pause(self)

    @control
    def resume(self) -> None:
        """Let a paused run go on."""
        controls.resume(self)

    @control
    def terminate(self, undo: bool = False) -> None:
        """End the run and its children now. With `undo`, their undo functions then run."""
        controls.terminate(self, undo)

    @control
    def retry(self) -> None:
        """Go on from the steps that failed, with fresh attempts."""
        reruns.retry(self)

    @control
    def restart(self, from_step: str | None = None) -> None:
        """Forget `from_step` and the later steps, or all of them, and run again."""
        reruns.restart(self, from_step)

    @control
    def fork(self, from_step: str | None = None, workflow_id: str | None = None) -> "WorkflowRun":
        """Start a new run with a copy of the steps before `from_step`. This one stays as it is."""
        return reruns.fork(self, from_step, workflow_id)

    adeliver_event = async_wrapper(deliver_event)
    apause = async_wrapper(pause)
    aresume = async_wrapper(resume)
    aterminate = async_wrapper(terminate)
    aretry = async_wrapper(retry)
    arestart = async_wrapper(restart)
    afork = async_wrapper(fork)


WHOLE = -1


class StepKey(NamedTuple):
    """What a replay matches a step by."""

    name: str
    occurrence: int
    item: int = WHOLE
    is_undo: bool = False


class BranchKey(NamedTuple):
    """One branch of the `gather` or `race` that has this name and occurrence."""

    name: str
    occurrence: int
    label: str

    @classmethod
    def decode(cls, text: str) -> "BranchKey":
        return cls(*plain_json.decode(text))

    def encode(self) -> str:
        return json.dumps(self)

    @property
    def prefix(self) -> str:
        """What the names of its steps begin with."""
        repeat = f" #{self.occurrence + 1}" if self.occurrence else ""
        return f"{self.name}{repeat}/{self.label}/"

    @property
    def group(self) -> StepKey:
        return StepKey(self.name, self.occurrence)


class StepRecord(Table):
    """What became of one step, one item of a `map`, or the undo of either. It is for reading only.

    A step has no record until its first attempt ends or its wait begins. `str(record)` tells
    apart those of one name: "charge", "charge #2", "send [0]" and "undo charge".

    Attributes:
        name: The step's name. In a branch, it begins with those of the group and the branch.
        kind: The method of `step` that made it, such as "do" or "sleep", or "undo".
        status: waiting, retrying, complete or failed.
        attempts: How many attempts have ended.
        result: What the function of a `do` or an `atomic` returned, once it is complete.
        error_type: The name of the exception's class, if an attempt has failed, or "".
        error_message: That exception's text, or "".
        started_at: When it began.
        wakes_at: When it is tried again or its wait ends, or None.
        finished_at: When it ended, or None. A wait that the run gave up, such as the loser of a
            race, has one and is still "waiting".
    """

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
    branch = models.TextField(null=True)  # A `BranchKey`, or NULL outside any branch.
    # Unique in the run, but for the items of a map. In a branch it follows the order of the code.
    position = models.IntegerField()
    sequence = models.IntegerField(null=True)  # Orders the writes of the run's records.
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
        constraints = [
            models.UniqueConstraint(name="agents_step_key", fields=["run", *StepKey._fields])
        ]

    def __str__(self) -> str:
        repeat = f" #{self.occurrence + 1}" if self.occurrence else ""
        item = f" [{self.item}]" if self.item != WHOLE else ""
        return f"{'undo ' if self.is_undo else ''}{printable(self.name)}{repeat}{item}"

    @cached_property
    def key(self) -> StepKey:
        return StepKey(self.name, self.occurrence, self.item, self.is_undo)

    @property
    def whole(self) -> StepKey:
        """The key of the step that this is, or is an item or the undo of."""
        return StepKey(self.name, self.occurrence)

    @property
    def facts(self) -> dict[str, Any]:
        """What this kind of step notes besides its result: an event's type, a child's id."""
        facts: dict[str, Any] = plain_json.decode(self.encoded_facts)
        return facts

    @property
    def result(self) -> Any:
        return values.decode(self.encoded_result)

    @cached_property
    def child_id(self) -> str:
        """Of a `start_workflow` that is complete."""
        return str(self.result)

    @cached_property
    def event_type(self) -> str:
        """Of a `wait_for_event` that is complete."""
        return str(self.facts["type"])

    @property
    def is_settled(self) -> bool:
        return self.status in ("complete", "failed")

    @property
    def is_open(self) -> bool:
        return self.finished_at is None and self.status in ("waiting", "retrying")

    @property
    def is_withdrawn(self) -> bool:
        """Whether the run stopped waiting for it. If it is reached again, it begins anew."""
        return self.status == "waiting" and self.finished_at is not None

    @property
    def is_step(self) -> bool:
        """Whether the code reaches it, which it does not an item or an undo."""
        return self.item == WHOLE and not self.is_undo

    @property
    def order(self) -> int:
        """Sorts as `sequence`. The first release wrote none, and took one step at a time."""
        return self.position - 2**32 if self.sequence is None else self.sequence


class OpenAttempt(Table):
    """An attempt at a step that is slow and under way, or that was cut off. No replay reads it."""

    class Ending(models.TextChoices):
        UNKNOWN = ""  # It is under way for as long as its claim lasts.
        TIMED_OUT = "timeout"
        STOPPED = "stopped"

    OF_ITS_STEP = ("run_id", *StepKey._fields, "kind", "branch", "position")

    id = models.BigIntegerField(primary_key=True)
    run = link("WorkflowRun", "+")
    name = ExactTextField(max_length=200)
    occurrence = models.IntegerField(default=0)
    item = models.IntegerField(default=WHOLE)
    is_undo = models.BooleanField(default=False)
    kind = models.CharField(max_length=30)
    branch = models.TextField(null=True)
    position = models.IntegerField()

    number = models.IntegerField()
    token = models.BigIntegerField()  # Of its claim.
    started_at = models.DateTimeField()
    ending = models.CharField(max_length=12, choices=Ending, default="")
    ended_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        indexes = [models.Index(name="agents_attempt_of_run", fields=["run", "started_at"])]

    @property
    def step(self) -> StepRecord:
        """A record with no status, for its name and its place."""
        return StepRecord.unsaved(**{name: getattr(self, name) for name in self.OF_ITS_STEP})


class RunEvent(Table):
    """An event sent to a run. It stays after it is consumed, so that its key is remembered."""

    run = link("WorkflowRun", "events")
    type = ExactTextField(max_length=200)
    key = ExactTextField(max_length=200, null=True)
    encoded_payload = models.TextField(default="null")
    consumed = models.BooleanField(default=False)
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_event_unread", fields=["run", "consumed", "type", "id"]),
            models.Index(name="agents_event_by_key", fields=["run", "key"]),
        ]


class RunTag(Table):
    """A digest of one entry in a run's metadata, so that filters use an index on any database."""

    run = link("WorkflowRun", "tags")
    digest = models.CharField(max_length=32)

    class Meta(Table.Meta):
        indexes = [
            models.Index(name="agents_tag_by_digest", fields=["digest", "run"]),
            models.Index(name="agents_tag_of_run", fields=["run"]),
        ]
