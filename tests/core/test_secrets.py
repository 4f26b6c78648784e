import copy
import dataclasses
import pickle
import sys
import traceback

import pytest
from django.template import Context, Template

from django_agents import Secret
from django_agents.core import plain_json
from django_agents.core.conf import conf
from django_agents.core.errors import InvalidArgument, InvalidType, UnknownValue
from django_agents.core.values import canonical, decode, encode, same
from tests.core.shapes import Line, Login, Order

WORD = "hunter2"
KEY = "k" * 32


@pytest.mark.parametrize(
    "value",
    [
        Secret(WORD),
        {"keys": {Secret(WORD)}},
        Secret({WORD: Line(WORD), "inner": Secret(b"\0")}),
        Order(1, note=Secret[str](WORD)),
        Login(word=WORD, pin=Secret(1234)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_is_stored_encrypted_and_comes_back_equal(value):
    text = encode(value)
    assert WORD not in text + canonical(text) + repr(value)
    assert decode(text) == value
    assert same(text, encode(value))


def test_different_secrets_are_not_the_same_and_yet_leave_no_trace_in_a_hash():
    one, other = encode(Secret("a")), encode(Secret("b"))
    assert not same(one, other)
    assert canonical(one) == canonical(other)
    assert not same(one, encode("a"))


def test_nothing_shows_it():
    secret = Secret(WORD)
    shown = [
        f"{secret} {secret!r} {secret!a}",
        Template("{{ s }} {{ s.reveal }}").render(Context({"s": secret})),
        repr(dataclasses.asdict(Order(1, note=secret))),
        Login(word=WORD, pin=secret).model_dump_json(),
    ]
    assert all("Secret(****" in text and WORD not in text for text in shown)
    assert copy.deepcopy(secret).reveal() == Secret(secret).reveal() == WORD
    with pytest.raises(InvalidType, match="cannot be pickled"):
        pickle.dumps(secret)
    with pytest.raises(InvalidType, match="keep a secret in a payload or a result"):
        plain_json.encode({"a": secret}, "state")


def test_an_error_about_its_contents_keeps_them_out_of_its_text_and_frames():
    with pytest.raises(InvalidType, match=r"^payload\[0\] is a Secret that holds") as raised:
        encode([Secret({WORD: object()})], "payload")
    assert_no_frame_shows_it(raised.value)


def assert_no_frame_shows_it(error):
    while error is not None:
        report = traceback.TracebackException.from_exception(error, capture_locals=True)
        assert WORD not in "".join(report.format())
        error = error.__context__


def test_an_old_key_decrypts_for_as_long_as_it_is_a_fallback(settings):
    text, old = encode(Secret(WORD)), settings.SECRET_KEY
    settings.SECRET_KEY = "new"
    with pytest.raises(UnknownValue, match="Put the key that encrypted it back"):
        decode(text)
    settings.SECRET_KEY_FALLBACKS = [old]
    assert same(text, newer := encode(Secret(WORD)))
    settings.SECRET_KEY_FALLBACKS = []
    assert decode(newer).reveal() == WORD


def test_the_first_key_of_the_setting_encrypts(settings):
    before = encode(Secret(1))
    settings.DJANGO_AGENTS = {"ENCRYPTION_KEYS": [f"{KEY}\n"]}
    after = encode(Secret(2))
    assert decode(before).reveal() == 1
    settings.SECRET_KEY = "new"
    settings.DJANGO_AGENTS = {"ENCRYPTION_KEYS": ["n" * 32, KEY]}
    assert decode(after).reveal() == 2


@pytest.mark.parametrize("keys", [KEY, [WORD], [None], None, [KEY.encode()]])
def test_a_bad_setting_is_refused_without_being_repeated(settings, keys):
    settings.DJANGO_AGENTS = {"ENCRYPTION_KEYS": keys}
    with pytest.raises(InvalidArgument, match=r"must be a list of random texts [a-z 0-9]*\.$"):
        assert conf.encryption_keys


def test_without_the_extra_it_is_refused_and_a_stored_one_waits(monkeypatch):
    text = encode(Secret(WORD))
    monkeypatch.setitem(sys.modules, "cryptography.fernet", None)
    for value in (Secret(WORD), Login(word=WORD)):
        with pytest.raises(InvalidType, match='install the extra "encryption"') as raised:
            encode(value)
        assert_no_frame_shows_it(raised.value)
    with pytest.raises(UnknownValue, match='install the extra "encryption"'):
        decode(text)
