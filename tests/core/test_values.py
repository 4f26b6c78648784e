import dataclasses
import decimal
import enum
import json
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from dateutil.tz import tzoffset
from django.contrib.auth.models import Group
from django.db import models
from django.http import QueryDict
from django.test import override_settings
from django.utils.functional import SimpleLazyObject, lazy
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded, UnreadableValue
from django_agents.core.values import canonical, decode, encode, same
from tests.core.seeded import seeded

BERLIN = ZoneInfo("Europe/Berlin")
NAN = float("nan")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
Size = models.TextChoices("Size", "SMALL")
Level = models.IntegerChoices("Level", "LOW")


def exact(value):
    """All that can be observed of a value, in a form that `==` compares strictly."""
    if isinstance(value, dict):
        return dict, [(exact(key), exact(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted((exact(item) for item in value), key=repr)
    return type(value), hex(value) if isinstance(value, int) else repr(value)


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


zones = st.sampled_from(
    [None, UTC, BERLIN, timezone(timedelta(hours=-3), "BRT"), timezone(timedelta(microseconds=1))]
)
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.text('$a\0"\\\ud83d\ude00\U0001f600', max_size=4),
    st.sampled_from(["$set", "$dict", "$date"]),
    st.binary(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
)
keys = st.one_of(scalars, st.tuples(scalars, scalars), st.frozensets(scalars, max_size=2))
values = st.recursive(
    keys | st.sets(keys, max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@seeded(120)
@given(values)
def test_any_value_comes_back_exactly(value):
    text = encode(value)
    assert text.isascii()
    assert "\0" not in text
    assert exact(decode(text)) == exact(value)
    assert canonical(encode(decode(text))) == canonical(text)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ({"b": [1, 1.0, True, -0.0], "a": "\0é"}, r'{"b":[1,1.0,true,-0.0],"a":"\u0000\u00e9"}'),
        ((1, 2), '{"$tuple":[1,2]}'),
        ({2, 1}, '{"$set":[1,2]}'),
        (frozenset("a"), '{"$frozenset":["a"]}'),
        ({1: "a"}, '{"$dict":[[1,"a"]]}'),
        ({"$set": [1]}, '{"$dict":[["$set",[1]]]}'),
        ({"$set": [1], "b": 2}, '{"$set":[1],"b":2}'),
        ([NAN, float("-inf")], '[{"$float":"nan"},{"$float":"-inf"}]'),
        ("\ud83d", r'"\ud83d"'),
        ("a\ud83d\ude00", r'{"$str":["a\ud83d","\ude00"]}'),
        (b"\0\xff", '{"$bytes":"AP8="}'),
        (Decimal("1.10"), '{"$decimal":"1.10"}'),
        (Decimal("-sNaN7"), '{"$decimal":"-sNaN7"}'),
        (UUID(int=1), '{"$uuid":"00000000-0000-0000-0000-000000000001"}'),
        (date(2026, 3, 1), '{"$date":"2026-03-01"}'),
        (time(9, 30), '{"$time":"09:30:00"}'),
        (NOON, '{"$datetime":"2026-03-01T12:00:00+00:00"}'),
        (
            datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=1),
            '{"$datetime":["2026-10-25T02:30:00",1,"Europe/Berlin"]}',
        ),
        (time(9, tzinfo=timezone(timedelta(hours=1))), '{"$time":["09:00:00",0,[3600000000]]}'),
        (timedelta(microseconds=-1), '{"$timedelta":[-1,86399,999999]}'),
        pytest.param(-(16**5000), '{"$int":"-0x1' + "0" * 5000 + '"}', id="6,000 digits"),
    ],
    ids=lambda case: type(case).__name__,
)
def test_the_stored_format_never_changes(value, text):
    assert encode(value) == text
    assert exact(decode(text)) == exact(value)


def test_the_order_of_a_set_leaves_no_trace():
    one, other = set(range(0, 24, 8)), set(range(16, -1, -8))
    assert list(one) != list(other)
    assert encode(one) == encode(other)


def test_the_decimal_context_changes_nothing():
    with decimal.localcontext(prec=2, capitals=0, traps=[]):
        assert encode(Decimal("1.2345E+9")) == '{"$decimal":"1.2345E+9"}'
        assert not same(encode(Decimal("1.2345")), encode(Decimal("1.2346")))
        with pytest.raises(UnreadableValue):
            decode('{"$decimal":"x"}')


def test_a_zone_of_another_library_keeps_its_offset():
    moment = NOON.replace(tzinfo=tzoffset(None, 3600))
    assert decode(encode(moment)).isoformat() == "2026-03-01T12:00:00+01:00"


def test_choices_and_lazy_and_safe_text_become_plain():
    value = {Size.SMALL: [Level.LOW, gettext_lazy("Yes"), mark_safe("<b>")]}
    assert exact(decode(encode(value))) == exact({"SMALL": [1, "Yes", "<b>"]})


def test_keys_that_would_merge_are_refused():
    plain_choice = models.Choices("Plain", {"ONE": 1}).ONE
    with pytest.raises(InvalidArgument, match="equal once they are plain"):
        encode({plain_choice: "a", 1: "b"})


@pytest.mark.parametrize(
    ("culprit", "hint"),
    [
        (Group(), "Group.*pass its pk"),
        (SimpleLazyObject(Group), "Group.*pass its pk"),
        (Group.objects.all(), "list of pks"),
        (type("Invoice", (), {"model_dump": None})(), "model_dump"),
        (dataclasses.make_dataclass("Line", [])(), "asdict"),
        (enum.IntEnum("Colour", "RED").RED, r"\.value"),
        (OrderedDict(), r"dict\(\)"),
        (QueryDict("a=1&a=2"), "every value"),
        (namedtuple("Point", "x")(1), r"tuple\(\)"),
        (type("Text", (str,), {})(), r"str\(\)"),
        (bytearray(), r"bytes\(\)"),
        (range(3), r"list\(\)"),
        (lazy(int, int)(), "cannot be stored"),
        (len, "Call it"),
        (Group, "not a class"),
    ],
    ids=lambda case: case if type(case) is str else "",
)
def test_anything_else_is_refused_with_its_path_and_a_hint(culprit, hint):
    with pytest.raises(InvalidType, match=r'^payload\["items"\]\[2\] is .*' + hint):
        encode({"items": [0, 1, culprit]}, "payload")


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"a": {object(): 1}}, 'value["a"] has a key that is'),
        ([{(1, object())}], "value[0] has a member that is"),
        ({7: {"a\n": object()}}, r'value[7]["a\n"] is'),
    ],
)
def test_the_path_reaches_into_keys_and_sets(value, path):
    with pytest.raises(InvalidType) as refusal:
        encode(value)
    assert str(refusal.value).startswith(path)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}])
def test_the_depth_limit_is_exactly_100(wrap):
    text = encode(nested(100, wrap))
    assert decode(text) == nested(100, wrap)
    assert same(text, " " + text)
    with pytest.raises(LimitExceeded, match="100 levels"):
        encode(nested(101, wrap))


@pytest.mark.parametrize("filler", ["", "x" * 3_000_000], ids=["small", "large"])
def test_a_cycle_is_named_as_one(filler):
    value = {"filler": filler, "items": []}
    value["items"].append(value)
    with pytest.raises(InvalidArgument, match=r'value\["items"\]\[0\] refers back to a dict'):
        encode(value)


@seeded(60)
@given(values)
def test_the_size_limit_is_exact(value):
    text = encode([value])
    with override_settings(DJANGO_AGENTS={"MAX_VALUE_BYTES": len(text)}):
        assert encode([value]) == text
    with (
        override_settings(DJANGO_AGENTS={"MAX_VALUE_BYTES": len(text) - 1}),
        pytest.raises(LimitExceeded, match="MAX_VALUE_BYTES"),
    ):
        encode([value])


@pytest.mark.parametrize("wrap", [lambda v: [v, v], lambda v: (v, v), lambda v: {1: v, "b": v}])
def test_a_shared_part_is_written_and_counted_at_each_place(wrap):
    value = nested(11, wrap)
    assert decode(encode(value)) == value
    with pytest.raises(LimitExceeded, match="100 levels"):
        encode([value, nested(89, lambda inner: [inner or value])])
    with pytest.raises(LimitExceeded, match="4,194,304 bytes"):
        encode(nested(90, wrap))


def test_a_value_that_could_never_be_written_out_is_refused():
    with pytest.raises(LimitExceeded, match=r"^result is larger than the limit of 4,194,304 bytes"):
        encode(nested(20, lambda value: [value] * 1000), "result")


@pytest.mark.parametrize(
    "text",
    [
        *[None, "", "{", "NaN", "1e999", "[1] 2", pytest.param("[" * 100_000, id="deep")],
        *['{"$pickle":"x"}', '{"$tuple":"ab"}', '{"$set":[1,1]}', '{"$set":[[]]}'],
        *['{"$dict":["ab"]}', '{"$dict":[[1,2],[1,3]]}', '{"$bytes":"A!P8="}', '{"$uuid":1}'],
        *['{"$date":"20260301"}', '{"$timedelta":[1]}', '{"$decimal":1.5}', '{"$str":"ab"}'],
        '{"$datetime":["2026-03-01T00:00:00",0,"Mars/Olympus"]}',
        '{"$datetime":["2026-03-01T00:00:00",0,"Europe"]}',
    ],
)
def test_corrupt_text_is_unreadable(text):
    with pytest.raises(UnreadableValue):
        decode(text)


@seeded(100)
@given(values, st.integers(0), st.sampled_from(["", *'"[]{},$0x']))
def test_damaged_text_is_either_a_storable_value_or_unreadable(value, position, character):
    text = encode(value)
    position %= len(text)
    damaged = text[:position] + character + text[position + 1 :]
    try:
        result = decode(damaged)
    except UnreadableValue:
        return
    json.loads(damaged)
    assert same(encode(result), damaged)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ({"a": 1, "b": {1: NAN, 2: 0}}, {"b": {2: 0, 1: NAN}, "a": 1}, True),
        (Decimal("1.10"), Decimal("1.1"), True),
        (Decimal("100"), Decimal("1E+2"), True),
        (0.0, -0.0, True),
        (NOON, NOON.astimezone(BERLIN), True),
        (NOON, NOON.replace(tzinfo=None), False),
        (Decimal("10"), Decimal("1"), False),
        (1, True, False),
        (1, 1.0, False),
        ([1, 2], [2, 1], False),
        ([1], (1,), False),
        ({1}, frozenset([1]), False),
        ({1: 0}, {"1": 0}, False),
        ("\ud83d\ude00", "\U0001f600", False),
    ],
    ids=ascii,
)
def test_same_means_equal_and_of_the_same_types(one, other, expected):
    assert same(encode(one), encode(other)) is expected


def test_the_canonical_form_never_changes_since_its_digests_are_stored():
    text = encode({"b": (Decimal("1.10"), None), "a": {1.5}})
    assert canonical(text) == (
        'dict(str(["a"]):set(float("1.5")),str(["b"]):tuple(Decimal("11E+0"),null))'
    )
