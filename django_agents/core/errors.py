"""Every exception that the app raises on purpose."""

from django.core.exceptions import PermissionDenied, ValidationError


class AgentsError(Exception):
    """The base of this app's errors."""


class InvalidArgument(AgentsError, ValueError):
    """An argument has the right type and an unusable value."""


class InvalidType(AgentsError, TypeError):
    """An argument has the wrong type, or holds something that cannot be stored."""


class LimitExceeded(InvalidArgument):
    """Something is larger than a documented limit allows."""


class UnreadableValue(AgentsError, ValueError):
    """Stored text is not something that this app wrote."""


class UnknownWork(AgentsError, LookupError):
    """Stored work names a class or method that this process does not have."""


class UnknownValue(UnknownWork, UnreadableValue):
    """A stored value needs a class or a key that this process lacks. Its work is put off."""


class MiddlewareFailed(AgentsError):
    """Middleware raised before the work had begun. It is postponed, and uses no attempt."""


class NonRetryableError(AgentsError):
    """Raise this in a callback, step or fiber to fail without further attempts."""


class InvalidTransition(AgentsError):
    """A control was used in a status that does not allow it."""


class WorkTimeoutError(AgentsError, TimeoutError):
    """A callback or step ran past its timeout."""


class WorkerCrashedError(AgentsError):
    """Work crashed its worker repeatedly."""


class WorkflowNotFound(AgentsError, LookupError):
    """The agent has no run with this id."""


class WorkflowConflict(InvalidArgument):
    """A `workflow_id` is in use by a run of another class, agent, tenant or payload."""


class WorkflowFailedError(AgentsError):
    """The run that `wait()` waited for ended as errored or terminated."""


class WorkflowTimeoutError(AgentsError, TimeoutError):
    """A wait reached its timeout."""


class ReplayError(AgentsError):
    """A workflow's code breaks a rule of replay. Fix the code, then `retry()` the run."""


class StepError(AgentsError):
    """A step failed permanently. A replay raises an equal error.

    Attributes:
        step: The step's name.
        error_type: The name of the class of its last exception.
        message: That exception's text.
    """

    def __init__(self, step: str, error_type: str, message: str) -> None:
        super().__init__(step, error_type, message)
        self.step = step
        self.error_type = error_type
        self.message = message

    def __str__(self) -> str:
        cause = f"{self.error_type}: {self.message}" if self.message else self.error_type
        return f"Step {self.step!r} failed with {cause}"


class WorkflowRejectedError(AgentsError):
    """An approver said no.

    Attributes:
        reason: What they wrote, which may be empty.
        workflow_id: The run's id.
    """

    def __init__(self, reason: str, workflow_id: str) -> None:
        super().__init__(reason, workflow_id)
        self.reason = reason
        self.workflow_id = workflow_id

    def __str__(self) -> str:
        return self.reason or "No reason was given."


class ApprovalCancelled(AgentsError):
    """An event of the wait's `cancel_on` type withdrew the request."""


class ApprovalNotPending(AgentsError):
    """The approval is already settled, is on hold, or has not been asked for yet."""


class ApprovalChanged(AgentsError):
    """A voter has changed the approval's values since the `version` that was given."""


class NotAnApprover(AgentsError, PermissionDenied):
    """This user may not decide this approval."""


class InvalidDecision(AgentsError, ValidationError, ValueError):
    """An approval's form refused the metadata. `message_dict` has the errors by field."""


class RpcError(AgentsError):
    """Raise this in an `@rpc` method to show its text to the caller."""


class FiberStopped(BaseException):
    """Raised by `stash` when the fiber is cancelled or its worker shuts down. Do not catch it."""


class ClaimLost(BaseException):
    """Raised by a write from code whose work another worker has claimed. Do not catch it."""
