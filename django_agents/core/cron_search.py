"""Finds the next wall-clock time that matches a pattern, through croniter."""

from calendar import monthrange
from copy import copy
from datetime import datetime
from itertools import product

from croniter import CroniterBadDateError, croniter

from django_agents.core.cron_fields import Field
from django_agents.core.cron_pattern import Pattern

# A date that falls on a given weekday at all, even 29 February, does so within 40 years.
HORIZON_YEARS = 50
# Any start shows whether a pattern ever matches, and a fixed one keeps parsing repeatable.
PROBE = datetime.fromisoformat("2026-01-01")


class WallSearch:
    """The earliest match of several simple searches.

    croniter cannot mix numbers with `L`, `W` or `#` in a field, and with those it always wants
    both day fields to match. So each search has one kind of day in each field.
    """

    def __init__(self, pattern: Pattern) -> None:
        days, weekdays = _kinds(pattern.day), _kinds(pattern.weekday)
        if pattern.either_day:
            pairs = [*product(days, "*"), *product("*", weekdays)]
        else:
            pairs = [*product(days, weekdays)]
        searches = [_SimpleSearch(pattern, day, weekday) for day, weekday in pairs]
        self._searches = [search for search in searches if search.after(PROBE)]

    def after(self, wall: datetime) -> datetime | None:
        """The first match later than the naive time `wall`, if there is one."""
        wall = wall.replace(microsecond=0)
        return min(filter(None, [search.after(wall) for search in self._searches]), default=None)


class _SimpleSearch:
    def __init__(self, pattern: Pattern, day: str, weekday: str) -> None:
        # croniter moves "31W" to the end of a shorter month. That is our "LW", while our "31W"
        # skips such months, as "31" does.
        self._days_needed = int(day[:-1]) if day.endswith("W") and day != "LW" else 0
        fields = [
            *map(_numbers, [pattern.second, pattern.minute, pattern.hour]),
            "31W" if day == "LW" else day,
            _numbers(pattern.month),
            f"L{weekday[0]}" if weekday.endswith("L") else weekday,
        ]
        self._template = croniter(
            " ".join(fields),
            PROBE,
            day_or=False,
            second_at_beginning=True,
            max_years_between_matches=HORIZON_YEARS,
        )

    def after(self, wall: datetime) -> datetime | None:
        cursor = copy(self._template)  # a croniter has state, and threads share this object
        last_year = wall.year + HORIZON_YEARS
        while wall.year <= last_year:
            try:
                wall = cursor.get_next(datetime, wall)
            except (CroniterBadDateError, OverflowError):
                break
            if not self._days_needed:
                return wall
            if self._days_needed <= (length := monthrange(wall.year, wall.month)[1]):
                return wall
            wall = wall.replace(day=length, hour=23, minute=59, second=59)
        return None


def _kinds(field: Field) -> list[str]:
    return [_numbers(field), *field.specials] if field.values else [*field.specials]


def _numbers(field: Field) -> str:
    return "*" if field.is_full else ",".join(map(str, field.values))
