"""Cron schedules in a time zone.

When the clocks change, a fixed-time job runs once: at the end of a skipped hour, or on the first
pass through a repeated one. A job with `*` in its minute or hour runs whenever the clock shows a
match. croniter would run the first kind twice, so it is given only naive times.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from django_agents.core.cron.description import in_words
from django_agents.core.cron.fields import CronProblem
from django_agents.core.cron.pattern import HORIZON_YEARS, PROBE, Pattern, WallSearch, parse_pattern
from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.moments import LATEST, to_utc, to_zone
from django_agents.core.names import quoted, type_name

_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Cron:
    """An expression and its zone. Make one with `Cron.parse`."""

    expression: str
    zone: ZoneInfo
    _pattern: Pattern = field(compare=False, repr=False)
    _search: WallSearch = field(compare=False, repr=False)

    @staticmethod
    def parse(expression: str, tz: str | tzinfo | None = None) -> "Cron":
        """Read five fields, six with seconds first, or a shorthand such as "@daily"."""
        if not isinstance(expression, str):
            raise InvalidType(
                f'A cron expression is text such as "0 3 * * *", not {type_name(expression)}.'
            )
        return _parse(expression, to_zone(tz))

    def next_after(self, moment: datetime) -> datetime:
        """The first run that is strictly later than `moment`, in UTC."""
        moment = to_utc(moment, None if moment.tzinfo else self.zone)
        run = self._next_run(moment)
        if run is None:
            raise InvalidArgument(
                f"The cron expression {quoted(self.expression)} has no run after {moment}."
            )
        return run

    def describe(self) -> str:
        """The schedule for people: "At 03:00 every day (Europe/Berlin)"."""
        return f"{in_words(self._pattern) or self.expression} ({self.zone.key})"

    def _next_run(self, moment: datetime) -> datetime | None:
        wall = self._wall(moment)
        run = self._first_run(wall, moment)
        if self._pattern.is_fixed_time:
            return run
        first, second = self._utc_candidates(wall)
        if moment < second and first < second:
            # The clocks are about to go back, and will show earlier times again.
            change = self._clock_change(first, second)
            if run is None or run >= change:
                return self._first_run(self._wall(change) - _SECOND, change - _SECOND)
        return run

    def _first_run(self, wall: datetime, moment: datetime) -> datetime | None:
        """The first run later than `moment`, among the matches after `wall`."""
        fixed = self._pattern.is_fixed_time
        last_year = wall.year + HORIZON_YEARS
        while (match := self._search.after(wall)) and match.year <= last_year:
            if match >= LATEST.replace(tzinfo=None) - timedelta(days=1):
                break
            first, second = self._utc_candidates(match)
            if first > second:  # the clocks skip this time
                end_of_gap = self._clock_change(second, first)
                if fixed:
                    return end_of_gap
                wall = self._wall(end_of_gap) - _SECOND
            elif first > moment:
                return first
            elif not fixed:
                return second
            else:  # the clocks repeat this time, and it has had its run
                wall = self._wall(self._clock_change(first, second) - _SECOND)
        return None

    def _wall(self, moment: datetime) -> datetime:
        return moment.astimezone(self.zone).replace(tzinfo=None, microsecond=0, fold=0)

    def _utc_candidates(self, wall: datetime) -> tuple[datetime, datetime]:
        """`wall` in UTC, by the offset before a clock change and by the offset after it."""
        return (
            wall.replace(tzinfo=self.zone, fold=0).astimezone(UTC),
            wall.replace(tzinfo=self.zone, fold=1).astimezone(UTC),
        )

    def _clock_change(self, start: datetime, end: datetime) -> datetime:
        """The first instant of the offset that `end` has and `start` has not."""
        offset = end.astimezone(self.zone).utcoffset()

        def has_changed(seconds: int) -> bool:
            return (start + seconds * _SECOND).astimezone(self.zone).utcoffset() == offset

        return start + bisect_left(range((end - start) // _SECOND), True, key=has_changed) * _SECOND


@lru_cache(maxsize=1024)
def _parse(expression: str, zone: ZoneInfo) -> Cron:
    try:
        pattern = parse_pattern(expression)
        cron = Cron(str(pattern), zone, pattern, WallSearch(pattern))
        if cron._next_run(PROBE.replace(tzinfo=UTC)) is None:
            raise CronProblem(f"That date and time never comes in {zone.key}.")
    except CronProblem as problem:
        raise InvalidArgument(
            f"The cron expression {quoted(expression)} is invalid. {problem}"
        ) from None
    return cron
