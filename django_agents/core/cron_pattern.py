"""A whole cron expression, as a pattern that wall-clock times match. It knows nothing of zones."""

import re
from dataclasses import dataclass, replace

from django_agents.core.cron_fields import (
    DAY,
    HOUR,
    MINUTE,
    MONTH,
    SECOND,
    WEEKDAY,
    CronProblem,
    Field,
    parse_field,
)
from django_agents.core.names import level, suggest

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
    units = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY)
    return _tidy(Pattern(*map(parse_field, _six_fields(expression), units)))


def _six_fields(expression: str) -> list[str]:
    if len(expression) > _LONGEST_EXPRESSION:
        raise CronProblem(f"It is longer than the limit of {_LONGEST_EXPRESSION:,} characters.")
    text = re.sub(" ?, ?", ",", level(expression))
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
    return fields if len(fields) == 6 else ["0", *fields]


def _tidy(pattern: Pattern) -> Pattern:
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
    tidied = Pattern(second, minute, hour, day, month, weekday)
    # "*/45" reads better as a list, but its star may be the only one.
    if tidied.is_fixed_time != pattern.is_fixed_time:
        return replace(tidied, minute=pattern.minute, hour=pattern.hour)
    return tidied


def _with_star(field: Field) -> Field:
    """The field, starred if that reads better: "*/15" and "*/7", but "0,45"."""
    whole, step = field.unit.values, field.step
    if step is None or field.specials or field.values != tuple(whole[::step]):
        return replace(field, starred=False)
    return replace(field, starred=len(whole) % step == 0 or len(field.values) > 4)
