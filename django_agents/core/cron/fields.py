"""Parses one field of a cron expression into its values, and prints it in normal form.

croniter misreads some fields (`9-9` as `*`, `R` as random), so it is given only parsed numbers.
"""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from django_agents.core.names import quoted, suggest


class CronProblem(Exception):
    """What is wrong with an expression, as a sentence."""


class Unit(NamedTuple):
    name: str
    values: range
    words: tuple[str, ...] = ()


_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
UNITS = (
    Unit("second", range(60)),
    Unit("minute", range(60)),
    Unit("hour", range(24)),
    DAY := Unit("day of the month", range(1, 32)),
    Unit("month", range(1, 13), tuple(_MONTHS.split())),
    WEEKDAY := Unit("day of the week", range(7), tuple(_WEEKDAYS.split())),
)

_RANGE = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?")


@dataclass(frozen=True)
class Field:
    unit: Unit
    values: tuple[int, ...]
    # Days that depend on the month: "L", "LW", "15W", "5L", "1#2".
    specials: tuple[str, ...] = ()
    # A star means more than its values: it decides daylight saving, and how the day fields combine.
    starred: bool = False

    @classmethod
    def every(cls, unit: Unit) -> "Field":
        return cls(unit, tuple(unit.values), starred=True)

    @property
    def is_full(self) -> bool:
        return len(self.values) == len(self.unit.values)

    @property
    def step(self) -> int | None:
        """The even distance between the values, if there are several and they have one."""
        gaps = {high - low for low, high in zip(self.values, self.values[1:], strict=False)}
        return gaps.pop() if len(gaps) == 1 else None

    def __str__(self) -> str:
        rest = set(self.values)
        star = []
        if self.starred:
            whole = self.unit.values
            step = next(n for n in range(1, len(whole) + 1) if rest.issuperset(whole[::n]))
            rest -= set(whole[::step])
            star = ["*" if step == 1 else f"*/{step}"]
        elif len(self.values) > 4 and (self.step or 1) > 1:
            return ",".join([f"{self.values[0]}-{self.values[-1]}/{self.step}", *self.specials])
        return ",".join([*star, *_as_ranges(sorted(rest)), *self.specials])


def _as_ranges(values: list[int]) -> list[str]:
    items: list[str] = []
    for _, pairs in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [str(value) for _, value in pairs]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return items


def parse_field(text: str, unit: Unit) -> Field:
    is_day = unit in (DAY, WEEKDAY)
    if is_day and text == "?":
        return Field.every(unit)
    values: set[int] = set()
    specials = set()
    for item in text.split(","):
        if special := _special(item, unit):
            specials.add(special)
        else:
            values.update(_expand(item, unit))
    if len(values) == len(unit.values):
        specials.clear()
    starred = text.startswith("*") if is_day else "*" in text
    return Field(unit, tuple(sorted(values)), tuple(sorted(specials)), starred)


def _special(item: str, unit: Unit) -> str | None:
    if unit is DAY:
        if item in ("l", "lw"):
            return item.upper()
        if nearest := re.fullmatch(r"(\d+)w|w(\d+)", item):
            return f"{_value(nearest[1] or nearest[2], unit)}W"
    elif unit is WEEKDAY:
        if last := re.fullmatch(r"(\w+)#?l|l(\d)", item):
            return f"{_value(last[1] or last[2], unit) % 7}L"
        if nth := re.fullmatch(r"(\w+)#(\d+)", item):
            if not 1 <= int(nth[2]) <= 5:
                raise CronProblem(f"In {quoted(item)}, the number after # must be from 1 to 5.")
            return f"{_value(nth[1], unit) % 7}#{int(nth[2])}"
    return None


def _expand(item: str, unit: Unit) -> list[int]:
    parts = _RANGE.fullmatch(item)
    if parts is None:
        raise CronProblem(f"The {unit.name} {quoted(item)} is not like 5, 1-5, 1,5, * or */5.")
    start, end, every = parts.groups()
    whole = unit.values
    step = int(every or 1)
    if not 1 <= step <= len(whole):
        raise CronProblem(
            f"The step of the {unit.name} must be from 1 to {len(whole)}, not {step}. "
            "For a longer period, use an interval."
        )
    first = whole[0] if start is None else _value(start, unit)
    if end is not None:
        last = whole[-1] if unit is DAY and end == "l" else _value(end, unit)
    else:
        last = whole[-1] if start is None or every else first
    if last < first:  # wraps around, as in 22-2
        last += len(whole)
    return [whole[(value - whole[0]) % len(whole)] for value in range(first, last + 1, step)]


def _value(text: str, unit: Unit) -> int:
    lowest = unit.values[0]
    highest = 7 if unit is WEEKDAY else unit.values[-1]  # Sunday is both 0 and 7
    if text.isdecimal() and lowest <= int(text) <= highest:
        return int(text)
    for value, word in enumerate(unit.words, lowest):
        if len(text) >= 3 and word.startswith(text):
            return value
    if text in ("h", "r"):
        raise CronProblem(f"Hashed and random values are not supported. Choose a {unit.name}.")
    raise CronProblem(
        f"The {unit.name} must be from {lowest} to {highest}, not {quoted(text)}."
        + suggest(text, [*unit.words, *(word[:3] for word in unit.words)])
    )
