"""A project that reaches PostgreSQL through psycopg2, and does not have psycopg 3."""

import pytest

from tests.projects.visitor import take_a_refund_through_approval
from tests.support import wait_until


@pytest.fixture(scope="module")
def project(new_project, postgresql):
    project = new_project("psycopg2-binary", python="newest")
    project.startproject(postgresql)
    project.configure('DJANGO_AGENTS = {"POLL_INTERVAL": "1 hour"}')
    project.migrate()
    project.serve()
    return project


def test_the_app_brings_no_other_driver_and_passes_its_checks(project):
    assert "No module named" in project.run("python", "-c", "import psycopg", status=1)
    assert "no issues" in project.manage("check", "--database=default")


def test_a_refund_is_paid_with_only_notify_to_wake_the_worker(project, postgresql):
    worker = project.start_worker()
    wait_until(lambda: postgresql.query("SELECT 1 FROM pg_stat_activity WHERE query ~ '^LISTEN'"))
    take_a_refund_through_approval(project.url)
    assert "Traceback" not in worker.output
