import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.forking import Fork, can_fork
from tests.support.waiting import PATIENCE, wait_until

REPOSITORY = Path(__file__).resolve().parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    """A real child process, leading a process group of its own, with its output kept.

    With `fork`, a `python -m` command starts with the libraries already imported.
    """

    def __init__(self, command, log_path, env=None, cwd=REPOSITORY, fork=False):
        self.command = [str(part) for part in command]
        self._log_path = log_path
        env = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})}
        with log_path.open("ab") as log:
            if fork and can_fork(self.command, env):
                self._popen = Fork(self.command, log_path, env, cwd)
            else:
                self._popen = subprocess.Popen(
                    self.command,
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        self.pid = self._popen.pid
        self._group_ended = False

    @property
    def output(self):
        """Standard output and standard error so far."""
        return self._log_path.read_text(errors="replace")

    @property
    def returncode(self):
        """None while it runs."""
        return self._popen.poll()

    def wait_for_output(self, text, timeout=PATIENCE, *, times=1):
        __tracebackhide__ = True

        def printed():
            ended = self.returncode is not None  # first, so that its last words are not missed
            found = self.output.count(text) >= times
            assert found or not ended, (
                f"Process {self.pid} exited with {self.returncode} before printing {text!r}."
            )
            return found

        wait_until(printed, timeout, describe=lambda: f"Process {self.pid} did not print {text!r}.")

    def wait(self, timeout=PATIENCE):
        """Wait for it to exit, and return its exit code."""
        return self._popen.wait(timeout)

    def terminate(self):
        """Send SIGTERM to the process alone, as a service manager does. Does not wait."""
        self._popen.terminate()

    def kill(self):
        """Send SIGKILL to the process and its children, and wait until it is gone."""
        self.signal_group(signal.SIGKILL)
        self._group_ended = True
        self.wait()

    def freeze(self):
        self.signal_group(signal.SIGSTOP)

    def thaw(self):
        self.signal_group(signal.SIGCONT)

    def signal_group(self, number):
        if not self._group_ended:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)


class Processes:
    """The processes of one test."""

    def __init__(self, directory):
        self.directory = directory
        self.started = []

    def start(self, *command, env=None, cwd=REPOSITORY, fork=False):
        process = Process(command, self.directory / f"{len(self.started)}.log", env, cwd, fork)
        self.started.append(process)
        return process

    def kill_all(self):
        for process in self.started:
            process.kill()
