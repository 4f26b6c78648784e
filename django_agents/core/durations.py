"""Parses durations such as "1h30m", and describes them in words."""

import re
import unicodedata
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from django.utils.translation import ngettext

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded
from django_agents.core.names import normalize_text, quoted, suggest, type_name

Duration: TypeAlias = timedelta | int | float | str

MAX_DURATION = timedelta(days=36_525)

_LONGEST_TEXT = 200
_EXAMPLES = 'Write it like "90s", "1h30m", "7 days" or "PT5M".'
_UNITS = {
    spelling: Fraction(seconds)
    for seconds, spellings in [
        ("604800", "w wk wks week weeks"),
        ("86400", "d day days"),
        ("3600", "h hr hrs hour hours"),
        ("60", "m min mins minute minutes"),
        ("1", "s sec secs second seconds"),
        ("0.001", "ms msec msecs millis millisecond milliseconds"),
        ("0.000001", "us \u00b5s \u03bcs usec usecs microsecond microseconds"),
    ]
    for spelling in spellings.split()
}
_CALENDAR_UNIT = re.compile(r"(?:mo|mon|mth|month|quarter|y|yr|year)s?")

# A comma before three digits may group thousands, so "1,500" is not read at all.
_NUMBER = r"(?:\d+(?:\.\d+|,\d{1,2}(?!\d))?|\.\d+)"
_TERM = re.compile(rf"({_NUMBER}|an?(?= )) ?([^\W\d_]+)(?:\.(?!\d))?(?:,? and |, ?| )?")
_CLOCK = re.compile(r"(?:(\d+) (?:days?,? )?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_ISO = re.compile(rf"p(?=.)((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")
_OPENING = re.compile(
    r"(?:in |every )?[+-]? ?(?:\.?\d[\d,]*(?:\.\d+)?(?:$|:| \d+:| ?[^\W\d_])|an? \w|pt?-?[\d.])"
)


class _Unreadable(Exception):
    """The text is not a duration. The message says how to fix it."""


def to_timedelta(value: Duration, what: str = "duration") -> timedelta:
    """Read a `timedelta`, seconds, or text such as "1h30m". Zero is allowed."""
    if isinstance(value, timedelta):
        _check_range(value.total_seconds(), what)
        return value
    if isinstance(value, str):
        try:
            seconds = _read(value)
        except _Unreadable as advice:
            raise InvalidArgument(f"{what} {quoted(value)} is not a duration. {advice}") from None
        _check_range(seconds, what)
        return timedelta(microseconds=round(seconds * 1_000_000))
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise InvalidType(
            f'{what} must be a timedelta, seconds or text such as "90s", not {type_name(value)}.'
        )
    if value.is_nan() if isinstance(value, Decimal) else value != value:
        raise InvalidArgument(f"{what} is NaN. Give a number of seconds.")
    _check_range(value, what)
    return timedelta(seconds=float(value))


def refuse_ambiguous(value: Duration, what: str, *, needs_unit: bool = True) -> None:
    """For a duration whose misreading would delete data or hide an alarm."""
    text = unicodedata.normalize("NFKC", value).strip() if isinstance(value, str) else ""
    # Beside hours or seconds, or after the T of ISO 8601, it can only be minutes.
    if re.search(r"\d\s*M(?![^\W\d_])", text) and not re.search(r"(?i)\d\s*[hs]|t\d", text):
        raise InvalidArgument(
            f'{what} {quoted(text)} could be minutes or months. Write "minutes" or "days".'
        )
    if needs_unit and (
        bare := re.fullmatch(r"(?i)(?:in|every)?\s*\+?\s*((?=.*[1-9])[\d.,]+)", text)
    ):
        raise InvalidArgument(
            f'{what} needs a unit, as in "{bare[1]} days" or "{bare[1]} minutes".'
        )


def _check_range(seconds: float | Fraction | Decimal, what: str) -> None:
    if seconds < 0:
        raise InvalidArgument(f"{what} is negative. Give zero or more.")
    if seconds > MAX_DURATION.days * 86_400:
        raise LimitExceeded(f"{what} is longer than the limit of 100 years. Check its unit.")


@lru_cache(maxsize=256)
def _read(text: str) -> Fraction:
    if len(text) > _LONGEST_TEXT:
        raise _Unreadable(_EXAMPLES)
    text = normalize_text(text).removeprefix("in ")
    if text.startswith("-"):
        return -_seconds(text[1:].lstrip())
    return _seconds(text.removeprefix("+").lstrip())


def _seconds(text: str) -> Fraction:
    if re.fullmatch(_NUMBER, text):
        return _number(text)
    if clock := _CLOCK.fullmatch(text):
        parts = zip(clock.groups("0"), "dhms", strict=True)
        return sum((_number(count) * _UNITS[unit] for count, unit in parts), Fraction())
    if re.fullmatch(r"\d+:\d\d", text):
        raise _Unreadable('It could mean hours or minutes: write it like "1h30m" or "01:30:00".')
    if iso := _ISO.fullmatch(text):
        text = iso[1].replace("m", "months") + (iso[2] or "")
    return _sum_of_terms(text)


def _sum_of_terms(text: str) -> Fraction:
    counts: dict[Fraction, Fraction] = {}
    position = 0
    while position < len(text) or not counts:
        term = _TERM.match(text, position)
        if term is None:
            raise _Unreadable(_EXAMPLES)
        unit = _unit(term[2])
        if unit in counts:
            raise _Unreadable("It has the same unit twice.")
        counts[unit] = _number(term[1])
        position = term.end()
    return sum((unit * count for unit, count in counts.items()), Fraction())


def _number(text: str) -> Fraction:
    return Fraction(1 if text in ("a", "an") else text.replace(",", "."))


def _unit(word: str) -> Fraction:
    if word in _UNITS:
        return _UNITS[word]
    if _CALENDAR_UNIT.fullmatch(word):
        raise _Unreadable('Months and years vary in length: count days, as in "30 days".')
    guess = suggest(word, [unit for unit in _UNITS if len(unit) > 3 and unit.endswith("s")])
    raise _Unreadable(f"The unit {quoted(word)} is unknown.{guess or ' ' + _EXAMPLES}")


def looks_like_duration(text: str) -> bool:
    """Whether `text` is meant as a duration, even a faulty one, and not as cron or a date."""
    text = normalize_text(text[:_LONGEST_TEXT])
    return _OPENING.match(text) is not None and not re.search(r"[*?#]|^\d{8}t", text)


def describe(duration: timedelta) -> str:
    """The duration in words, such as "1 hour 30 minutes", in the active language."""
    if duration < timedelta():
        return f"-{describe(-duration)}"
    minutes, seconds = divmod(duration.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    millis, micros = divmod(duration.microseconds, 1000)
    parts = [
        (duration.days, ngettext("%(num)d day", "%(num)d days", duration.days)),
        (hours, ngettext("%(num)d hour", "%(num)d hours", hours)),
        (minutes, ngettext("%(num)d minute", "%(num)d minutes", minutes)),
        (seconds, in_seconds := ngettext("%(num)d second", "%(num)d seconds", seconds)),
        (millis, ngettext("%(num)d millisecond", "%(num)d milliseconds", millis)),
        (micros, ngettext("%(num)d microsecond", "%(num)d microseconds", micros)),
    ]
    words = [phrase % {"num": count} for count, phrase in parts if count]
    return " ".join(words) or in_seconds % {"num": 0}


def took(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
