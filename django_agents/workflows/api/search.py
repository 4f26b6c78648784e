"""Finds runs."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from django_agents.core import plain_json
from django_agents.core.address import Address
from django_agents.core.errors import InvalidType, WorkflowNotFound
from django_agents.core.names import check_name, digest, quoted, shown, type_name
from django_agents.core.options import check_choices
from django_agents.database.querysets import chunks
from django_agents.workflows import workflow_classes
from django_agents.workflows.approvals.models import Approval, ApprovalRows
from django_agents.workflows.models import RunRows, RunTag, WorkflowRun

if TYPE_CHECKING:
    from django_agents.workflows.workflow import Workflow

Statuses: TypeAlias = str | Iterable[str] | None


def encode_metadata(metadata: Mapping[str, Any] | None) -> str:
    if metadata is not None and not isinstance(metadata, Mapping):
        raise InvalidType(f"metadata must be a dict, not {type_name(metadata)}.")
    return plain_json.encode(dict(metadata or {}), "metadata")


def tags_of(metadata: dict[str, Any]) -> list[str]:
    alike = json.loads(json.dumps(metadata), parse_float=_whole_if_possible)
    return [digest(key, json.dumps(value, sort_keys=True)) for key, value in alike.items()]


def _whole_if_possible(text: str) -> float:
    """To JSON, 1.0 and 1 are one number."""
    number = float(text)
    return int(number) if number.is_integer() else number


def find(address: Address, workflow_id: str) -> WorkflowRun | None:
    runs: RunRows = WorkflowRun.objects.of(address)
    return runs.filter(workflow_id=check_name(workflow_id, "workflow_id")).first()


def get(address: Address, workflow_id: str) -> WorkflowRun:
    if (run := find(address, workflow_id)) is None:
        raise WorkflowNotFound(f"{address} has no run with the id {quoted(str(workflow_id))}.")
    return run


def search(
    address: Address,
    status: Statuses,
    workflow: "type[Workflow] | str | None",
    metadata: Mapping[str, Any] | None,
) -> RunRows:
    runs: RunRows = WorkflowRun.objects.of(address).filter(continued_as=None)
    if status is not None:
        runs = runs.filter(status__in=check_choices(status, WorkflowRun.Status.values, "status"))
    if isinstance(workflow, str):
        runs = runs.filter(workflow=workflow)
    elif workflow is not None and workflow_classes.has(workflow):
        runs = runs.filter(workflow=workflow._label)
    elif workflow is not None:
        raise InvalidType(f"workflow must be a Workflow class or its label, not {shown(workflow)}.")
    for tag in tags_of(plain_json.decode(encode_metadata(metadata))):
        runs = runs.filter(pk__in=RunTag.objects.filter(digest=tag).values("run_id"))
    return runs.order_by("-id")


def with_descendants(ids: list[int]) -> list[int]:
    found, generation = dict.fromkeys(ids), ids
    runs = WorkflowRun.objects.values_list("pk", flat=True)
    while generation:
        children = (pk for some in chunks(generation) for pk in runs.filter(parent_id__in=some))
        generation = [pk for pk in children if pk not in found]
        found |= dict.fromkeys(generation)
    return list(found)


def pending_approval(run: WorkflowRun) -> Approval | None:
    asked = Approval.objects.using(run._state.db).filter(run_id=run.pk, status="pending")
    return asked.exclude(run__status="errored").first()


def pending_approvals(run: WorkflowRun) -> ApprovalRows:
    """Those of the run and of its descendants."""
    asked: list[int] = []
    generation = [run.pk]
    while generation:
        children: list[int] = []
        for ids in chunks(generation):
            asked += Approval.objects.filter(run_id__in=ids).pending().values_list("pk", flat=True)
            children += WorkflowRun.objects.filter(parent_id__in=ids).values_list("pk", flat=True)
        generation = children
    approvals: ApprovalRows = Approval.objects.filter(pk__in=asked).order_by("id")
    return approvals
