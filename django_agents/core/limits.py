"""`Limit`: a rate and a concurrency that hold across all workers, for all work that names them."""

import copy
import json
import math
import re
import time
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, Self

from django_agents.core.address import lane_for
from django_agents.core.durations import describe, to_timedelta
from django_agents.core.errors import InvalidArgument, InvalidType, UnreadableValue
from django_agents.core.logs import logger
from django_agents.core.names import check_name, normalize_text, printable, quoted, shown
from django_agents.core.options import check_count

MOST_STARTS = 1_000_000_000
SHORTEST_PERIOD, LONGEST_PERIOD = timedelta(milliseconds=1), timedelta(days=366)
MOST_REMEMBERED = 10_000

_RATE = re.compile(r"(\d{1,3}(?:,\d{3})+|\d{1,20}|0?\.\d{1,9}) ?(?:/|per |an? |every ) ?(.+)")
_STARTED_AT = time.time()


class Rate(NamedTuple):
    starts: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.starts:,} / {describe(timedelta(seconds=self.seconds))}"


class Figures(NamedTuple):
    """A name has one set. That of the process which started last wins, as after a deploy."""

    since: float
    rate: Rate | None
    concurrency: int | None

    def agree_with(self, other: "Figures") -> bool:
        return self[1:] == other[1:]

    @classmethod
    def from_json(cls, data: list[object]) -> Self:
        match data:
            case [int() | float() as since, rate, int() | None as concurrency]:
                match rate:
                    case None:
                        return cls(since, None, concurrency)
                    case [int() as starts, int() | float() as seconds] if seconds > 0:
                        return cls(since, Rate(starts, seconds), concurrency)
        raise UnreadableValue(f"Cannot read a stored limit: {shown(data)}")


class Share(NamedTuple):
    """What work needs of a limit, as it is stored."""

    name: str
    key: str | None
    figures: Figures

    @property
    def bucket(self) -> int:
        return lane_for("limit", self.name, *([] if self.key is None else [self.key]))

    def __str__(self) -> str:
        return quoted(self.name) + ("" if self.key is None else f" for {quoted(self.key)}")

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            name, key, figures = json.loads(text)
        except (ValueError, TypeError) as error:
            raise UnreadableValue(f"Cannot read a stored limit: {error}") from error
        return cls(str(name), key and str(key), Figures.from_json(figures))


# By name, what this process's code has said last.
declared: dict[str, Figures] = {}
# By name, the last two sets of figures that disagreed, for the system check.
clashes: dict[str, tuple[Figures, Figures]] = {}
_changes: dict[str, int] = {}


class Limit:
    """At most `rate` starts, such as "500/minute", and `concurrency` attempts at once.

    Attributes:
        name: All work that gives this name shares the limit.
        key: The part that `per` has chosen, or None.
    """

    def __init__(self, name: str, rate: str | None = None, concurrency: int | None = None) -> None:
        self.name = check_name(name, "A limit's name")
        self.key: str | None = None
        if rate is None and concurrency is None:
            raise InvalidArgument(f"The limit {quoted(self.name)} needs a rate or a concurrency.")
        self._figures = Figures(
            _STARTED_AT,
            None if rate is None else check_rate(rate),
            None if concurrency is None else check_count(concurrency, "concurrency"),
        )
        self._declare()

    def __repr__(self) -> str:
        return f"<Limit {Share(self.name, self.key, self._figures)}>"

    def per(self, key: object) -> "Limit":
        """The same limit, counted apart for this key, such as a customer's id."""
        part, own = copy.copy(self), check_name(key, "A limit's key")
        part.key = own if self.key is None else check_name(f"{self.key}/{own}", "A limit's key")
        return part

    def _declare(self) -> Share:
        return Share(self.name, self.key, declare(self.name, *self._figures[1:]))


def declare(name: str, rate: Rate | None, concurrency: int | None) -> Figures:
    """Note what this process's code says of a limit. With no figures, it is lifted."""
    figures, earlier = Figures(_STARTED_AT, rate, concurrency), declared.get(name)
    if earlier is None and len(declared) >= MOST_REMEMBERED:
        declared.pop(next(iter(declared)), None)
    elif earlier is not None and earlier.agree_with(figures):
        return earlier
    elif earlier is not None:
        figures = figures._replace(since=max(time.time(), math.nextafter(earlier.since, math.inf)))
        clashes[name] = earlier, figures
        _changes[name] = _changes.get(name, 0) + 1
        if _changes[name] == 3:
            logger.warning(
                "The limit %s keeps changing its figures, and the latest apply to all its keys. "
                "Give each set of figures a name of its own.",
                printable(quoted(name)),
            )
    declared[name] = figures
    return figures


def check_limit(limit: object, what: str = "limit") -> Share | None:
    if limit is None:
        return None
    if not isinstance(limit, Limit):
        raise InvalidType(
            f'{what} must be a Limit, such as Limit("api", rate="5/s"), not {shown(limit)}.'
        )
    return limit._declare()


def check_rate(rate: object, what: str = "rate") -> Rate:
    if not isinstance(rate, str):
        raise InvalidType(f'{what} must be text such as "500/minute", not {shown(rate)}.')
    return _read_rate(rate[:200], what)


@lru_cache(maxsize=256)
def _read_rate(text: str, what: str) -> Rate:
    if (found := _RATE.fullmatch(normalize_text(text))) is None:
        raise InvalidArgument(
            f'{what} {quoted(text)} is not a rate. Write it like "5/s", "500/minute" or '
            '"25/10s", with a whole number of starts.'
        )
    starts, unit = Fraction(found[1].replace(",", "")), found[2]
    if not 0 < starts <= MOST_STARTS:
        raise InvalidArgument(f"{what} must allow from 1 to {MOST_STARTS:,} starts.")
    period = to_timedelta(f"1 {unit}" if unit[0].isalpha() else unit, f"The period of {what}")
    seconds = period.total_seconds() / min(float(starts), 1)
    if not SHORTEST_PERIOD.total_seconds() <= seconds <= LONGEST_PERIOD.total_seconds():
        raise InvalidArgument(f"The period of {what} must be from a millisecond to 366 days.")
    return Rate(math.ceil(starts), seconds)
