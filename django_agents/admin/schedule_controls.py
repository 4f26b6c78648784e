"""The controls of a schedule, and the form that changes its timing."""

import re
from collections.abc import Callable
from typing import Any

from django import forms
from django.utils import timezone, translation
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin.controls import Control, ControlForm
from django_agents.core.durations import describe, looks_like_duration
from django_agents.core.errors import AgentsError, InvalidTransition
from django_agents.core.moments import to_zone
from django_agents.execution.hooks import HOOK_TYPE
from django_agents.models import Schedule
from django_agents.pages import display
from django_agents.schedules import api as schedules
from django_agents.schedules.timing import (
    CronTiming,
    Interval,
    Once,
    Recurrence,
    read_when,
    recurrence_of,
)


def recurrence(schedule: Schedule) -> Recurrence | None:
    """None for a one-time schedule, and for one whose stored timing is damaged."""
    if not schedule.is_recurring:
        return None
    return display.unless_damaged(lambda: recurrence_of(schedule.options))


class TimingForm(ControlForm):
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

    def clean_zone(self) -> Any:
        try:
            return to_zone(self.cleaned_data["zone"] or None)
        except AgentsError as error:
            raise forms.ValidationError(str(error)) from None

    def clean(self) -> None:
        if not self.errors:
            try:
                self.timing_read = self._read(self.cleaned_data["timing"])
            except AgentsError as error:
                self.add_error("timing", str(error))

    def _read(self, text: str) -> Once | Recurrence:
        period, says_every = re.subn(r"(?i)^every\s+", "", text)
        if says_every:
            return Interval.from_now(period if looks_like_duration(period) else f"1 {period}")
        timing = read_when(text, self.cleaned_data["zone"])
        is_period = self.row.is_recurring and timing.type == "delayed"
        return Interval.from_now(text) if is_period else timing

    def arguments(self) -> dict[str, Any]:
        return {"timing": self.timing_read}

    def summary(self) -> str:
        timing = self.timing_read
        return display.on_the_clock(timing.at) if isinstance(timing, Once) else timing.describe()


def is_declared(schedule: Schedule) -> bool:
    return bool(display.unless_damaged(lambda: schedule.options.get("declared")))


def _cancel(schedule: Schedule) -> None:
    if is_declared(schedule):
        refusal = gettext("It is declared in code, and would come back. Pause it instead.")
        raise InvalidTransition(refusal)
    if not schedule.delete()[0]:
        raise InvalidTransition(gettext("It has already finished or been cancelled."))


def _when_readable(control: Callable[..., None]) -> Callable[..., None]:
    def apply(schedule: Schedule, **arguments: Any) -> None:
        is_readable = isinstance(display.unless_damaged(lambda: schedule.record), dict)
        if not is_readable or (schedule.is_recurring and recurrence(schedule) is None):
            refusal = gettext("Its stored timing is damaged. Cancel it, and schedule it again.")
            raise InvalidTransition(refusal)
        control(schedule, **arguments)

    return apply


def _allows(control: str) -> Callable[[Schedule], bool]:
    return lambda schedule: schedules.is_allowed(schedule, control)


SCHEDULE_CONTROLS = [
    Control("run_now", _("Run now"), _("Due now"), schedules.run_now, _allows("run_now")),
    Control(
        "pause",
        _("Pause"),
        _("Paused"),
        schedules.pause,
        lambda schedule: _allows("pause")(schedule) and not _allows("resume")(schedule),
    ),
    Control(
        "resume", _("Resume"), _("Resumed"), _when_readable(schedules.resume), _allows("resume")
    ),
    Control("retry", _("Retry"), _("Retried"), schedules.retry, _allows("retry")),
    Control(
        "retime",
        _("Change the timing"),
        _("Timing changed"),
        _when_readable(schedules.retime),
        lambda schedule: _allows("retime")(schedule) and schedule.type != HOOK_TYPE,
        _("The next run is worked out from now. A paused schedule stays paused."),
        form=TimingForm,
        for_selection=False,
    ),
    Control(
        "cancel",
        _("Cancel"),
        _("Cancelled"),
        _cancel,
        lambda schedule: not is_declared(schedule),
        _("A cancelled schedule is removed. A callback that is running may finish."),
        is_destructive=True,
        removes=True,
    ),
]
