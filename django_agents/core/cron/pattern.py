"""Parses a whole cron expression, and finds the naive times that match it through croniter."""

import re
from calendar import monthrange
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import product

from croniter import CroniterBadDateError, croniter

from django_agents.core.cron.fields import DAY, UNITS, WEEKDAY, CronProblem, Field, parse_field
from django_agents.core.names import normalize_text, suggest

# A date that falls on a given weekday at all, even 29 February, does so within 40 years.
HORIZON_YEARS = 50
# Any start shows whether a pattern ever matches, and a fixed one keeps parsing repeatable.
PROBE = datetime.fromisoformat("2026-01-01")

_LONGEST_EXPRESSION = 1000
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Pattern:
    second: Field
    minute: Field
    hour: Field
    day: Field
    month: Field
    weekday: Field

    @property
    def is_fixed_time(self) -> bool:
        """Whether it names times of day, which run once however the clocks change."""
        return not (self.minute.starred or self.hour.starred)

    @property
    def either_day(self) -> bool:
        """Whether one of the two day fields is enough for a match, as in Vixie cron."""
        return not (self.day.starred or self.weekday.starred)

    def __str__(self) -> str:
        seconds = [] if self.second.values == (0,) else [self.second]
        fields = [*seconds, self.minute, self.hour, self.day, self.month, self.weekday]
        return " ".join(map(str, fields))


def parse_pattern(expression: str) -> Pattern:
    if len(expression) > _LONGEST_EXPRESSION:
        raise CronProblem(f"It is longer than the limit of {_LONGEST_EXPRESSION:,} characters.")
    text = re.sub(" ?, ?", ",", normalize_text(expression))
    if re.match("(cron_)?tz=", text):
        raise CronProblem("Pass the time zone separately, as tz=.")
    if text.startswith("@") and text not in _ALIASES:
        raise CronProblem(f"The shorthands are {', '.join(_ALIASES)}.{suggest(text, _ALIASES)}")
    fields = _ALIASES.get(text, text).split()
    if len(fields) not in (5, 6):
        raise CronProblem(
            "It needs five fields (minute, hour, day of the month, month, day of the week), "
            f'as in "0 3 * * *", or six with seconds first. It has {len(fields)}.'
        )
    fields = fields if len(fields) == 6 else ["0", *fields]
    return _normalize(Pattern(*map(parse_field, fields, UNITS)))


def _normalize(pattern: Pattern) -> Pattern:
    """Spell a field with a star wherever that changes nothing, so equal patterns look alike."""
    minute, hour, day, weekday = pattern.minute, pattern.hour, pattern.day, pattern.weekday
    if not pattern.is_fixed_time:
        minute, hour = _with_star(minute), _with_star(hour)
    if not pattern.either_day:
        day, weekday = (Field.every(old.unit) if old.is_full else old for old in (day, weekday))
        if day.is_full or weekday.is_full:
            day, weekday = _with_star(day), _with_star(weekday)
    elif day.is_full or weekday.is_full:
        day, weekday = Field.every(DAY), Field.every(WEEKDAY)
    second, month = _with_star(pattern.second), _with_star(pattern.month)
    normal = Pattern(second, minute, hour, day, month, weekday)
    # "*/45" reads better as a list, but its star may be the only one.
    if normal.is_fixed_time != pattern.is_fixed_time:
        return replace(normal, minute=pattern.minute, hour=pattern.hour)
    return normal


def _with_star(field: Field) -> Field:
    """The field, starred if that reads better: "*/15" and "*/7", but "0,45"."""
    whole, step = field.unit.values, field.step
    if step is None or field.specials or field.values != tuple(whole[::step]):
        return replace(field, starred=False)
    return replace(field, starred=len(whole) % step == 0 or len(field.values) > 4)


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
        """The first match later than `wall`, a naive time in whole seconds."""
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
            if self._days_needed <= (length := monthrange(wall.year, wall.month)[1]):
                return wall
            wall = wall.replace(day=length, hour=23, minute=59, second=59)
        return None


def _kinds(field: Field) -> list[str]:
    return [_numbers(field), *field.specials] if field.values else [*field.specials]


def _numbers(field: Field) -> str:
    return "*" if field.is_full else ",".join(map(str, field.values))
