"""The hooks that an agent can override. Each may be `async def`."""

from typing import Any

from django_agents.core.methods import placeholder
from django_agents.fibers.models import Fiber
from django_agents.live.connection import Connection
from django_agents.workflows.approvals.models import Approval
from django_agents.workflows.models import WorkflowRun


class AgentHooks:
    """The `on_workflow_*`, `on_approval_*` and `on_fiber_*` hooks are durable, like callbacks."""

    @placeholder
    def validate_state(self, state: Any, source: Any) -> Any:
        """Raise to refuse a new state. `source` is "server", or the client's connection."""

    @placeholder
    def on_state_changed(self, state: Any, source: Any) -> Any:
        """The state has been replaced."""

    @placeholder
    def on_error(self, error: BaseException) -> Any:
        """A callback or hook has failed its last attempt."""

    @placeholder
    def on_workflow_progress(self, run: WorkflowRun, progress: Any) -> Any:
        """A run has reported progress. Of several reports in a row, only the latest may come."""

    @placeholder
    def on_workflow_event(self, run: WorkflowRun, event: Any) -> Any:
        """A run has called `step.send_event`."""

    @placeholder
    def on_workflow_complete(self, run: WorkflowRun, result: Any) -> Any:
        """A run has returned, or called `step.report_complete`."""

    @placeholder
    def on_workflow_error(self, run: WorkflowRun, error: str) -> Any:
        """A run has raised, was rejected, or called `step.report_error`."""

    @placeholder
    def on_approval_requested(self, approval: Approval) -> Any:
        """A run has asked for a decision."""

    @placeholder
    def on_approval_escalated(self, approval: Approval) -> Any:
        """An escalation or a reminder has come due."""

    @placeholder
    def on_fiber_recovered(self, fiber: Fiber) -> Any:
        """A fiber has lost its worker, and is starting again from its snapshot."""

    @placeholder
    def on_fiber_complete(self, fiber: Fiber) -> Any:
        """A fiber has returned."""

    @placeholder
    def on_fiber_error(self, fiber: Fiber) -> Any:
        """A fiber has failed its last attempt."""

    @placeholder
    def on_fiber_cancelled(self, fiber: Fiber) -> Any:
        """A fiber has been cancelled."""

    @placeholder
    def can_connect(self, user: Any, scope: Any) -> Any:
        """Whether `user` may see all that this instance sends, and call its `@rpc` methods.

        It is asked again at least once a minute while the client stays.
        """
        return False

    @placeholder
    def can_set_state(self, user: Any) -> Any:
        """Whether a connected `user` may replace the state. Checked at every write."""
        return False

    @placeholder
    def on_connect(self, connection: Connection) -> Any:
        """A client has connected, and has been sent its snapshot."""

    @placeholder
    def on_message(self, connection: Connection, message: Any) -> Any:
        """A client has sent JSON that is neither a state nor a call."""

    @placeholder
    def on_close(self, connection: Connection) -> Any:
        """A client has disconnected. This is not called if the web server is killed."""
