from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded
from django_agents.core.moments import after, parse_moment, to_utc, to_zone

at = datetime.fromisoformat


@pytest.mark.parametrize(
    ("tz", "key"),
    [
        (" europe / BERLIN\n", "Europe/Berlin"),
        ("America/New York", "America/New_York"),
        (ZoneInfo.no_cache("Asia/Tokyo"), "Asia/Tokyo"),
        *[(tz, "UTC") for tz in ["utc", "Z", UTC]],
    ],
)
def test_a_zone_is_found_by_any_ordinary_spelling(tz, key):
    assert to_zone(tz) is ZoneInfo(key)


def test_the_default_zone_follows_the_setting(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert to_zone(None).key == "Asia/Tokyo"
    assert to_utc(at("2026-03-01T09:00")) == at("2026-03-01T00:00Z")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Europe/Pariss", 'Did you mean "Europe/Paris"'),
        ("tokyo", 'Did you mean "Asia/Tokyo"'),
        *[(name, "Use a name") for name in ["", "GMT+2", "UTC+2", "+02:00", "../x\0"]],
        ("localtime", ""),
    ],
)
def test_an_unknown_zone_is_refused_with_advice(name, advice):
    with pytest.raises(InvalidArgument, match=f"unknown. {advice}"):
        to_zone(name)


@pytest.mark.parametrize(
    "call",
    [lambda: to_zone(2), lambda: to_zone(timezone(timedelta(hours=2))), lambda: to_utc(date.min)],
)
def test_other_types_are_refused(call):
    with pytest.raises(InvalidType):
        call()


def test_the_zone_applies_to_naive_times_only():
    assert to_utc(at("2026-03-01T09:00"), "Asia/Tokyo").isoformat() == "2026-03-01T00:00:00+00:00"
    assert to_utc(at("2026-03-01T09:00+01:00"), "Asia/Tokyo") == at("2026-03-01T08:00Z")


def test_a_delay_is_elapsed_time_across_a_clock_change():
    start = datetime(2026, 3, 28, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    assert after(start, timedelta(days=1)).isoformat() == "2026-03-29T11:00:00+00:00"


@pytest.mark.parametrize(
    "call",
    [
        lambda: to_utc(at("9999-12-31T23:59:59"), "America/New_York"),
        lambda: to_utc(at("0001-01-01"), "Asia/Tokyo"),
        lambda: to_utc(at("0999-12-31T00:00Z")),
        lambda: after(at("2026-03-01T00:00Z"), timedelta.max),
        lambda: after(at("2026-03-01T00:00Z"), timedelta.min),
    ],
)
def test_a_time_that_some_database_cannot_store_is_refused(call):
    with pytest.raises(LimitExceeded, match="cannot be stored"):
        call()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-01", "2026-03-01T00:00:00"),
        (" 2026/3/1  9:30 ", "2026-03-01T09:30:00"),
        ("\uff12\uff10\uff12\uff16-03-01t09:30z", "2026-03-01T09:30:00+00:00"),
        ("2026-03-01 09:30 UTC", "2026-03-01T09:30:00+00:00"),
        ("2026-03-01 09:30:15.25 -0530", "2026-03-01T09:30:15.250000-05:30"),
        ("20260301T093000+01", "2026-03-01T09:30:00+01:00"),
    ],
)
def test_iso_like_text_is_read(text, expected):
    assert parse_moment(text).isoformat() == expected


@pytest.mark.parametrize("text", ["", "20260301", "3 days", "0 3 * * *", "01/03/2026", "09:30"])
def test_other_text_is_no_moment(text):
    assert parse_moment(text) is None


@pytest.mark.parametrize(
    "text", ["2026-02-30", "2026-03-01 25:00", "2026-03-01 9:30 pm", "2026-03-01 09:30+99:00"]
)
def test_a_faulty_date_is_an_error(text):
    with pytest.raises(InvalidArgument, match="not a date and time"):
        parse_moment(text)
