"""When a schedule runs."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, ClassVar, TypeAlias

from django.utils.translation import gettext

from django_agents.core.cron import Cron
from django_agents.core.durations import Duration, describe, looks_like_duration, to_timedelta
from django_agents.core.errors import InvalidArgument, UnreadableValue
from django_agents.core.moments import after, parse_moment, to_utc, to_zone
from django_agents.core.names import quoted
from django_agents.core.options import check_period
from django_agents.database.clock import clock

When: TypeAlias = datetime | date | Duration
Zone: TypeAlias = str | tzinfo | None

# Counting a cron's ticks means walking them. Past this many, the count is an estimate.
MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Once:
    type: str
    at: datetime


class Recurrence(ABC):
    type: ClassVar[str]

    @abstractmethod
    def next_after(self, moment: datetime) -> datetime: ...

    @abstractmethod
    def count(self, since: datetime, until: datetime) -> int:
        """How many ticks lie after `since`, up to and including `until`."""

    @abstractmethod
    def identity(self) -> str:
        """Equal for two timings that a caller would call the same."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def describe(self) -> str: ...

    def ticks(self, since: datetime, until: datetime) -> Iterator[datetime]:
        while (since := self.next_after(since)) <= until:
            yield since

    def last_ticks(self, since: datetime, until: datetime, most: int) -> list[datetime]:
        """The end of `ticks`, found without walking all of a long downtime."""
        reach = timedelta(seconds=most)
        while True:
            start = since if reach >= until - since else until - reach
            found = deque(self.ticks(start, until), maxlen=most)
            if len(found) == most or start == since:
                return list(found)
            reach *= 4


@dataclass(frozen=True)
class Interval(Recurrence):
    """Ticks lie on a grid through `anchor`, so slow runs cause no drift."""

    type: ClassVar[str] = "interval"
    period: timedelta
    anchor: datetime

    @classmethod
    def from_now(cls, interval: Duration) -> "Interval":
        return cls(check_period(interval, "interval"), clock.now())

    def next_after(self, moment: datetime) -> datetime:
        return after(self.anchor, ((moment - self.anchor) // self.period + 1) * self.period)

    def count(self, since: datetime, until: datetime) -> int:
        return max(0, (until - self.anchor) // self.period - (since - self.anchor) // self.period)

    def last_ticks(self, since: datetime, until: datetime, most: int) -> list[datetime]:
        if self.count(since, until) > most:
            since = until - most * self.period
        return list(self.ticks(since, until))

    def identity(self) -> str:
        return f"every {self.period // timedelta.resolution}"

    def to_json(self) -> dict[str, Any]:
        microseconds = self.period // timedelta.resolution
        return {"microseconds": microseconds, "from": self.anchor.isoformat()}

    def describe(self) -> str:
        return gettext("Every %(period)s") % {"period": describe(self.period)}


@dataclass(frozen=True)
class CronTiming(Recurrence):
    type: ClassVar[str] = "cron"
    cron: Cron
    offset: timedelta = timedelta()

    def next_after(self, moment: datetime) -> datetime:
        return after(self.cron.next_after(moment - self.offset), self.offset)

    def count(self, since: datetime, until: datetime) -> int:
        count = 0
        for count, tick in enumerate(self.ticks(since, until), 1):
            if count == MOST_COUNTED:
                return round(count * ((until - since) / (tick - since)))
        return count

    def identity(self) -> str:
        return f"cron {self.cron.expression} {self.cron.zone.key}"

    def to_json(self) -> dict[str, Any]:
        return {"cron": self.cron.expression, "tz": self.cron.zone.key}

    def describe(self) -> str:
        return self.cron.describe()


def read_when(when: When, tz: Zone = None) -> Once | Recurrence:
    """What the `when` of `schedule()` means."""
    zone = to_zone(tz)
    if isinstance(when, str):
        when = parse_moment(when) or when
    if isinstance(when, date):
        moment = when if isinstance(when, datetime) else datetime.combine(when, time.min)
        return Once("scheduled", to_utc(moment, zone))
    if isinstance(when, str) and not looks_like_duration(when):
        if len(when.split(maxsplit=2)) < 3 and not any(mark in when for mark in "@*"):
            raise InvalidArgument(
                f'when {quoted(when)} is not a date such as "2026-03-01 09:30", a delay such as '
                '"3 days", or a cron expression such as "0 3 * * *".'
            )
        return CronTiming(Cron.parse(when, zone))
    return Once("delayed", after(clock.now(), to_timedelta(when, "when")))


def recurrence_of(options: dict[str, Any]) -> Recurrence:
    """The timing in a recurring schedule's stored options, moved by its jitter."""
    try:
        timing, offset = options["timing"], offset_of(options)
        if "cron" in timing:
            return CronTiming(Cron.parse(timing["cron"], timing["tz"]), offset)
        period = check_period(timedelta(microseconds=timing["microseconds"]), "The interval")
        return Interval(period, datetime.fromisoformat(timing["from"]) + offset)
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise UnreadableValue(f"Cannot read the stored timing: {error}") from error


def offset_of(options: dict[str, Any]) -> timedelta:
    """The part of its jitter that a schedule has drawn."""
    return timedelta(seconds=options.get("offset", 0))


def until_of(options: dict[str, Any]) -> datetime | None:
    return to_utc(datetime.fromisoformat(options["until"])) if "until" in options else None


def has_ended_by(options: dict[str, Any], tick: datetime) -> bool:
    return (until := until_of(options)) is not None and tick > until


def expiry_of(options: dict[str, Any], tick: datetime) -> datetime | None:
    return after(tick, timedelta(seconds=options["expires"])) if "expires" in options else None
