import re
from pathlib import Path

import pytest
from django.core import checks

import django_agents
from django_agents.checks import project
from django_agents.core.conf import DEFAULTS
from tests.checks.reading import told
from tests.support.processes import REPOSITORY

urlpatterns = []


def run():
    found = told(checks.run_checks(tags=["django_agents"]))
    return {id: text for id, text in found.items() if id[1] == "0"}


def test_good_settings_raise_nothing(settings):
    assert run() == {}
    settings.DJANGO_AGENTS = dict(DEFAULTS)
    assert run() == {}


@pytest.mark.parametrize(
    ("given", "id", "words"),
    [
        ({"RETENSION": {}}, "E001", 'Did you mean "RETENTION"?'),
        ({"worker_timeout": 5}, "E001", 'Did you mean "WORKER_TIMEOUT"?'),
        ({7: 7}, "E001", "The keys are APPROVAL_EMAILS, "),
        (({},), "E002", "must be a dict, not tuple"),
        ({"WORKER_TIMEOUT": 0}, "E002", "longer than zero"),
        ({"POLL_INTERVAL": "often"}, "E002", "is not a duration"),
        ({"MAX_VALUE_BYTES": "4MB"}, "E002", "must be int"),
        ({"APPROVAL_EMAILS": "False"}, "E002", "must be bool"),
        ({"SITE_URL": "example.com"}, "E002", 'like "https://example.com"'),
        ({"RETENTION": {"aproval": 1}}, "E002", 'Did you mean "approvals"?'),
        ({"RETENTION": {"complete": "1 year"}}, "E002", '["RETENTION"]["complete"]'),
    ],
)
def test_a_faulty_setting_is_named_with_its_cure(settings, given, id, words):
    settings.DJANGO_AGENTS = given
    found = run()
    assert list(found) == [id]
    assert words in found[id]


def test_naive_time_is_an_error(settings):
    settings.USE_TZ = False
    assert list(run()) == ["E003"]


def test_emails_need_an_address_and_a_page_to_link_to(settings):
    settings.DJANGO_AGENTS = {"APPROVAL_EMAILS": True}
    assert list(run()) == ["E005"]
    settings.DJANGO_AGENTS = {"APPROVAL_EMAILS": True, "SITE_URL": "https://example.com/"}
    assert run() == {}
    settings.ROOT_URLCONF = __name__
    assert list(run()) == ["E006"]


@pytest.mark.parametrize(
    ("host", "redis", "warns"),
    [
        (None, "8.0.1", True),
        (("cache", 6379), "8.0.1", True),
        ("redis://cache", "10.1", True),
        ("redis://cache", "7.4.0", False),
        ("redis://cache?socket_timeout=15", "8.0.1", False),
        ({"address": "redis://cache", "socket_timeout": 15}, "8.0.1", False),
        ({"address": "redis://cache", "socket_timeout": None}, "8.0.1", False),
        ({"address": "redis://cache", "socket_timeout": 5}, "7.4.0", True),
    ],
)
def test_a_redis_layer_must_wait_longer_than_its_own_reads(
    settings, monkeypatch, host, redis, warns
):
    monkeypatch.setattr(project, "version", lambda _: redis)
    config = {"hosts": [host]} if host else {}
    layer = {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": config}
    settings.CHANNEL_LAYERS = {"default": layer}
    assert list(run()) == (["W007"] if warns else [])

    layer["BACKEND"] = "channels_redis.pubsub.RedisPubSubChannelLayer"
    assert run() == {}


def test_the_docs_list_every_check_and_every_setting():
    source = "".join(map(Path.read_text, Path(django_agents.__file__).parent.rglob("*.py")))
    listed = re.findall(r"^\| `([EWI]\d+)`", (REPOSITORY / "docs/commands.md").read_text(), re.M)
    assert set(listed) == set(re.findall(r'id="django_agents\.(\w+)"', source))
    keys = re.findall(r"^\| `([A-Z_]+)`", (REPOSITORY / "docs/settings.md").read_text(), re.M)
    assert keys == sorted(DEFAULTS)
