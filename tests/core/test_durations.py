from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import translation
from django.utils.duration import duration_iso_string, duration_string
from hypothesis import given
from hypothesis import strategies as st

from django_agents.core.durations import MAX_DURATION, describe, looks_like_duration, to_timedelta
from django_agents.core.errors import InvalidArgument, InvalidType
from tests.core.seeded import seeded

SPELLINGS = {
    0: ["0", "0s", "PT0S"],
    0.5: ["500ms", ".5s", "0,5 sec", "PT0.5S"],
    90: ["90", "90s", " 90\tSeconds\n", "1m30s", "+90s", "\uff19\uff10\uff53", "\u0669\u0660"],
    300: ["PT5M", "5M", "5 min.", "in 5 minutes", "5\u00a0mins"],
    3600: ["an hour", "1hr"],
    5400: ["1h30m", "1.5 hours", "01:30:00", "30m 1h", "1 hour and 30 minutes"],
    93_900: ["1 day, 2 hours and 5 min", "1d2h5m", "P1DT2H5M", "1 day,2h, and 5m", "26:05:00"],
    604_800: ["7 Days", "P1W", "a week"],
    1_209_600: ["2 weeks"],
}


@pytest.mark.parametrize(("seconds", "text"), [(s, t) for s in SPELLINGS for t in SPELLINGS[s]])
def test_ordinary_spellings_just_work(seconds, text):
    assert to_timedelta(text) == timedelta(seconds=seconds)
    assert looks_like_duration(text)


@pytest.mark.parametrize("value", [90, 90.0, Decimal(90), timedelta(seconds=90)])
def test_a_number_is_seconds(value):
    assert to_timedelta(value) == timedelta(seconds=90)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *[(text, "vary in length") for text in ["3 months", "1y", "P1M", "P1Y2D", "a year"]],
        *[(value, "negative") for value in [-1, "-5m", "\u22125", timedelta(microseconds=-1)]],
        *[(value, "100 years") for value in [float("inf"), 10**30, "9999 weeks", timedelta.max]],
        *[(value, "NaN") for value in [float("nan"), Decimal("sNaN")]],
        *[(text, "Write it like") for text in ["1h30", "1,500 ms", "1:99:00", "every 5 minutes"]],
        ("3 dayz", 'Did you mean "days"'),
        ("1h 2h", "twice"),
        ("01:30", "hours or minutes"),
        ("10\u00b2s", "unknown"),
        pytest.param("9" * 10_000, "Write it like", id="long"),
    ],
)
def test_a_faulty_duration_is_refused_with_its_cause(value, cause):
    with pytest.raises(InvalidArgument, match=f"^timeout .*{cause}"):
        to_timedelta(value, "timeout")
    assert not isinstance(value, str) or looks_like_duration(value)


@pytest.mark.parametrize("value", [True, None, b"5", [5]])
def test_other_types_are_refused(value):
    with pytest.raises(InvalidType, match="must be a timedelta"):
        to_timedelta(value)


@pytest.mark.parametrize(
    "text",
    [
        *["", "@daily", "* * * * *", "0 9 1 1 1", "0,30 9 15W jan mon", "0 9 1 1", "5 L * * *"],
        *["H H 1 1 1", "0-5 9 1 1 1", "2026-03-01", "2026-03-01 09:00", "20260301T0900"],
        *["2026.03.01", "2026/03/01"],
    ],
)
def test_cron_and_dates_do_not_look_like_durations(text):
    assert not looks_like_duration(text)


@seeded(100)
@given(st.timedeltas(timedelta(), MAX_DURATION))
def test_every_common_way_to_print_a_duration_reads_back(duration):
    for write in (describe, str, duration_string, duration_iso_string):
        assert to_timedelta(write(duration)) == duration


@seeded(200)
@given(st.lists(st.sampled_from([*"0159.,:- pthmsdw\u0663\u00b2", " and ", "a "])).map("".join))
def test_any_text_is_a_duration_in_range_or_a_clear_error(text):
    try:
        duration = to_timedelta(text)
    except InvalidArgument:
        return
    assert timedelta() <= duration <= MAX_DURATION
    assert looks_like_duration(text)


UNITS = {
    "weeks": ["w", "wk", "Weeks"],
    "days": ["d", "day", "DAYS"],
    "hours": ["h", "hrs", "hour"],
    "minutes": ["m", "min", "minutes"],
    "seconds": ["s", "sec", "Seconds"],
    "milliseconds": ["ms", "millis"],
}


@seeded(100)
@given(st.dictionaries(st.sampled_from(list(UNITS)), st.integers(0, 99_999), min_size=1), st.data())
def test_terms_in_any_spelling_and_order_add_up_exactly(hundredths, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    terms = [
        f"{count // 100}{one_of('.', ',')}{count % 100:02}{one_of('', ' ')}{one_of(*UNITS[unit])}"
        for unit, count in hundredths.items()
    ]
    text = one_of("", " ", "in ") + one_of("", " ", ",", ", ", " and ").join(terms)
    assert to_timedelta(text) == timedelta(**hundredths) / 100


@seeded(100)
@given(st.timedeltas(timedelta(), MAX_DURATION))
def test_seconds_as_a_number_are_exact_to_the_microsecond(duration):
    exact = Decimal(duration // timedelta.resolution).scaleb(-6)
    for seconds in (duration.total_seconds(), exact, str(exact)):
        assert to_timedelta(seconds) == duration


def test_a_duration_is_described_in_the_active_language():
    assert describe(timedelta(minutes=90)) == "1 hour 30 minutes"
    assert describe(timedelta()) == "0 seconds"
    assert describe(timedelta(seconds=-1)) == "-1 second"
    with translation.override("de"):
        assert describe(timedelta(minutes=90)) == "1 Stunde 30 Minuten"
