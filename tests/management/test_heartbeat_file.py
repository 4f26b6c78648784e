"""`runagents --heartbeat-file`, as a liveness probe sees it."""

import os
import signal
import subprocess
import time

import pytest
from django.db import transaction
from django.db.models import F

from django_agents.management import heartbeat_file
from django_agents.models import Worker
from tests.example import guide
from tests.support import wait_until


@pytest.mark.slow
def test_it_stays_fresh_while_the_database_holds_up_the_heartbeat(workers, tmp_path):
    workers.start(f"--heartbeat-file={tmp_path}/alive")
    with transaction.atomic():
        assert Worker.objects.update(pid=F("pid")) == 1
        wait_until(lambda: not Worker.objects.alive().exists())
        silent_at = time.time()
        wait_until(lambda: (tmp_path / "alive").stat().st_mtime > silent_at)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_one_frozen_child_makes_it_grow_old(workers, tmp_path):
    path = tmp_path / "alive"
    parent = workers.start("--processes=2", f"--heartbeat-file={path}", wait=False)
    parent.wait_for_output("started", times=2)
    frozen = Worker.objects.first().pid

    with transaction.atomic():  # On SQLite, it must not freeze with the write lock.
        Worker.objects.update(pid=F("pid"))
        os.kill(frozen, signal.SIGSTOP)
    frozen_at = time.time()
    others = Worker.objects.exclude(pid=frozen)
    wait_until(lambda: others.get().beat_at.timestamp() > frozen_at + 3)
    assert path.stat().st_mtime < frozen_at + 0.5
    os.kill(frozen, signal.SIGCONT)
    wait_until(lambda: path.stat().st_mtime > frozen_at + 3)

    parent.terminate()
    assert parent.wait() == 0
    assert list(tmp_path.iterdir()) == [path]


def test_trouble_with_it_is_logged_once_and_it_comes_back(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(heartbeat_file, "TOUCH_SECONDS", 0)
    file = heartbeat_file.HeartbeatFile(tmp_path / "gone" / "alive")
    file.touch()
    file.touch()
    assert caplog.text.count("The heartbeat file cannot be written") == 1
    file.path.parent.mkdir()
    file.touch()
    assert file.path.exists()


@pytest.mark.parametrize(("age", "passes"), [(0, True), (120, False), (None, False)])
def test_the_guides_probe_passes_only_while_the_file_is_fresh(tmp_path, age, passes):
    container, path = guide.container("shop-worker"), tmp_path / "alive"
    named = container["command"][container["command"].index("--heartbeat-file") + 1]
    probe = [
        word.replace(named, str(path)) for word in container["livenessProbe"]["exec"]["command"]
    ]
    if age is not None:
        heartbeat_file.HeartbeatFile(path).touch(time.time() - age)
    assert (subprocess.run(probe, capture_output=True).returncode == 0) is passes
