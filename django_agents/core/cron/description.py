"""Describes common cron patterns in words, for the admin."""

from collections.abc import Iterable
from itertools import product

from django.utils.dates import MONTHS, WEEKDAYS
from django.utils.text import get_text_list
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_agents.core.cron.fields import Field
from django_agents.core.cron.pattern import Pattern

_LONGEST_LIST = 6


def in_words(pattern: Pattern) -> str | None:
    """None if words would not state the pattern exactly."""
    listed_times = _listed_times(pattern)
    times = listed_times or _repeating_times(pattern)
    days = _days(pattern)
    if times is None or days is None:
        return None
    if not days and listed_times:
        days = _("every day")
    months = ""
    if not pattern.month.is_full:
        months = _("in %(months)s") % {"months": _join([MONTHS[n] for n in pattern.month.values])}
    return " ".join(filter(None, [times, days, months]))


def _listed_times(pattern: Pattern) -> str | None:
    hours, minutes, seconds = pattern.hour.values, pattern.minute.values, pattern.second.values
    if len(hours) * len(minutes) * len(seconds) > _LONGEST_LIST:
        return None
    times = [_clock(*parts) for parts in product(hours, minutes, seconds)]
    return _("At %(times)s") % {"times": _join(times)}


def _repeating_times(pattern: Pattern) -> str | None:
    hours, minutes, seconds = pattern.hour.values, pattern.minute.values, pattern.second.values
    if (step := _period(pattern.second)) and pattern.minute.is_full:
        frequency = _("Every second") if step == 1 else _("Every %(num)d seconds") % {"num": step}
    elif seconds != (0,):
        return None
    elif step := _period(pattern.minute):
        frequency = _("Every minute") if step == 1 else _("Every %(num)d minutes") % {"num": step}
    elif pattern.hour.is_full and minutes != (0,) and len(minutes) <= _LONGEST_LIST:
        phrase = ngettext(
            "At minute %(minutes)s of every hour",
            "At minutes %(minutes)s of every hour",
            len(minutes),
        )
        return phrase % {"minutes": _join(minutes)}
    elif len(minutes) == 1 and (step := pattern.hour.step):
        frequency = _("Every hour") if step == 1 else _("Every %(num)d hours") % {"num": step}
        is_even = _period(pattern.hour) and minutes == (0,)
        return frequency if is_even else _between(frequency, pattern)
    else:
        return None
    if pattern.hour.is_full:
        return frequency
    return _between(frequency, pattern) if len(hours) == 1 or pattern.hour.step == 1 else None


def _between(frequency: str, pattern: Pattern) -> str:
    fields = (pattern.hour, pattern.minute, pattern.second)
    return _("%(pace)s from %(first)s to %(last)s") % {
        "pace": frequency,
        "first": _clock(*(field.values[0] for field in fields)),
        "last": _clock(*(field.values[-1] for field in fields)),
    }


def _period(field: Field) -> int | None:
    """The field's step, if it starts at zero and divides the minute, hour or day evenly."""
    step = field.step
    even = step and field.values[0] == 0 and step * len(field.values) == len(field.unit.values)
    return step if even else None


def _days(pattern: Pattern) -> str | None:
    """Empty for every day."""
    if pattern.day.is_full:
        return "" if pattern.weekday.is_full else _weekdays(pattern.weekday)
    return _days_of_month(pattern.day) if pattern.weekday.is_full else None


def _days_of_month(field: Field) -> str | None:
    if field.specials == ("L",) and not field.values:
        return _("on the last day of the month")
    if field.specials or len(field.values) > _LONGEST_LIST:
        return None
    phrase = ngettext(
        "on day %(days)s of the month", "on days %(days)s of the month", len(field.values)
    )
    return phrase % {"days": _join(field.values)}


def _weekdays(field: Field) -> str | None:
    if field.specials:
        return None
    numbers = sorted((value - 1) % 7 for value in field.values)  # Django's week starts on Monday
    names = [WEEKDAYS[number] for number in numbers]
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return _("on %(first)s to %(last)s") % {"first": names[0], "last": names[-1]}
    return _("on %(weekdays)s") % {"weekdays": _join(names)}


def _clock(hour: int, minute: int, second: int) -> str:
    return f"{hour:02}:{minute:02}" + (f":{second:02}" if second else "")


def _join(items: Iterable[object]) -> str:
    return str(get_text_list([str(item) for item in items], _("and")))
