import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_agents.core.failures import Failure, storable
from tests.core.seeded import seeded


def failure_of(error):
    try:
        raise error
    except BaseException as caught:
        return Failure.of(caught)


@seeded(100)
@given(st.text("aé\0\ud800\udc00", max_size=120), st.integers(0, 60))
def test_storable_text_fits_any_text_column(text, limit):
    result = storable(text, limit)
    assert len(result) <= limit
    assert b"\0" not in result.encode()
    assert storable(result, limit) == result


def test_text_is_escaped_and_cut_in_the_middle():
    assert storable("é\0\ud800", 11) == r"é\x00\ud800"
    assert storable("start" + "x" * 999 + "close", 25) == "start [... cut ...] close"


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("boom"), "ValueError: boom"),
        (ValueError(), "ValueError"),
        (ValueError("\0\ud800"), r"ValueError: \x00\ud800"),
        (SystemExit(3), "SystemExit: 3"),
        (
            ExceptionGroup("tasks", [ExceptionGroup("inner", [OSError("full")])]),
            "ExceptionGroup: tasks (1 sub-exception), first OSError: full",
        ),
    ],
)
def test_a_failure_says_what_went_wrong_and_where(error, text):
    failure = failure_of(error)
    assert failure.text == text
    assert "in failure_of" in failure.traceback
    assert b"\0" not in failure.traceback.encode()


def test_an_exception_that_cannot_be_printed_is_still_recorded():
    class Unprintable(Exception):
        def __str__(self):
            raise SystemExit

        @property
        def __notes__(self):
            raise SystemExit

    failure = failure_of(Unprintable())
    assert failure.text == "Unprintable: <str() raised SystemExit>"
    assert "in failure_of" in failure.traceback


def test_a_huge_message_does_not_push_out_the_frames():
    error = RuntimeError("y" * 50_000_000)
    error.__cause__ = ValueError("x" * 50_000)
    failure = failure_of(error)
    assert len(failure.message) == 2_000
    assert "in failure_of" in failure.traceback
    assert "ValueError: xxx" in failure.traceback


def test_a_long_chain_is_cut_to_the_limit():
    error = ValueError("root")
    for _ in range(2_000):
        cause, error = error, RuntimeError("again")
        error.__cause__ = cause
    traceback = failure_of(error).traceback
    assert len(traceback) == 20_000
    assert traceback.startswith("ValueError: root")
