"""Sites from `wagtail start`. Wagtail depends on django-tasks, and each release on another."""

import pytest

from tests.projects.visitor import Visitor, take_a_refund_through_approval
from tests.support import wait_until

ADMIN = "/django-admin/"
# As in the manual. Wagtail's tasks for one new page race to index it, and the losers raise.
OUR_BACKEND = """
from django_agents import Retry

TASKS = {
    "default": {"BACKEND": "django_agents.tasks.Backend", "OPTIONS": {"retry": Retry(attempts=3)}}
}
"""


def start_site(project):
    project.run("wagtail", "start", "config", ".")
    project.settings_file = "config/settings/base.py"
    project.add_shop()
    return project


@pytest.fixture(scope="module")
def old(new_project):
    return start_site(new_project("wagtail==7.0.*"))


@pytest.fixture(scope="module")
def newest(new_project):
    project = start_site(new_project("wagtail", python="newest"))
    project.configure(OUR_BACKEND)
    project.migrate()
    project.serve()
    return project


def test_a_site_with_an_old_django_tasks_pays_a_refund(old):
    assert old.shell("import django_tasks; print(django_tasks.__version__)").startswith("0.7.")
    old.migrate()
    old.serve()
    worker = old.start_worker()
    take_a_refund_through_approval(old.url, admin=ADMIN)
    assert "Traceback" not in worker.output


def test_naming_the_backend_there_says_which_version_is_in_the_way(old):
    old.write("config/settings/queued.py", f"from .dev import *\n{OUR_BACKEND}")
    output = old.manage("check", "--settings=config.settings.queued", status=1)
    assert "django-tasks 0.7.0 cannot be used: it is older than 0.12" in output.splitlines()[-1]


def test_wagtails_own_tasks_run_on_the_backend(newest):
    newest.shell(
        """
        home = HomePage.objects.get()
        home.add_child(instance=HomePage(title="Marmalade", slug="jam")).save_revision().publish()
        """
    )
    with Visitor(newest.url) as visitor:

        def is_indexed():
            return 'href="/jam/"' in visitor.read("/search/?query=marmalade")

        assert not is_indexed()
        newest.start_worker()
        wait_until(is_indexed)

    take_a_refund_through_approval(newest.url, admin=ADMIN)
    statuses = 'print(*set(TaskRecord.objects.values_list("status", flat=True)))'
    wait_until(lambda: newest.shell(statuses).strip() == "complete")
