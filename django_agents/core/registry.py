"""Finds agent and workflow classes by the label that their work is stored under."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from django_agents.core.address import Address
from django_agents.core.durations import Duration
from django_agents.core.errors import LimitExceeded, UnknownWork
from django_agents.core.limits import Limit
from django_agents.core.names import check_name, printable
from django_agents.core.retry import Retry

T = TypeVar("T")

MAX_LABEL_LENGTH = 100


class Agent(Protocol):
    """What the lower packages need of `django_agents.Agent`, which documents these members."""

    initial_state: ClassVar[Any]
    concurrency: ClassVar[int | None]
    retry: ClassVar[Retry]
    timeout: ClassVar[Duration | None]
    hung_timeout: ClassVar[Duration | None]
    queue_name: ClassVar[str]
    priority: ClassVar[int]
    isolate: ClassVar[bool]
    _label: ClassVar[str]
    _rate_limit: ClassVar[Limit | None]
    _declarations: ClassVar[Mapping[str, tuple[Any, ...]]]
    _address: Address

    def __init__(self, name: str) -> None: ...

    def validate_state(self, state: Any, source: Any) -> Any: ...

    def on_state_changed(self, state: Any, source: Any) -> Any: ...

    def on_error(self, error: BaseException) -> Any: ...


class Registry(Generic[T]):
    def __init__(self, noun: str) -> None:
        self.noun = noun
        self._classes: dict[str, type[T]] = {}
        self._known: set[type] = set()
        self._paths: dict[str, set[str]] = {}

    def add(self, label: str | None, cls: type[T]) -> str:
        """Returns the label, which defaults to the class's name."""
        label = check_name(cls.__name__ if label is None else label, "label")
        if len(label) > MAX_LABEL_LENGTH:
            raise LimitExceeded(
                f"A label can have {MAX_LABEL_LENGTH} characters, not {len(label)}."
            )
        self._classes[label] = cls
        self._paths.setdefault(label, set()).add(f"{cls.__module__}.{cls.__qualname__}")
        self._known.add(cls)
        return label

    def has(self, cls: object) -> bool:
        return isinstance(cls, type) and cls in self._known

    def find(self, label: str) -> type[T] | None:
        return self._classes.get(label)

    def get(self, label: str) -> type[T]:
        try:
            return self._classes[label]
        except KeyError:
            raise UnknownWork(
                f'No {self.noun} is labelled "{printable(label)}". Define or import it in the '
                "agents.py of an installed app, and restart the workers."
            ) from None

    def labels(self) -> list[str]:
        return sorted(self._classes)

    def clashes(self) -> dict[str, list[str]]:
        """The labels that several classes use, with the dotted paths of those classes."""
        return {label: sorted(paths) for label, paths in self._paths.items() if len(paths) > 1}

    def __iter__(self) -> Iterator[type[T]]:
        return iter(list(self._classes.values()))


agents: Registry[Agent] = Registry("agent")
