"""What `step.gather` and `step.race` mean, in plain and async code alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded
from django_agents.core.failures import Failure
from django_agents.core.names import check_name, quoted, type_name
from django_agents.core.options import check_flag
from django_agents.workflows import records
from django_agents.workflows.attempts import check_function
from django_agents.workflows.loaded import LoadedRun
from django_agents.workflows.models import StepRecord
from django_agents.workflows.unwinding import Continue

MOST_BRANCHES = 10_000


class End(NamedTuple):
    """How a branch ended."""

    value: Any = None
    error: BaseException | None = None


@dataclass(frozen=True)
class Group:
    """The arguments of the step. A label is a branch's key as text."""

    kind: str
    keys: dict[str, Any]
    functions: dict[str, Callable[..., Any]]
    return_exceptions: bool

    @classmethod
    def check(cls, kind: str, branches: object, return_exceptions: object = False) -> "Group":
        if not isinstance(branches, Mapping):
            raise InvalidType(
                f"branches must be a dict of names and functions, not {type_name(branches)}."
            )
        if len(branches) > MOST_BRANCHES:
            raise LimitExceeded(f"branches has more than the limit of {MOST_BRANCHES:,} items.")
        if kind == "race" and not branches:
            raise InvalidArgument("A race needs at least one branch.")
        keys = {check_name(key, "A branch's name"): key for key in branches}
        if len(keys) < len(branches):
            raise InvalidArgument("Two branches have names that are the same as text.")
        functions = {
            label: check_function(
                branches[key], f"The branch {quoted(label)}", "Write it as `lambda step: ...`."
            )
            for label, key in keys.items()
        }
        return cls(kind, keys, functions, check_flag(return_exceptions, "return_exceptions"))

    def stops_the_rest(self, end: End) -> bool:
        is_returned = self.return_exceptions and isinstance(end.error, Exception)
        return self.kind == "race" or not (end.error is None or is_returned)

    def recorded_first(self, loaded: LoadedRun, record: StepRecord) -> str | None:
        """The branch that stopped the rest, if that is on record."""
        first: str | None = record.facts.get("first") if record.is_settled else None
        if first is not None and first not in self.keys and self.kind == "race":
            loaded.refuse(
                f"The race {quoted(record.name)} was won by the branch {quoted(first)}, which the "
                "code no longer has. Put that back, then retry the run."
            )
        return first if first in self.keys else None

    def settled(self, record: StepRecord, ends: Mapping[str, End], first: str | None) -> StepRecord:
        error = None if first is None else ends[first].error
        if error is None or isinstance(error, Continue):
            return records.complete(records.cleared(record), first=first)
        failure = Failure.of(error)
        return records.failed(records.cleared(record), failure.type, failure.message, first=first)

    def result(self, ends: Mapping[str, End], first: str | None) -> Any:
        """Unless `first` has failed."""
        if first is not None:
            return self.keys[first], ends[first].value
        return {key: ends[label].error or ends[label].value for label, key in self.keys.items()}
