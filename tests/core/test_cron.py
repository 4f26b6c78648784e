import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from django_agents.core.cron import Cron
from django_agents.core.durations import looks_like_duration
from django_agents.core.errors import InvalidArgument, InvalidType

CASES = json.loads(Path(__file__).with_name("cron_cases.json").read_text())
NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def runs(cron, moment, count):
    return [moment := cron.next_after(moment) for _ in range(count)]


@pytest.mark.parametrize("case", [c for c in CASES if "next" in c], ids=lambda case: case["why"])
def test_each_listed_case_runs_at_its_listed_times(case):
    found = runs(Cron.parse(case["expr"], case["tz"]), datetime.fromisoformat(case["after"]), 4)
    assert [run.isoformat().replace("+00:00", "Z") for run in found] == case["next"]
    assert not looks_like_duration(case["expr"])


@pytest.mark.parametrize("case", [c for c in CASES if "error" in c], ids=lambda case: case["why"])
def test_each_listed_fault_is_refused(case):
    with pytest.raises(InvalidArgument, match="cron expression"):
        Cron.parse(case["expr"])


@pytest.mark.parametrize(
    ("days", "dates"),
    [
        ("29 2 *", ["2028-02-29", "2032-02-29"]),
        ("29 2 */7", ["2032-02-29", "2060-02-29", "2088-02-29", "2128-02-29"]),
        ("30 2 mon", ["2026-02-02", "2026-02-09"]),
        ("LW * *", ["2026-01-30", "2026-02-27", "2026-03-31"]),
        ("31W * *", ["2026-01-30", "2026-03-31", "2026-05-29"]),
        ("10,L * mon#1", ["2026-01-05", "2026-01-10", "2026-01-31", "2026-02-02"]),
    ],
)
def test_rare_days_are_found(days, dates):
    found = runs(Cron.parse(f"0 0 {days}", "UTC"), NEW_YEAR, len(dates))
    assert [str(run.date()) for run in found] == dates


@pytest.mark.parametrize(
    ("expression", "cure"),
    [
        ("*/90 * * * *", "use an interval"),
        ("0 9 * * mondy", 'Did you mean "monday"'),
        ("@dialy", 'Did you mean "@daily"'),
        ("0 24 * * *", "hour must be from 0 to 23"),
        ("0 0 0 * *", "from 1 to 31"),
        ("0 0 * * 1#6", "from 1 to 5"),
        ("0 0 L-2 * *", "from 1 to 31"),
        ("? * * * *", "is not like"),
        ("0,,5 * * * *", "is not like"),
        ("0 0 31 4,6 *", "never comes"),
        ("0 0 30W 2 *", "never comes"),
        ("* 2 * 3 0#2", "never comes in America/New_York"),
        ("TZ=UTC 0 0 * * *", "tz="),
        pytest.param("9" * 5000 + " * * * *", "1,000 characters", id="long"),
    ],
)
def test_a_faulty_expression_is_refused_with_its_cure(expression, cure):
    with pytest.raises(InvalidArgument, match=cure):
        Cron.parse(expression, "America/New_York")


def test_an_expression_is_text():
    with pytest.raises(InvalidType):
        Cron.parse(5)


@pytest.mark.parametrize(
    ("tidy", "spellings"),
    [
        ("0 0 * * *", ["@DAILY", "0 00 00 ? * *", "0 0 1-31 1-12 mon", "0 0 * * 0-7"]),
        ("0 9 * * 1-5", ["0 9 * * Monday\u2013Friday", "0 9 ? * 5, 4, 3, tues, 1"]),
        ("*/15 * * * *", ["0,15,30,45 * * * *", "*/15 0-23 * * *"]),
        ("*/7 * * * *", ["0-59/7 * * * *", "0/7 */1 * * *"]),
        ("0 0 * * 5L", ["0 0 * * friL", "0 0 * * L5", "0 0 * * 5#L"]),
    ],
)
def test_equal_spellings_are_one_cron(tidy, spellings):
    crons = {Cron.parse(spelling, "utc") for spelling in spellings} | {Cron.parse(tidy, UTC)}
    assert [cron.expression for cron in crons] == [tidy]


def test_the_zone_defaults_to_the_setting_and_tells_crons_apart(settings):
    before = Cron.parse("@daily")
    settings.TIME_ZONE = "Asia/Tokyo"
    assert Cron.parse("@daily").zone.key == "Asia/Tokyo"
    assert Cron.parse("@daily") != before


@pytest.mark.parametrize("expression", ["* * * * *", "0 0 1 1 *"])
def test_the_end_of_the_calendar_is_a_clear_error(expression):
    with pytest.raises(InvalidArgument, match="no run after"):
        Cron.parse(expression, "Pacific/Kiritimati").next_after(datetime(9999, 12, 31, tzinfo=UTC))


def test_threads_can_share_a_cron():
    cron = Cron.parse("* * * * *", "UTC")
    starts = [NEW_YEAR + timedelta(days=day) for day in range(4)]
    with ThreadPoolExecutor(4) as pool:
        ends = list(pool.map(lambda start: runs(cron, start, 500)[-1], starts))
    assert ends == [start + timedelta(minutes=500) for start in starts]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 3 * * *", "At 03:00 every day"),
        ("30 0 9,17 * * 1-5", "At 09:00:30 and 17:00:30 on Monday to Friday"),
        ("0 9 * 1,2 sat-sun", "At 09:00 on Saturday and Sunday in January and February"),
        ("0 0 1,15 * *", "At 00:00 on days 1 and 15 of the month"),
        ("0 0 L * *", "At 00:00 on the last day of the month"),
        ("* * * * * *", "Every second"),
        ("* * * * *", "Every minute"),
        ("*/15 9-17 * * *", "Every 15 minutes from 09:00 to 17:45"),
        ("5 * * * *", "At minute 5 of every hour"),
        ("@hourly", "Every hour"),
        ("30 */2 * * *", "Every 2 hours from 00:30 to 22:30"),
        *[(exotic, exotic) for exotic in ["*/7 * * * *", "0 0 13 * 5", "*/5 9,17 * * *"]],
    ],
)
def test_a_cron_is_described_in_words_where_they_are_exact(expression, words):
    assert Cron.parse(expression, "Europe/Berlin").describe() == f"{words} (Europe/Berlin)"
