import json
from dataclasses import FrozenInstanceError
from datetime import timedelta

import pytest

from django_agents.core.errors import InvalidArgument, InvalidType, UnreadableValue
from django_agents.core.retry import Retry


@pytest.mark.parametrize(
    ("retry", "nominal_seconds"),
    [
        (Retry(), {1: 1, 2: 2, 4: 8, 11: 600, 10**12: 600}),
        (Retry(delay=10, max_delay=35, backoff="linear"), {1: 10, 3: 30, 4: 35, 10**30: 35}),
        (Retry(delay=7, backoff=" Constant "), {1: 7, 9: 7}),
        (Retry(delay="1 hour"), {1: 3600, 2: 3600}),
        (Retry(delay=0), {1: 0, 99: 0}),
    ],
)
def test_a_delay_is_from_half_to_all_of_the_nominal_one(retry, nominal_seconds):
    for attempt, nominal in nominal_seconds.items():
        delays = [retry.delay_after(attempt).total_seconds() for _ in range(200)]
        assert nominal / 2 <= min(delays) <= nominal * 0.75 <= max(delays) <= nominal


def test_equal_policies_are_interchangeable_and_frozen():
    assert len({Retry(), Retry(3, "1s", "10 minutes"), Retry(delay=timedelta(seconds=1))}) == 1
    with pytest.raises(FrozenInstanceError):
        Retry().attempts = 4


@pytest.mark.parametrize("retry", [Retry(), Retry(9, "1ms", "2 days", "linear"), Retry(delay="1d")])
def test_a_policy_survives_storage(retry):
    assert Retry.from_json(json.loads(json.dumps(retry.to_json()))) == retry


@pytest.mark.parametrize("data", [None, {}, Retry().to_json() | {"attempts": 0}])
def test_a_damaged_policy_is_unreadable(data):
    with pytest.raises(UnreadableValue):
        Retry.from_json(data)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"attempts": 0}, InvalidArgument, "1 means no retry"),
        ({"attempts": True}, InvalidType, "integer"),
        ({"attempts": 2.0}, InvalidType, "integer"),
        ({"delay": -1}, InvalidArgument, "delay is negative"),
        ({"delay": "1h", "max_delay": "10 minutes"}, InvalidArgument, "Raise max_delay"),
        ({"backoff": "exponental"}, InvalidArgument, 'Did you mean "exponential"'),
        ({"backoff": 2}, InvalidType, "backoff must be"),
    ],
)
def test_a_faulty_policy_is_refused_when_it_is_made(arguments, error, message):
    with pytest.raises(error, match=message):
        Retry(**arguments)
