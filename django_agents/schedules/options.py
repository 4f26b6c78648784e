"""Checks the options of a schedule."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django_agents.core.durations import Duration, to_timedelta
from django_agents.core.errors import InvalidArgument
from django_agents.core.limits import Limit, Share, check_limit
from django_agents.core.moments import after
from django_agents.core.names import check_name
from django_agents.core.options import (
    INHERIT,
    End,
    Timeout,
    check_choice,
    check_end,
    check_if_exists,
    check_period,
    check_priority,
    check_retry,
    check_timeout,
)
from django_agents.core.retry import Retry, is_of_first_format
from django_agents.database.clock import clock
from django_agents.queue.models import FORMAT
from django_agents.schedules.timing import Zone

MISSED_POLICIES = ["once", "skip", "all"]
NEWER_OPTIONS = {"expires", "jitter", "until"}


@dataclass(frozen=True)
class Options:
    """The checked options of a schedule."""

    key: str | None
    priority: int | None
    stored: dict[str, Any]
    limit: Share | None
    if_exists: str | None
    max_wait: timedelta | None
    expires: timedelta | datetime | None

    @property
    def format(self) -> int:
        is_plain = self.limit is None and NEWER_OPTIONS.isdisjoint(self.stored)
        return 1 if is_plain and is_of_first_format(self.stored.get("retry")) else FORMAT

    @classmethod
    def check(
        cls,
        key: str | None,
        retry: Retry | None,
        timeout: Timeout,
        priority: int | None,
        limit: Limit | None,
        *,
        is_recurring: bool,
        tz: Zone = None,
        missed: str = "once",
        if_exists: str | None = None,
        max_wait: Duration | None = None,
        expires: End | None = None,
        until: End | None = None,
        jitter: Duration | None = None,
    ) -> "Options":
        # Only what the caller gave is stored, so that a change to the class reaches old rows.
        stored: dict[str, Any] = {}
        if (missed := check_choice(missed, MISSED_POLICIES, "missed")) != "once":
            stored["missed"] = missed
        if retry is not None:
            stored["retry"] = check_retry(retry).to_json()
        if timeout is not INHERIT:
            stored["timeout"] = check_timeout(timeout)
        expiry, if_exists = check_end(expires, "expires", tz), check_if_exists(if_exists, key)
        if isinstance(expiry, timedelta):
            stored["expires"] = expiry.total_seconds()
        if is_recurring:
            stored |= _of_ticks(expiry, check_end(until, "until", tz), jitter)
        elif until is not None:
            raise InvalidArgument("until is for a cron or an interval. For one run, use expires.")
        elif jitter is not None:
            raise InvalidArgument("jitter is for a cron or an interval, and this runs once.")
        return cls(
            None if key is None else check_name(key, "key"),
            None if priority is None else check_priority(priority),
            stored,
            check_limit(limit),
            if_exists,
            None if max_wait is None else _check_max_wait(max_wait, key, if_exists, is_recurring),
            expiry,
        )


def _of_ticks(
    expires: timedelta | datetime | None,
    until: timedelta | datetime | None,
    jitter: Duration | None,
) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    if isinstance(expires, datetime):
        raise InvalidArgument(
            "For a cron or an interval, expires is a duration: how late each tick may begin. "
            "To end the schedule at a time, use until."
        )
    if isinstance(until, timedelta):
        until = after(clock.now(), until)
    if until is not None:
        stored["until"] = until.isoformat()
    if jitter is not None and (spread := to_timedelta(jitter, "jitter")):
        stored["jitter"] = spread.total_seconds()
    return stored


def _check_max_wait(
    max_wait: Duration, key: str | None, if_exists: str | None, is_recurring: bool
) -> timedelta:
    if is_recurring:
        raise InvalidArgument("max_wait bounds a debounce, so it is not for a cron or an interval.")
    if key is None:
        raise InvalidArgument("max_wait bounds a debounce, so give a key too.")
    if if_exists == "keep":
        raise InvalidArgument('With if_exists="keep" nothing is put off, so leave out max_wait.')
    return check_period(max_wait, "max_wait")
