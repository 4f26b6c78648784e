"""What a workflow takes and gives, for type checkers. Left out, each is `Any`."""

from typing import TYPE_CHECKING, Any, Generic

from django_agents.core.durations import Duration
from django_agents.workflows.models import WorkflowRun

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # Python has defaults from 3.13. Checkers bring this.

    Payload = TypeVar("Payload", default=Any)
    Payload_co = TypeVar("Payload_co", default=Any, covariant=True)
    Result = TypeVar("Result", default=Any)
    Result_co = TypeVar("Result_co", covariant=True)

    # Were the model itself generic, mypy would take each field of a bare one for `Any`.
    class RunOf(WorkflowRun, Generic[Result_co]):
        """A run whose workflow is known."""

        workflow_id: str
        status: str

        def wait(self, timeout: Duration | None = None) -> Result_co: ...

        async def await_result(self, timeout: Duration | None = None) -> Result_co: ...

else:
    from typing import TypeVar

    Payload, Result = TypeVar("Payload"), TypeVar("Result")
    Payload_co = TypeVar("Payload_co", covariant=True)

    class RunOf:
        def __class_getitem__(cls, result: object) -> type[WorkflowRun]:
            return WorkflowRun
