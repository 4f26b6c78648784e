"""Cron against a walker that looks at the clock once a minute, and shares no code with it."""

from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from django_agents.core.cron import Cron
from django_agents.core.errors import InvalidArgument
from tests.core.seeded import seeded

MINUTE = timedelta(minutes=1)
CLOCK_CHANGES = [
    (ZoneInfo(key), datetime.fromisoformat(f"{instant}Z"))
    for key, instants in {
        "America/New_York": ["2026-03-08T07:00", "2026-11-01T06:00"],
        "Europe/Dublin": ["2026-03-29T01:00", "2026-10-25T01:00"],  # negative daylight saving
        "America/Santiago": ["2024-04-07T03:00", "2024-09-08T04:00"],  # at midnight
        "America/Havana": ["2024-03-10T05:00", "2024-11-03T05:00"],  # midnight comes twice
        "Australia/Lord_Howe": ["2026-04-04T15:00", "2026-10-03T15:30"],  # by half an hour
        "Pacific/Chatham": ["2026-04-04T14:00", "2026-09-26T14:00"],  # at a quarter to
        "Antarctica/Troll": ["2026-03-29T01:00", "2026-10-25T01:00"],  # by two hours
        "Pacific/Apia": ["2011-12-30T10:00"],  # a whole day is skipped
    }.items()
    for instant in instants
]


def fields(low, high, numbers=None):
    """Pairs of a field's text and the values that it means."""
    whole = list(range(low, high + 1))
    numbers = st.sampled_from(numbers or whole)
    steps = st.integers(1, min(len(whole), 31))

    def span(first, last, step):
        around = (whole * 2)[first - low :]
        return f"{first}-{last}/{step}", set(around[: around.index(last) + 1 : step])

    items = st.one_of(
        numbers.map(lambda number: (str(number), {number})),
        st.builds(span, numbers, numbers, st.just(1) | steps),
        (st.just(1) | steps).map(lambda step: (f"*/{step}", set(whole[::step]))),
    )
    return st.lists(items, min_size=1, max_size=2).map(joined)


def joined(items):
    return ",".join(text for text, _ in items), set().union(*(values for _, values in items))


def runs_until(cron, moment, end):
    runs = []
    while (moment := cron.next_after(moment)) <= end:
        assert not runs or moment > runs[-1]
        runs.append(moment)
    return runs


def walk(zone, start, end, matches, fixed):
    """A fixed-time job runs when the clock first reaches or passes its time."""
    latest = start.astimezone(zone).replace(tzinfo=None)
    while (start := start + MINUTE) <= end:
        wall = start.astimezone(zone).replace(tzinfo=None)
        newly_passed = [latest + (n + 1) * MINUTE for n in range((wall - latest) // MINUTE)]
        latest = max(latest, wall)
        if any(map(matches, newly_passed if fixed else [wall])):
            yield start


def test_the_clock_changes_under_test_are_real():
    for zone, change in CLOCK_CHANGES:
        assert change.astimezone(zone).utcoffset() != (change - MINUTE).astimezone(zone).utcoffset()


@seeded(200)
@given(
    st.sampled_from(CLOCK_CHANGES),
    fields(0, 59, [0, 1, 15, 29, 30, 44, 45, 59]),
    fields(0, 23, [23, 0, 1, 2, 3, 4]),
    st.integers(-150, 150),
    st.sampled_from([0, 0.000001, 59.999999]),
)
def test_runs_around_a_clock_change_are_those_of_the_walker(place, minute, hour, offset, seconds):
    zone, change = place
    cron = Cron.parse(f"{minute[0]} {hour[0]} * * *", zone)
    start, end = change + offset * MINUTE + timedelta(seconds=seconds), change + 240 * MINUTE
    walked = walk(
        zone,
        change - 180 * MINUTE,
        end,
        lambda wall: wall.minute in minute[1] and wall.hour in hour[1],
        fixed="*" not in minute[0] + hour[0],
    )
    expected = [run for run in walked if run > start]
    assert runs_until(cron, start, end) == expected
    assert runs_until(Cron.parse(cron.expression, zone), start, end) == expected


def names_of(day):
    """Every item of the two day fields that means this date."""
    length = monthrange(day.year, day.month)[1]
    workdays = [n for n in range(1, length + 1) if day.replace(day=n).weekday() < 5]
    nearest = [n for n in (1, 15, 30, 31) if n <= length]
    of_month = {f"{n}W" for n in nearest if min(workdays, key=lambda w: abs(w - n)) == day.day}
    of_month |= {day.day, day.day == length and "L", day.day == workdays[-1] and "LW"} - {False}
    weekday = day.isoweekday() % 7
    of_week = {weekday, f"{weekday}#{(day.day + 6) // 7}"}
    return of_month, of_week | ({f"{weekday}L"} if day.day + 7 > length else set())


DATES = {day: names_of(day) for n in range(430) if (day := date(2027, 1, 1) + timedelta(n))}


def with_specials(plain, specials):
    special = st.sampled_from(specials).map(lambda text: (text, {text}))
    return st.lists(plain | special, min_size=1, max_size=2).map(joined)


@seeded(80)
@given(
    with_specials(fields(1, 31), ["L", "LW", "1W", "15W", "30W", "31W"]),
    fields(1, 12),
    with_specials(fields(0, 6), ["0L", "5L", "1#1", "0#2", "3#5"]),
)
def test_the_days_of_runs_are_those_of_the_calendar(day, month, weekday):
    combine = all if day[0].startswith("*") or weekday[0].startswith("*") else any
    expected = [
        candidate
        for candidate, (of_month, of_week) in DATES.items()
        if candidate.month in month[1] and combine([of_month & day[1], of_week & weekday[1]])
    ]
    try:
        cron = Cron.parse(f"0 12 {day[0]} {month[0]} {weekday[0]}", UTC)
    except InvalidArgument:
        assert not expected
        return
    start, end = (
        datetime.combine(min(DATES), time.min, UTC),
        datetime.combine(max(DATES), time.max, UTC),
    )
    assert [run.date() for run in runs_until(cron, start, end)] == expected
    again = Cron.parse(cron.expression, UTC)
    assert again == cron
    assert [run.date() for run in runs_until(again, start, end)] == expected


@seeded(150)
@given(
    st.lists(st.text("0125*-,/#?lw", min_size=1, max_size=3), min_size=1, max_size=2),
    st.integers(0, 4),
)
def test_any_expression_has_a_next_run_or_a_clear_error(odd_fields, position):
    parts = ["*"] * 6
    parts[position : position + len(odd_fields)] = odd_fields
    try:
        cron = Cron.parse(" ".join(parts), UTC)
    except InvalidArgument:
        return
    start = datetime(2026, 6, 1, tzinfo=UTC)
    assert cron.next_after(start) > start
    assert Cron.parse(cron.expression, UTC) == cron
    assert cron.describe().endswith(" (UTC)")
