from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.models import AgentInstance, Alarm, Schedule
from django_agents.queue import alarms
from django_agents.worker.inline import InlineWorker
from tests.admin.pages import buttons, fresh, listed, previewed, settled, told, url, words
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


def retime(client, schedule, **data):
    page = url(schedule, "retime")
    return client.post(page, previewed(client, page, data))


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
    page, data = url(nightly, "retime"), {"timing": typed, "zone": zone}
    assert shown in words(operator.post(page, data))
    assert fresh(nightly).due_at == nightly.due_at
    response = operator.post(page, previewed(operator, page, data), follow=True)
    assert shown in response.context["timing"]


@pytest.mark.parametrize(
    ("typed", "zone", "cause"),
    [
        ("0 25 * * *", "", "25"),
        ("every 2 months", "", "Months and years vary"),
        ("30", "", "needs a unit"),
        ("every 30", "", "needs a unit"),
        ("09:30:00", "", "a time of day or a length of time"),
        ("every 6M", "", "minutes or months"),
        ("every 1 ms", "", "a second or more"),
        ("in 2 hours", "", "must be a cron or an interval"),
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
    assert retime(operator, schedule, **initial).status_code == 302
    assert fresh(schedule).due_at == schedule.due_at


def test_a_one_time_schedule_can_be_moved(operator):
    schedule = shop.schedule("1 hour", shop.tidy)
    retime(operator, schedule, timing="2031-05-01 09:00", zone="UTC")
    assert fresh(schedule).next_run_at == datetime(2031, 5, 1, 9, tzinfo=UTC)


def test_a_timing_is_set_to_just_what_was_previewed(agents, operator):
    schedule = shop.schedule("1 day", shop.tidy)
    page, at = url(schedule, "retime"), clock.now() + timedelta(hours=2)
    data = previewed(operator, page, {"timing": "in 2 hours"})
    agents.advance("10 minutes")
    assert "not what was previewed" in words(operator.post(page, data | {"timing": "in 2 days"}))
    operator.post(page, data)
    assert fresh(schedule).due_at == at
    assert "This has passed" in words(operator.post(page, {"timing": "2030-05-01 09:00"}))


@pytest.mark.parametrize("key", [None, "nightly"])
def test_code_that_asks_again_finds_the_schedule_as_a_person_left_it(operator, key):
    schedule = shop.schedule("0 3 * * *", shop.tidy, key=key)
    operator.post(url(schedule, "pause"))
    for asked, typed in [(3, 4), (3, 5), (5, 6), (5, 7)]:  # The code catches up with the second.
        assert shop.schedule(f"0 {asked} * * *", shop.tidy, key=key) == schedule
        retime(operator, schedule, timing=f"0 {typed} * * *")
        shop.schedule(f"0 {asked} * * *", shop.tidy, key=key)
        only = shop.get_schedules().get()
        assert (only.status, only.options["timing"]["cron"]) == ("paused", f"0 {typed} * * *")


@pytest.mark.parametrize("timings", [("0 3 * * *", "0 4 * * *"), ("1 hour", "2 hours")])
def test_a_pause_passes_to_the_schedule_that_takes_over_its_key(operator, timings):
    operator.post(url(shop.schedule(timings[0], shop.tidy, key="k"), "pause"))
    shop.schedule(timings[1], shop.tidy, key="k")
    assert shop.get_schedules().get().status == "paused"


@pytest.mark.parametrize("meanwhile", [(), ("pause", "resume")])
def test_run_now_is_not_skipped_however_late_a_worker_comes(agents, operator, meanwhile):
    schedule = shop.schedule("0 3 * * *", shop.tidy, missed="skip")
    for control in ("run_now", *meanwhile):
        operator.post(url(schedule, control))
    assert "run_now" not in buttons(operator.get(url(schedule)))
    agents.travel_to(clock.now() + timedelta(minutes=10))
    assert settled(agents, schedule).due_at == schedule.due_at
    assert Note.objects.about("tidied").count() == 1
    agents.travel_to(schedule.due_at + timedelta(minutes=10))
    assert settled(agents, schedule).record["missed"] == 1


def test_a_cron_whose_last_run_failed_is_listed_as_failed(agents, operator, nightly):
    schedule = shop.schedule_every("1 hour", shop.send_report)
    agents.advance("2 hours", raise_errors=False)
    page = operator.get(url(Schedule), {"status": "failed"})
    assert listed(page) == [schedule.pk]
    assert "Failing Due in 1 hour. NonRetryableError: The mail server is down" in words(page)
    assert "Its last 2 runs failed." in words(operator.get(url(schedule)))


def test_a_schedule_that_has_succeeded_is_not_said_to_be_missing(agents, operator):
    schedule = settled(agents, shop.queue(shop.send_report))
    note("mended")
    operator.post(url(schedule, "retry"))
    agents.drain()
    page = words(operator.get(url(schedule), follow=True))
    assert "removed when it has succeeded" in page
    assert "no longer exists" not in page


def test_destroying_an_agent_warns_that_a_declared_schedule_comes_back(operator, nightly):
    shop.set_state({})
    page = url(AgentInstance.objects.get(), "destroy")
    Alarm.objects.update(encoded_options=nightly.encoded_options.replace("{", '{"declared": 1,', 1))
    assert "declared in code" not in words(operator.get(page))
    operator.post(url(nightly, "pause"))
    assert "tidy is declared in code, and has been paused" in words(operator.get(page))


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
