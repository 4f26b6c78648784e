from hashlib import blake2b
from uuid import UUID

import pytest
from django.db import models
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from django_agents.core.errors import InvalidArgument, InvalidType, LimitExceeded
from django_agents.core.names import check_name, digest, kebab, printable, suggest


@pytest.mark.parametrize(
    ("value", "name"),
    [
        *[(text, text) for text in ["Order-A ", " ", "\0\ud800", "é" * 200]],
        (0, "0"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (mark_safe("<b>"), "<b>"),
        (gettext_lazy("Yes"), "Yes"),
        (models.IntegerChoices("Level", "LOW").LOW, "1"),
    ],
    ids=lambda case: ascii(case)[:12],
)
def test_a_name_is_kept_exactly_as_plain_text(value, name):
    assert check_name(value, "key") == name
    assert type(check_name(value, "key")) is str


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("", InvalidArgument),
        ("x" * 201, LimitExceeded),
        (10**5000, LimitExceeded),
        *[(value, InvalidType) for value in [None, True, 1.5, b"a"]],
    ],
    ids=lambda case: type(case).__name__,
)
def test_an_unusable_name_is_refused(value, error):
    with pytest.raises(error, match=r"^key "):
        check_name(value, "key")


def test_different_parts_have_different_digests():
    cases = [(), ("",), ("", ""), ("ab",), ("a", "b"), ("1:a1:b",), ("A",), ("a",), ("a ",)]
    cases += [(1,), ("1",), (1, 2), (12,), ("#1;",), ("\ud83d\ude00",), ("\U0001f600",)]
    assert len({digest(*parts) for parts in cases}) == len(cases)


def test_a_digest_never_changes_since_it_is_stored():
    assert digest("Shop", 7) == blake2b(b"4:Shop#7;", digest_size=16).hexdigest()


@pytest.mark.parametrize(
    ("label", "expected"),
    [("ChatRoom", "chat-room"), ("AIAgent", "a-i-agent"), ("CRM", "crm"), ("MY_CRM2", "my-crm2")],
)
def test_a_label_is_spelt_as_the_javascript_client_spells_it(label, expected):
    assert kebab(label) == expected


def test_only_a_close_name_is_suggested():
    assert suggest("CLOSE_BOKS", ["open", "close_books"]) == ' Did you mean "close_books"?'
    assert suggest("refund", ["open", "close_books"]) == ""


def test_printable_text_is_one_line_and_keeps_its_letters():
    assert printable("é日\r\n\0\x1b\u2028\u202e\ud800") == r"é日\r\n\x00\x1b\u2028\u202e\ud800"
    everything = printable("".join(map(chr, range(0x10000))))
    assert everything.encode().decode().splitlines() == [everything]
