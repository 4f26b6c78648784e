"""Reads retention periods, as `RETENTION` and a workflow's `retention` give them."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeAlias

from django_agents.basics.durations import to_timedelta
from django_agents.basics.options import check_choice

# None keeps for ever.
Periods: TypeAlias = Mapping[str, timedelta | None]

STATUSES = ["complete", "errored", "terminated"]


def read_periods(value: Any, what: str, keys: list[str] = STATUSES) -> Periods:
    """A dict with some of `keys`; or one duration, or None, for all the statuses."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(STATUSES, _period(value, what))
    return {
        check_choice(key, keys, f"A key of {what}"): _period(period, f'{what}["{key}"]')
        for key, period in value.items()
    }


def _period(value: Any, what: str) -> timedelta | None:
    return None if value is None else to_timedelta(value, what)
