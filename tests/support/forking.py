"""Starts `python -m` by a fork of `warm_parent`, which saves most of the time of a start."""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

# Python and the C library read these once, so a fork cannot be given other values.
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")


class WarmParent:
    def __init__(self, env):
        self._lock = threading.Lock()
        self._popen = subprocess.Popen(
            [sys.executable, "-m", "tests.support.warm_parent"],
            cwd=Path(__file__).resolve().parents[2],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Or Ctrl-C would end it before its children are killed.
        )
        atexit.register(self._popen.communicate)

    def ask(self, **order):
        with self._lock:
            print(json.dumps(order), file=self._popen.stdin, flush=True)
            answer = self._popen.stdout.readline()
        assert answer, f"The warm parent exited with {self._popen.wait()}."
        return json.loads(answer)


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


_PARENTS_ENV = {**os.environ, "PYTHONUNBUFFERED": "1"}


@functools.cache
def _parent():
    return WarmParent(_PARENTS_ENV)


def can_fork(command, env):
    is_module = command[:2] == [sys.executable, "-m"]
    return is_module and _read_at_start(env) == _read_at_start(_PARENTS_ENV)


class Fork:
    """As much of `subprocess.Popen` as `Process` uses."""

    def __init__(self, command, log_path, env, cwd):
        self._command = command
        self._returncode = None
        self._lock = threading.Lock()
        self.pid = _parent().ask(arguments=command[1:], log=str(log_path), env=env, cwd=str(cwd))

    def poll(self):
        with self._lock:
            if self._returncode is None:
                self._returncode = _parent().ask(poll=self.pid)
            return self._returncode

    def wait(self, timeout):
        deadline, pause = time.perf_counter() + timeout, 0.001
        while self.poll() is None:
            if time.perf_counter() > deadline:
                raise subprocess.TimeoutExpired(self._command, timeout)
            time.sleep(pause := min(2 * pause, 0.02))
        return self._returncode

    def terminate(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGTERM)
