"""Prepared queries and statements must mean just what the ORM means."""

from datetime import timedelta

import pytest

from django_agents.database.compiled import statements
from django_agents.database.compiled.queries import Prepared
from django_agents.queue import alarms
from django_agents.queue.models import Alarm, State
from tests.support.racing import race
from tests.support.writers import uncommitted

TEXTS = ["plain", "Plain", "plain ", "", "nul\0", "\ud800", "\ufdd0\ue000", "%s 100% '; --", "ä\\"]


def alarm(**columns):
    return Alarm(**{"type": "test", "lane": 1, **alarms.new(), **columns})


def columns_of(row):
    return {name: value for name, value in vars(row).items() if name != "_state"}


@Prepared
def with_key(key):
    return Alarm.objects.filter(key=key)


@Prepared
def due_in_lanes(lanes, before):
    due = Alarm.objects.filter(lane__in=lanes, due_at__lt=before).order_by("pk")
    return due.values_list("sort_priority", flat=True)


def test_any_text_is_stored_whole_and_found_exactly(db):
    statements.insert_all([alarm(key=text) for text in TEXTS])

    for text in TEXTS:
        assert [row.key for row in with_key(text)] == [text]
        assert Alarm.objects.get(key=text).key == text


def test_a_row_comes_back_as_the_orm_would_give_it(db):
    row = alarm(
        key="one", long_lived=True, token=2**63 - 1, state=State.BLOCKED, sort_priority=-100
    )
    statements.insert(row)

    assert columns_of(with_key("one")[0]) == columns_of(Alarm.objects.get()) == columns_of(row)


@pytest.mark.parametrize(
    ("lanes", "limit", "ranks"), [([1, 2], None, [0, 1, 3]), ([1, 2], 2, [0, 1]), ([], None, [])]
)
def test_lists_times_and_limits_are_supplied_by_each_call(db, lanes, limit, ranks):
    rows = [
        alarm(lane=sort_priority % 3 + 1, sort_priority=sort_priority) for sort_priority in range(4)
    ]
    statements.insert_all(rows)
    soon = rows[-1].due_at + timedelta(seconds=1)

    assert due_in_lanes(lanes, soon, limit=limit) == ranks
    assert due_in_lanes(lanes, rows[0].due_at, limit=limit) == []
    assert sorted(due_in_lanes.for_each([([1], soon), ([3], soon)], limit=1)) == [0, 2]


def test_many_rows_and_large_ones_are_inserted_in_order(db):
    sizes = [10] * 700 + [900_000] * 3
    rows = [alarm(lane=n, encoded_payload="x" * size) for n, size in enumerate(sizes)]
    statements.insert_all(rows)

    stored = Alarm.objects.order_by("pk").values_list("lane", "encoded_payload")
    assert [(lane, len(payload)) for lane, payload in stored] == list(enumerate(sizes))


def test_updates_and_deletes_touch_only_the_given_rows(db):
    rows = [alarm(), alarm(), alarm()]
    for row in rows:
        statements.insert(row)

    statements.update(Alarm, [rows[0].pk], {"key": "nul\0", "state": State.PAUSED})
    statements.delete(Alarm, [rows[1].pk])

    found = list(Alarm.objects.order_by("pk").values_list("key", "state"))
    assert found == [("nul\0", State.PAUSED), (None, State.READY)]


def test_an_unsaved_row_is_what_the_constructor_would_make():
    columns = {"type": "test", "lane": 1, "key": "one"}

    assert columns_of(Alarm.unsaved(**columns)) == columns_of(Alarm(**columns))


@pytest.mark.postgresql
@pytest.mark.mysql
def test_erasing_does_not_wait_for_the_uncommitted_rows_of_others(transactional_db):
    statements.insert_all([alarm(subject_id=1) for _ in range(20)])

    with uncommitted(lambda: statements.insert(alarm(subject_id=2))):
        assert race(Alarm.objects.filter(subject_id=1).erase, timeout=10) == [20]
