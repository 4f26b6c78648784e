"""What the lower packages need of the classes that users write."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from django_agents.core.address import Address
from django_agents.core.durations import Duration
from django_agents.core.retry import Retry


class Agent(Protocol):
    """`django_agents.Agent`, which documents these members."""

    initial_state: ClassVar[Any]
    concurrency: ClassVar[int | None]
    retry: ClassVar[Retry]
    timeout: ClassVar[Duration | None]
    hung_timeout: ClassVar[Duration | None]
    queue_name: ClassVar[str]
    priority: ClassVar[int]
    _label: ClassVar[str]
    _declarations: ClassVar[Mapping[str, tuple[Any, ...]]]
    _address: Address

    def __init__(self, name: str) -> None: ...

    def validate_state(self, state: Any, source: Any) -> Any: ...

    def on_state_changed(self, state: Any, source: Any) -> Any: ...

    def on_error(self, error: BaseException) -> Any: ...
