"""Takes an action on each row of a selection, and sums up what became of them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Self

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from django_agents.core.errors import AgentsError, ClaimLost
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.database.transactions import is_transient
from django_agents.queue.fence import write
from django_agents.schedules.models import Schedule

MOST_REASONS = 20
LONGEST_REASON = 300


@dataclass
class Tally:
    done: int = 0
    # By the reason without the row's name: how many rows it spared, and the first one's in full.
    reasons: dict[str, tuple[int, str]] = field(default_factory=dict)

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def encode(self) -> str:
        return json.dumps(asdict(self))

    def spare(self, name: str, reason: str) -> None:
        general = reason.replace(name, "…")[:LONGEST_REASON]
        if general not in self.reasons and len(self.reasons) >= MOST_REASONS:
            general = _("Other reasons.")
        in_full = reason if name in reason else f"{name}: {reason}"
        count, first = self.reasons.get(general, (0, in_full[: 2 * LONGEST_REASON]))
        self.reasons[general] = count + 1, first


def apply(
    action: Callable[[Any], object],
    ids: Sequence[Any],
    rows: dict[Any, Any],
    selected_at: datetime,
    tally: Tally,
) -> list[Any]:
    """Returns the rows that were acted on. Call it in a transaction."""
    done = []
    for id in ids:
        if (row := rows.get(id)) is None:
            tally.spare(f"#{id}", _("It no longer exists."))
        elif (ended_at := _ended_at(row)) is not None and ended_at > selected_at:
            # It may have another error by now, which whoever confirmed has not seen.
            tally.spare(str(row), _("It has ended since it was selected."))
        elif reason := _refusal(action, row):
            tally.spare(str(row), reason)
        else:
            done.append(row)
    tally.done += len(done)
    return done


def _ended_at(row: Any) -> datetime | None:
    if isinstance(row, Schedule):
        return row.due_at if row.status == "failed" else None
    return getattr(row, "finished_at", None)


def _refusal(action: Callable[[Any], object], row: Any) -> str:
    try:
        write(partial(action, row))
    except ValidationError as error:
        return " ".join(error.messages)
    except Exception as error:
        if is_transient(error) or isinstance(error, ClaimLost):
            raise
        if isinstance(error, AgentsError):
            return str(error)
        logger.exception("A bulk action failed on %s", row)  # A damaged row stops no other.
        return Failure.of(error).text
    return ""
