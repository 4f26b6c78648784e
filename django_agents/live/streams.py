"""`current().stream(chunk)`."""

from typing import Any

from django_agents.basics.address import Address
from django_agents.engine.context import Execution
from django_agents.engine.writing import write
from django_agents.live.publishing import publish


class Stream:
    """The chunks of one attempt. `source` names its step, callback or fiber."""

    def __init__(self, address: Address | None, **source: Any) -> None:
        self._address = address
        self._source = source

    def write(self, execution: Execution, chunk: Any) -> None:
        frame = {"type": "stream", **self._source, "chunk": chunk}
        write(lambda: publish(self._address, frame), execution)

    def close(self, execution: Execution) -> None:
        pass
