from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.models import Alarm, Schedule
from django_agents.queue import alarms
from django_agents.worker.inline import InlineWorker
from tests.admin.pages import buttons, fresh, listed, settled, told, url, words
from tests.admin.work import AdminEcho, AdminListener, AdminShop, note
from tests.queue.test_store import plan_of
from tests.testapp.models import Note

shop = AdminShop("berlin")


@pytest.fixture(autouse=True)
def at_noon(agents):
    agents.travel_to(datetime(2031, 3, 3, 11, tzinfo=UTC))


@pytest.fixture
def nightly(at_noon):
    return shop.schedule("0 3 * * *", shop.tidy)


def test_a_cron_is_shown_in_words_with_its_next_three_times(operator, nightly):
    page = words(operator.get(url(nightly)))
    assert "At 03:00 every day (Europe/Berlin)" in page
    assert [day for day in range(3, 9) if f"March {day}, 2031, 03:00:00 CET" in page] == [4, 5, 6]


def test_the_last_outcome_and_the_missed_ticks_are_shown(agents, operator):
    schedule = shop.schedule_every("1 hour", shop.send_report)
    agents.travel_to(timezone.now() + timedelta(hours=4, minutes=1))
    page = words(operator.get(url(settled(agents, schedule))))
    assert "Last outcome Failed just now NonRetryableError: The mail server is down" in page
    assert "Missed, as no worker ran it 3" in page


@pytest.mark.parametrize(
    ("typed", "zone", "shown"),
    [
        (" 30  8 * * MON-FRI ", "", "08:30"),
        ("0 9 * * *", "asia/tokyo", "At 09:00 every day (Asia/Tokyo)"),
        ("Every 15 Minutes", "", "Every 15 minutes"),
        ("every hour", "", "Every 1 hour"),
        ("1h30m", "", "Every 1 hour 30 minutes"),
    ],
)
def test_a_timing_is_accepted_as_people_type_it(operator, nightly, typed, zone, shown):
    response = operator.post(url(nightly, "retime"), {"timing": typed, "zone": zone}, follow=True)
    assert shown in response.context["timing"]


@pytest.mark.parametrize(
    ("typed", "zone", "cause"),
    [
        ("0 25 * * *", "", "25"),
        ("every 2 months", "", "Months and years vary"),
        ("every 0 s", "", "interval"),
        ("2031-05-01 09:00", "", "must be a cron or an interval"),
        ("0 3 * * *", "Mars/Olympus", "Mars/Olympus"),
    ],
)
def test_a_bad_timing_is_refused_with_the_cause(operator, nightly, typed, zone, cause):
    response = operator.post(url(nightly, "retime"), {"timing": typed, "zone": zone})
    assert cause in response.context["form"].errors.as_text()
    assert fresh(nightly).due_at == nightly.due_at


def test_the_form_offers_a_timing_that_it_accepts_in_any_language(operator, settings):
    settings.LANGUAGE_CODE = "de"
    schedule = shop.schedule_every("90 minutes", shop.tidy)
    initial = operator.get(url(schedule, "retime")).context["form"].initial
    assert operator.post(url(schedule, "retime"), initial).status_code == 302
    assert fresh(schedule).due_at == schedule.due_at


def test_a_one_time_schedule_can_be_moved(operator):
    schedule = shop.schedule("1 hour", shop.tidy)
    operator.post(url(schedule, "retime"), {"timing": "2031-05-01 09:00", "zone": "UTC"})
    assert fresh(schedule).next_run_at == datetime(2031, 5, 1, 9, tzinfo=UTC)


def test_a_failed_hook_is_listed_and_retried_like_a_schedule(agents, operator):
    AdminListener().run_workflow(AdminEcho)
    agents.drain(raise_errors=False)
    hook = Schedule.with_hooks.get()
    assert listed(operator.get(url(Schedule), {"status": "failed"})) == [hook.pk]
    assert buttons(operator.get(url(hook))) == ["retry", "cancel"]
    note("mended")
    operator.post(url(hook, "retry"))
    agents.drain()
    assert Note.objects.about("heard").exists()


def test_a_declared_schedule_is_not_cancelled_only_to_come_back(operator, nightly):
    options = nightly.encoded_options.replace("{", '{"declared": 1, ', 1)
    Alarm.objects.filter(pk=nightly.pk).update(encoded_options=options)
    assert "cancel" not in buttons(operator.get(url(nightly)))
    assert "Pause it instead" in words(operator.post(url(nightly, "cancel")))


def test_a_damaged_schedule_can_be_seen_and_cancelled(operator, nightly):
    nightly_row = Alarm.objects.filter(pk=nightly.pk)
    operator.post(url(nightly, "pause"))
    nightly_row.update(encoded_options="{", encoded_record="[1]")
    assert "Its timing cannot be read" in words(operator.get(url(Schedule)))
    assert "damaged" in told(operator.post(url(nightly, "resume")))[-1]
    operator.post(url(nightly, "cancel"))
    assert not nightly_row.exists()


def test_schedules_are_found_by_kind_due_time_and_name(operator, nightly):
    soon = shop.schedule("10 minutes", shop.send_report, key="Weekly-Report")
    for query, expected in [
        ({"kind": "cron"}, [nightly]),
        ({"date": "hour"}, [soon]),
        ({"date": "day"}, [soon, nightly]),
        ({"date": "2031-03-04"}, [nightly]),
        ({"q": "weekly"}, [soon]),
        ({"q": "adminshop/berlin"}, [soon, nightly]),
    ]:
        assert listed(operator.get(url(Schedule), query)) == [row.pk for row in expected], query


def test_schedules_are_found_by_whether_they_are_due_or_running(operator, nightly):
    running, due = shop.queue(shop.send_report), shop.queue(shop.send_report)
    assert InlineWorker().claim_next().alarm.pk == running.pk
    assert listed(operator.get(url(Schedule), {"status": "running"})) == [running.pk]
    assert listed(operator.get(url(Schedule), {"date": "now"})) == [due.pk]


@pytest.mark.parametrize(
    ("query", "index"),
    [({"status": "running"}, "agents_alarm_claims"), ({"date": "hour"}, "agents_alarm_next_due")],
)
def test_a_filter_of_few_among_many_uses_its_index(operator, query, index):
    later = alarms.new(clock.now() + timedelta(days=9))
    statements.insert_all([Alarm(type="delayed", lane=n, **later) for n in range(3000)])
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE django_agents_alarm")
    rows = operator.get(url(Schedule), query).context["cl"].queryset
    assert index in plan_of(lambda: list(rows[:50]))
