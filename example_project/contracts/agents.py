"""Legal and Finance sign off a contract side by side. Neither needs to be staff."""

from functools import partial
from typing import Any
from uuid import UUID

from contracts.models import Contract
from django_agents import Approvers, Step, Workflow, WorkflowEvent, WorkflowRejectedError

TEAMS = ("Legal", "Finance")


class ChangesRequested(Exception):
    pass


class SignOff(Workflow):
    def run(self, event: WorkflowEvent, step: Step) -> None:
        id = event.payload
        while True:
            draft = step.do("read", read, id)
            try:
                step.gather("sign-off", {team: partial(ask, team, id, draft) for team in TEAMS})
            except ChangesRequested as request:
                step.atomic("send back", mark, id, Contract.Status.CHANGES_REQUESTED, str(request))
                step.wait_for_event("revision", "revised")
            except WorkflowRejectedError as rejection:
                step.atomic("reject", mark, id, Contract.Status.REJECTED, rejection.reason)
                return
            else:
                step.atomic("sign", mark, id, Contract.Status.SIGNED, "")
                return


def ask(team: str, id: UUID, draft: dict[str, Any], step: Step) -> None:
    decision = step.wait_for_approval(
        title=f"{team}: contract with {draft['supplier']}, revision {draft['revision']}",
        details={"terms": draft["terms"]},
        subject=Contract.objects.get(pk=id),
        approvers=Approvers(groups=[team]),
        requested_by=draft["owner"],
        outcomes={"changes": "Request changes"},
    )
    if decision.outcome == "changes":
        # This withdraws the other team's request. Both are asked about the next revision.
        raise ChangesRequested(f"{team}: {decision.reason or 'No reason was given.'}")


def read(id: UUID) -> dict[str, Any]:
    return dict(Contract.objects.values("owner", "supplier", "terms", "revision").get(pk=id))


def mark(id: UUID, status: str, feedback: str) -> None:
    Contract.objects.filter(pk=id).update(status=status, feedback=feedback)
