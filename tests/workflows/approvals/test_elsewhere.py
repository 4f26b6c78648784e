"""Routers and custom users need a process with settings of its own."""

import json

import pytest
from django.conf import settings
from django.db import connection

PROJECT = "tests.workflows.approvals.elsewhere"
EXPECTED = {
    "has its subject": True,
    "is in the inbox": True,
    "mailed": [["manager@example.com"]],
    "knows the key": True,
    "decided by": "manager@example.com",
    "state": {"doubled": [2, 4], "complete": "refund"},
}

pytestmark = pytest.mark.slow


@pytest.fixture
def play_with(workers, tmp_path):
    def play_with(router, *, real, empty, **more_settings):
        databases = {
            real: connection.settings_dict,
            empty: {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.db")},
        }
        process = workers.manage(
            "shell",
            "--command",
            f"from {PROJECT}.scenario import main; main({empty!r})",
            settings={"APPROVAL_EMAILS": True, "SITE_URL": "https://shop.example"},
            django_settings={
                "DATABASES": databases,
                "DATABASE_ROUTERS": [f"{PROJECT}.routers.{router}"],
                **more_settings,
            },
        )
        assert process.wait(60) == 0
        return json.loads(process.output.partition("SEEN")[2].splitlines()[0])

    return play_with


def test_the_app_on_its_own_database_serves_users_with_a_uuid_and_no_username(play_with):
    own_users = {
        "INSTALLED_APPS": [*settings.INSTALLED_APPS, PROJECT],
        "AUTH_USER_MODEL": "elsewhere.Member",
    }
    assert play_with("OwnDatabase", real="agents", empty="default", **own_users) == EXPECTED


def test_nothing_is_read_from_a_stale_replica(play_with):
    assert play_with("StaleReplica", real="default", empty="replica") == EXPECTED
