"""The order in which a run's records are listed: each branch whole, under its gather or race."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from django.db.models import BooleanField, Case, Q, QuerySet, When

from django_agents.models import StepRecord
from django_agents.pages import display
from django_agents.workflows.models import WHOLE, BranchKey
from django_agents.workflows.records import GROUPS

ORDER = ("is_undo", "position", "item")
IS_WITHDRAWN = Case(
    When(Q(status="waiting", finished_at__isnull=False), then=True),
    default=False,
    output_field=BooleanField(),
)


@dataclass(eq=False)
class Branch:
    """One that has a record. Nothing is stored of the others."""

    key: BranchKey
    group_id: int
    ids: list[int] = field(default_factory=list)  # Of its own records.
    was_stopped: bool = False
    outer: "Branch | None" = None
    depth: int = 1


class Outline:
    """`ids` has every record, and undos last. They are read only if SQL cannot sort them."""

    def __init__(self, run_id: int, unrecorded: Sequence[StepRecord] = ()) -> None:
        """`unrecorded` have negative ids, and so come before a record of the same step."""
        steps = StepRecord.objects.filter(run_id=run_id).order_by(*ORDER)
        self.branch_of: dict[int, Branch] = {}
        self.ids: Sequence[int] | QuerySet[Any, int] = steps.values_list("pk", flat=True)
        groups = steps.filter(kind__in=GROUPS, item=WHOLE).values_list("name", "occurrence", "pk")
        group_ids = {(name, occurrence): pk for name, occurrence, pk in groups}
        if group_ids or unrecorded:
            rows = list(steps.values_list(*ORDER, "pk", "branch", IS_WITHDRAWN))
            rows += [(*attrgetter(*ORDER, "pk", "branch")(one), False) for one in unrecorded]
            self.ids = self._sort([row[len(ORDER) :] for row in sorted(rows)], group_ids)

    def _sort(self, rows: list[Any], groups: dict[tuple[str, int], int]) -> list[int]:
        branches: dict[str | None, Branch | None] = {None: None}
        inside: dict[int, list[Branch]] = defaultdict(list)
        top = []
        for pk, encoded, is_withdrawn in rows:
            if encoded not in branches:
                branches[encoded] = new = _branch(encoded or "", groups)
                if new is not None:
                    inside[new.group_id].append(new)
            if (branch := branches[encoded]) is None:
                top.append(pk)
            else:
                branch.ids.append(pk)
                branch.was_stopped |= is_withdrawn
        ids = list(self._walk(top, inside))
        # In a damaged record a group may lie inside itself.
        return list(dict.fromkeys([*ids, *(row[0] for row in rows)]))

    def _walk(self, top: list[int], inside: dict[int, list[Branch]]) -> Iterator[int]:
        """Without recursion, since branches nest to any depth."""
        stack = top[::-1]
        while stack:
            yield (pk := stack.pop())
            outer = self.branch_of.get(pk)
            for branch in reversed(inside.get(pk, ())):
                branch.outer, branch.depth = outer, outer.depth + 1 if outer else 1
                self.branch_of.update(dict.fromkeys(branch.ids, branch))
                stack += reversed(branch.ids)


def _branch(encoded: str, groups: dict[tuple[str, int], int]) -> Branch | None:
    """None if it is damaged or its group is missing. Its steps then stand by themselves."""

    def read() -> Branch:
        key = BranchKey.decode(encoded)
        return Branch(key._replace(label=str(key.label)), groups[key.name, key.occurrence])

    return display.unless_damaged(read)
