import json
from collections import defaultdict
from datetime import date
from decimal import Decimal
from http import HTTPStatus

import pytest
from django.db import models
from django.http import QueryDict
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded, UnreadableValue
from django_agents.core.plain_json import MAX_FRAME_BYTES, MAX_STATE_BYTES, decode, encode
from tests.core.seeded import seeded

finite = st.floats(allow_nan=False, allow_infinity=False)
documents = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), finite, st.text(), st.just("\0\ud800")),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@seeded(100)
@given(documents)
def test_any_json_comes_back_if_it_fits_the_limit_exactly(value):
    text = json.dumps(value, separators=(",", ":"))
    assert encode(value, "state", len(text)) == text
    assert repr(decode(text)) == repr(value)
    with pytest.raises(LimitExceeded, match=r"^state is larger than the limit"):
        encode(value, "state", len(text) - 1)


def test_near_relatives_of_json_become_json():
    small = models.TextChoices("Size", "SMALL").SMALL
    value = defaultdict(list, {small: (HTTPStatus.OK, small), gettext_lazy("Yes"): {"$set": []}})
    assert encode(value, "state") == '{"SMALL":[200,"SMALL"],"Yes":{"$set":[]}}'


@pytest.mark.parametrize(
    ("culprit", "error", "cure"),
    [
        (float("nan"), InvalidArgument, "Use None"),
        (float("inf"), InvalidArgument, "Use None"),
        pytest.param(10**5000, LimitExceeded, "as text", id="5,000 digits"),
        ({1: "a"}, InvalidType, "JSON keys are text"),
        (date(2026, 3, 1), InvalidType, "isoformat"),
        (Decimal(1), InvalidType, r"str\(\)"),
        ({1}, InvalidType, r"list\(\)"),
        (QueryDict("a=1&a=2"), InvalidType, "every value"),
    ],
)
def test_the_rest_is_refused_with_its_path_and_a_cure(culprit, error, cure):
    with pytest.raises(error, match=r'^state\["a"\]\[0\] .*' + cure):
        encode({"a": [culprit]}, "state")


def test_deep_and_cyclic_values_are_refused():
    deepest = json.loads("[" * 100 + "]" * 100)
    assert decode(encode(deepest, "state")) == deepest
    with pytest.raises(LimitExceeded, match="100 levels"):
        encode([deepest], "state")
    deepest.insert(0, deepest)
    with pytest.raises(InvalidArgument, match="cycle"):
        encode(deepest, "state")


def test_the_largest_state_fits_a_frame_that_daphne_accepts():
    state = "x" * (MAX_STATE_BYTES - 2)
    assert len(encode({"type": "cf_agent_state", "state": state}, "frame")) < 1024 * 1024
    with pytest.raises(LimitExceeded):
        encode("x" * MAX_FRAME_BYTES, "frame")


@pytest.mark.parametrize("text", ["", "NaN", "[1e999]", "{'a':1}", "[" * 9999, "9" * 9999], ids=len)
def test_only_strict_json_is_read(text):
    with pytest.raises(UnreadableValue):
        decode(text)
