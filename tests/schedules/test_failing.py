"""Which schedules count as failing."""

from django_agents import Agent, NonRetryableError, Retry
from django_agents.models import Alarm, Schedule


class FailingReports(Agent):
    retry = Retry(2, delay="1 minute")

    def send(self):
        if self.state == "down":
            raise OSError("The mail server is down.")

    def refuse(self):
        raise NonRetryableError("No.")


def failing():
    found = {row.pk: row.failed_runs for row in Schedule.objects.failing()}
    assert [row.pk for row in Schedule.objects.all() if row.is_failing] == list(found)
    return found


def test_a_recurring_schedule_is_failing_from_a_final_failure_until_a_success(agents):
    reports = FailingReports()
    hourly = reports.schedule_every("1 hour", reports.send)
    reports.set_state("down")
    agents.advance("1 hour")
    assert failing() == {}  # It has an attempt left.

    agents.advance("10 minutes", raise_errors=False)
    assert failing() == {hourly.pk: 1}
    agents.advance("50 minutes")
    assert failing() == {hourly.pk: 1}
    agents.advance("10 minutes", raise_errors=False)
    assert failing() == {hourly.pk: 2}

    reports.set_state("up")
    agents.advance("1 hour")
    assert failing() == {}


def test_a_tick_that_does_not_run_leaves_it_failing(agents):
    hourly = FailingReports().schedule_every("1 hour", "refuse", expires="1 minute")
    agents.advance("1 hour", raise_errors=False)
    hourly.refresh_from_db()
    agents.travel_to(hourly.next_run_at + (hourly.next_run_at - hourly.created_at) / 4)
    agents.drain()
    assert Schedule.objects.get().record["last"]["outcome"] == "expired"
    assert failing() == {hourly.pk: 1}


def test_a_schedule_that_has_stopped_for_good_is_failing(agents):
    once = FailingReports().schedule(1, "refuse")
    damaged = FailingReports().schedule_every(60, "send")
    Alarm.objects.filter(pk=damaged.pk).update(encoded_payload="{")
    agents.advance(60, raise_errors=False)
    assert failing() == {once.pk: 0, damaged.pk: 1}
