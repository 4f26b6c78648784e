"""Small pieces of HTML. Users' text enters a page only through `text` and `lines`."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from django_agents.core.durations import describe
from django_agents.core.names import printable
from django_agents.database.clock import clock

T = TypeVar("T")

TONES = {
    "good": ("complete", "approved", "done", "alive"),
    "bad": ("errored", "failed", "rejected", "hung", "lost"),
    "busy": ("running", "decided"),
    "held": ("waiting", "pending", "retrying", "escalated", "reminded"),
}
TONE_OF = {status: tone for tone, statuses in TONES.items() for status in statuses}

DAY, HOUR, MINUTE = timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)
SECOND = timedelta(seconds=1)
# Each unit, after the shortest duration for which it is used.
UNITS = [(2 * DAY, DAY), (2 * HOUR, HOUR), (MINUTE, MINUTE)]

# What reading a damaged row can raise.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def unless_damaged(read: Callable[[], T]) -> T | None:
    with suppress(*DAMAGE):
        return read()
    return None


def text(value: object, limit: int = 300) -> str:
    """One line, which a template still has to escape."""
    whole = str(value)
    return printable(whole[:limit]) + ("…" if len(whole) > limit else "")


def lines(value: str) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in value.splitlines())


def badge(status: str, label: object) -> SafeString:
    tone = TONE_OF.get(status, "quiet")
    return format_html('<span class="ag-badge ag-{}">{}</span>', tone, label)


def status_badge(row: Any) -> SafeString:
    return badge(row.status, row.get_status_display())


def with_note(main: object, note: object) -> SafeString:
    """A table cell of two lines."""
    return format_html('{}<small class="ag-note">{}</small>', main, note)


def error(message: object) -> SafeString:
    return format_html('<span class="ag-error">{}</span>', text(message, 140))


def roughly(span: timedelta) -> str:
    """In one unit, or two where one would mislead: "1 day 12 hours", but "5 days"."""
    span = abs(span)
    unit = next((unit for least, unit in UNITS if span >= least), SECOND)
    return describe(round(span / unit) * unit)


def took(span: timedelta) -> str:
    """A measured length of time, as short as a table needs it."""
    seconds = max(0.0, span.total_seconds())
    if seconds < 1:
        return _("%(num)d ms") % {"num": round(seconds * 1000)}
    if seconds < 60:
        return _("%(num)s s") % {"num": formats.number_format(seconds, 1)}
    if seconds < 600:
        return _("%(minutes)d min %(rest)d s") % {"minutes": seconds // 60, "rest": seconds % 60}
    return roughly(span)


def on_the_clock(at: datetime) -> str:
    local = unless_damaged(lambda: timezone.localtime(at)) or at  # The year 9999 can overflow.
    return f"{formats.date_format(local)}, {local:%H:%M:%S %Z}".strip()


def from_now(at: datetime) -> str:
    span = at - clock.now()
    if abs(span) < SECOND:
        return _("just now")
    phrase = _("in %(span)s") if span > timedelta() else _("%(span)s ago")
    return phrase % {"span": roughly(span)}


def relative(at: datetime | None) -> str:
    if at is None:
        return ""
    html = '<time datetime="{}" title="{}">{}</time>'
    return format_html(html, at.isoformat(), on_the_clock(at), from_now(at))


def moment(at: datetime | None) -> str:
    return "" if at is None else with_note(on_the_clock(at), from_now(at))


def facts(*pairs: tuple[object, object]) -> list[tuple[object, object]]:
    """The labelled values of a side panel, without the empty ones."""
    return [(label, value) for label, value in pairs if value not in (None, "")]
