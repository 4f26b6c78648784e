"""The first release's own code, taken from git, beside today's on one database."""

import subprocess
import sys
from collections import Counter
from functools import partial

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command

from django_agents.models import Alarm, WorkflowRun
from django_agents.queue.models import State
from tests.compatibility.test_online_migrations import FIRST, migrate
from tests.support import wait_until
from tests.support.processes import REPOSITORY
from tests.support.workers import child_environment
from tests.tasks.jobs import TASKS
from tests.testapp.models import Note

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, pytest.mark.each_database]

FIRST_RELEASE = "a9549d7"
PROJECT = "tests.compatibility.rolling"
OLD, NEW = 1, 2
KINDS = {"callback", "schedule", "retry", "page 0", "page 1", "task", "hook"}
KINDS |= {"do", "child", "atomic", "item 0", "item 1", "event", "approved"}


class Release:
    def __init__(self, processes, directory):
        # The working directory comes first on the path, so its `django_agents` is the one.
        env = child_environment(
            modules=[PROJECT],
            settings={"WORKER_TIMEOUT": 30},  # Nothing crashes here, so nothing may run twice.
            django_settings={"TASKS": TASKS},
            env={"PYTHONPATH": str(REPOSITORY)},
        )
        self._manage = partial(
            processes.start, sys.executable, "-m", "django", env=env, cwd=directory
        )

    def work(self):
        return self._manage("runagents", "--threads=4")

    def call(self, *calls):
        return self._manage("shell", "-c", "; ".join([f"from {PROJECT} import *", *calls]))


@pytest.fixture
def old(workers, processes, tmp_path):
    command = ["git", "archive", FIRST_RELEASE, "django_agents"]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        pytest.fail(
            f"This needs the commit {FIRST_RELEASE}. In a shallow clone, run"
            f" `git fetch --unshallow`. {archive.stderr.decode()}"
        )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    return Release(processes, tmp_path)


@pytest.fixture
def new(workers, processes):
    return Release(processes, REPOSITORY)


@pytest.fixture
def first_tables(workers, processes):
    migrate(FIRST)
    yield
    processes.kill_all()
    migrate()


def stop(worker):
    worker.terminate()
    assert worker.wait() == 0


def pieces(kind, **filters):
    return Counter(Note.objects.about(kind).filter(**filters).values_list("text", flat=True))


def test_an_upgrade_under_load_loses_and_doubles_nothing(first_tables, old, new, gates, processes):
    def wait_for_every_kind(**filters):
        def missing():
            assert [one.pid for one in processes.started if one.returncode is not None] == []
            return KINDS - set(Note.objects.filter(**filters).values_list("topic", flat=True))

        wait_until(lambda: not missing(), 180, describe=missing)

    for pk in (1, 2):
        User.objects.create(pk=pk, username=f"voter {pk}")
    old_worker, old_caller = old.work(), old.call("keep_calling([1, 2])")
    wait_for_every_kind()

    call_command("migrate", verbosity=0)
    wait_for_every_kind(pk__gt=Note.objects.latest("pk").pk)

    new_worker, new_caller = new.work(), new.call("keep_calling([2, 1])")
    for caller, worker in [(OLD, NEW), (NEW, OLD)]:
        wait_for_every_kind(text__startswith=f"{caller}-", number=worker)

    gates.open(f"caller {OLD}")
    assert old_caller.wait() == 0
    stop(old_worker)
    gates.open("no more orders")
    wait_until(lambda: pieces("hook").keys() == pieces("asked").keys())
    gates.open(f"caller {NEW}")
    assert new_caller.wait() == 0
    wait_until(lambda: not Alarm.objects.exclude(callback="tick").exists())

    asked = pieces("asked")
    assert {kind: pieces(kind) for kind in KINDS} == dict.fromkeys(KINDS, asked)
    assert set(WorkflowRun.objects.values_list("status", flat=True)) == {"complete"}
    assert set(pieces("tick").values()) == {1}
    assert Alarm.objects.count() == 1
    wait_until(lambda: pieces("tick", number=NEW))
    for worker in (old_worker, new_worker):
        assert "could not be recorded" not in worker.output


def test_old_workers_leave_alone_what_they_do_not_understand(old, new):
    worker = new.work()
    assert new.call("start_runs_with_new_features()").wait() == 0
    runs = WorkflowRun.objects.filter(continued_as=None)
    wait_until(lambda: not runs.exclude(status="waiting", waiting_for__contains="go").exists())
    stop(worker)

    callers = [old.call("wake_runs()"), new.call("wake_runs()", "start_jobs_with_new_options()")]
    assert [caller.wait() for caller in callers] == [0, 0]
    worker = old.work()
    unseen = Alarm.objects.filter(put_off_because="").exclude(callback="tick")
    unseen = unseen.exclude(key__startswith="deadline", state=State.SLEEPING)
    # An interval that has run stays, and is then found below.
    unseen = unseen.exclude(type="interval", encoded_record__contains="outcome")
    wait_until(lambda: not unseen.exists(), describe=lambda: list(unseen.values()))

    asked = set(pieces("asked"))
    plain = {piece for piece in asked if "plain" in piece}
    assert set(pieces("ran")) == plain == set(pieces("ran", number=OLD))
    assert not runs.filter(status="errored").exists()
    assert "agents_run_needs_newer_worker" in worker.output  # As docs/upgrading.md says.

    new.work().wait_for_output("started")
    stop(worker)
    wait_until(lambda: set(pieces("ran")) == asked, describe=lambda: asked - set(pieces("ran")))
    assert set(pieces("ran", number=OLD)) == plain
    assert {n for piece, n in pieces("ran").items() if not piece.startswith("interval")} == {1}
