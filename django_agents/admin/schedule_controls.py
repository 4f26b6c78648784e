"""The controls of a schedule, and the form that changes its timing."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from django import forms
from django.utils import timezone, translation
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin.controls import Control
from django_agents.admin.previews import PreviewedForm, refuse_ambiguous_duration
from django_agents.core.durations import describe, looks_like_duration, to_timedelta
from django_agents.core.errors import AgentsError, InvalidArgument
from django_agents.core.moments import after, to_zone
from django_agents.core.options import check_period
from django_agents.database.clock import clock
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.models import Schedule
from django_agents.operations import actions
from django_agents.pages import display
from django_agents.queue.models import State
from django_agents.schedules import api as schedules
from django_agents.schedules.timing import (
    CronTiming,
    Interval,
    Once,
    Recurrence,
    has_ended_by,
    offset_of,
    read_when,
    recurrence_of,
)


def recurrence(schedule: Schedule) -> Recurrence | None:
    """None for a one-time schedule, and for one whose stored timing is damaged."""
    if not schedule.is_recurring:
        return None
    return display.unless_damaged(lambda: recurrence_of(schedule.options))


class TimingForm(PreviewedForm):
    timing = forms.CharField(label=_("Timing"), max_length=200)
    zone = forms.CharField(label=_("Time zone"), max_length=100, required=False)

    def __init__(self, data: Any, row: Any, user: Any) -> None:
        super().__init__(data, row, user)
        self.fields["timing"].help_text = (
            _("A cron such as “30 8 * * mon-fri”, or an interval such as “every 15 minutes”.")
            if row.is_recurring
            else _("A date and time such as “2030-01-31 09:00”, or a delay such as “in 2 hours”.")
        )
        self.initial = {"zone": timezone.get_current_timezone_name()}
        match recurrence(row):
            case CronTiming(cron):
                self.initial = {"timing": cron.expression, "zone": cron.zone.key}
            case Interval(period):
                with translation.override("en"):  # Durations are read in English only.
                    self.initial["timing"] = f"every {describe(period)}"

    def clean_timing(self) -> str:
        text = str(self.cleaned_data["timing"])
        refuse_ambiguous_duration(text, gettext("The timing"), self.fields["timing"].help_text)
        return text

    def clean_zone(self) -> Any:
        try:
            return to_zone(self.cleaned_data["zone"] or None)
        except AgentsError as error:
            raise forms.ValidationError(str(error)) from None

    def clean(self) -> None:
        if not self.errors:
            try:
                self.timing_read = self._read(self.cleaned_data["timing"])
                schedules.check_kind(self.row, self.timing_read)
            except AgentsError as error:
                self.add_error("timing", str(error))

    def _read(self, text: str) -> Once | Recurrence:
        period, says_every = re.subn(r"(?i)^every\s+", "", text)
        if says_every:
            return self._every(period if looks_like_duration(period) else f"1 {period}")
        timing = read_when(text, self.cleaned_data["zone"])
        if timing.type != "delayed":
            return timing
        if self.row.is_recurring and not text.lower().startswith("in "):
            return self._every(text)
        return Once(timing.type, after(self.read_at, to_timedelta(text)))

    def _every(self, text: str) -> Interval:
        if (period := check_period(text, "The interval")) < display.SECOND:
            raise InvalidArgument(gettext("An interval that is set here must be a second or more."))
        return Interval(period, self.read_at)

    def arguments(self) -> dict[str, Any]:
        return {"timing": self.timing_read}

    def summary(self) -> str:
        timing = self.timing_read
        return display.on_the_clock(timing.at) if isinstance(timing, Once) else timing.describe()

    def preview(self) -> dict[str, Any]:
        timing, now, options = self.timing_read, clock.now(), self.row.options
        offset = display.unless_damaged(lambda: offset_of(options)) or timedelta()
        times = [timing.at if isinstance(timing, Once) else timing.next_after(now)]
        while not isinstance(timing, Once) and len(times) < 3:
            times.append(timing.next_after(times[-1]))
        ticks = [after(time, offset) for time in times]
        left = [
            at for at in ticks if not display.unless_damaged(partial(has_ended_by, options, at))
        ]
        past = gettext("This has passed, so it runs at once.")
        return {
            "title": gettext("Once") if isinstance(timing, Once) else timing.describe(),
            "lines": [
                (display.on_the_clock(at), past if at <= now else display.from_now(at))
                for at in left
            ],
            "why_not": "" if left else gettext("It would not run again before its “until”."),
        }


def is_declared(schedule: Schedule) -> bool:
    return bool(schedule.options.get("declared"))


def _allows(control: str) -> Callable[[Schedule], bool]:
    return lambda schedule: schedules.is_allowed(schedule, control)


def _is_readable(schedule: Schedule) -> bool:
    return not schedule.is_recurring or recurrence(schedule) is not None


def _may_retry(schedule: Schedule) -> bool:
    if not _allows("retry")(schedule) or not _is_readable(schedule):
        return False
    has_successor = display.unless_damaged(lambda: schedules.has_successor(schedule))
    return has_successor is False and not actions.has_lost_its_subject(schedule)


SCHEDULE_CONTROLS = [
    Control(
        "run_now",
        _("Run now"),
        _("Due now"),
        schedules.run_now,
        lambda schedule: schedule.state == State.SLEEPING,
    ),
    Control(
        "pause",
        _("Pause"),
        _("Paused"),
        schedules.pause,
        lambda schedule: _allows("pause")(schedule) and not _allows("resume")(schedule),
    ),
    Control(
        "resume",
        _("Resume"),
        _("Resumed"),
        actions.resume_schedule,
        lambda schedule: _allows("resume")(schedule) and _is_readable(schedule),
    ),
    Control("retry", _("Retry"), _("Retried"), actions.retry_schedule, _may_retry),
    Control(
        "retime",
        _("Change the timing"),
        _("Timing changed"),
        schedules.retime,
        lambda schedule: _allows("retime")(schedule) and schedule.type != HOOK_TYPE,
        _(
            "A paused schedule stays paused. Code that asks for a recurring schedule by its "
            "earlier timing finds this one, and leaves the new timing as it is."
        ),
        form=TimingForm,
        for_selection=False,
    ),
    Control(
        "cancel",
        _("Cancel"),
        _("Cancelled"),
        actions.cancel_schedule,
        lambda schedule: not is_declared(schedule),
        _("A cancelled schedule is removed. A callback that is running may finish."),
        is_destructive=True,
        removes=True,
    ),
]
