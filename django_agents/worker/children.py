"""Starts another `runagents` process, and keeps a pipe and a scoreboard to it."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil
from django.conf import settings

from django_agents.execution.scoreboard import Scoreboard
from django_agents.execution.tally import tally

if sys.platform != "win32":
    import fcntl

    CREATION_FLAGS = 0
else:
    # Or Ctrl-C would reach the children too, and interrupt an isolated job.
    CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP

# What a child gets to exit: for the receivers of `worker_stopping`, and for `atexit`.
EXIT_SECONDS = 3.0


class Launcher:
    """Starts Django the way that this process was started. Made before users' code runs."""

    def __init__(self, verbosity: int = 1) -> None:
        script = sys.argv[0] if sys.argv else ""
        before_arguments = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
        self._is_as_started = "runagents" in sys.argv[1:2] or Path(script).name == "manage.py"
        program = before_arguments[1:] if self._is_as_started else ["-m", "django"]
        self.command = [sys.executable, *program, "runagents", "--skip-checks"]
        self.command.append(f"--verbosity={verbosity}")
        if module := os.environ.get("DJANGO_SETTINGS_MODULE"):
            self.command.append(f"--settings={module}")
        self.directory = os.getcwd()
        path = os.pathsep.join(entry or self.directory for entry in sys.path)
        self.environment = os.environ | {"PYTHONPATH": path}

    @property
    def can_find_settings(self) -> bool:
        return self._is_as_started or settings.SETTINGS_MODULE is not None


class Child:
    """A fresh interpreter, since a fork would share sockets. It stops when the pipe closes."""

    def __init__(
        self, process: "subprocess.Popen[bytes] | psutil.Process", pipe: int, scoreboard: Scoreboard
    ) -> None:
        self.pid = process.pid
        self.scoreboard = scoreboard
        self.board = scoreboard.board
        self.status: int | None = None
        self._process = process
        self._pipe: int | None = pipe
        self._lifeline: int | None = None
        tally.follow(self.board.tally)

    @classmethod
    def start(cls, launcher: Launcher, *arguments: str, is_isolated: bool = False) -> Self:
        """An isolated one leads a process group, which dies with this process."""
        with ExitStack() as always, ExitStack() as on_error:
            scoreboard = Scoreboard.create()
            on_error.callback(scoreboard.close)
            stdin, pipe = _pipe(always, on_error)
            shared, lifeline = [] if sys.platform == "win32" else [int(scoreboard.handle)], None
            if is_isolated and sys.platform == "linux":
                watched, lifeline = _pipe(always, on_error)
                shared.append(watched)
            if sys.platform != "win32" and not is_isolated:
                # Until it has a handler, or Ctrl-C would print a traceback.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                always.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            process = subprocess.Popen(
                [*launcher.command, f"--child-scoreboard={scoreboard.handle}", *arguments],
                cwd=launcher.directory,
                env=launcher.environment,
                stdin=stdin,
                pass_fds=shared,
                start_new_session=is_isolated,
                creationflags=CREATION_FLAGS,
            )
            on_error.pop_all()
            if sys.platform == "linux" and lifeline is not None:
                # When our end closes, the kernel kills the group. That needs no help from the GIL.
                fcntl.fcntl(watched, fcntl.F_SETOWN, -process.pid)
                fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        child = cls(process, pipe, scoreboard)
        child._lifeline = lifeline
        return child

    def bequeath(self) -> str:
        """What `inherit` needs, in the program that replaces this one by `exec`."""
        for descriptor in (self._pipe or 0, int(self.scoreboard.handle)):
            os.set_inheritable(descriptor, True)
        tally.hand_over(self.board.tally)
        return f"{self.pid}:{self._pipe}:{self.scoreboard.handle}"

    @classmethod
    def inherit(cls, text: str) -> Self:
        pid, pipe, handle = text.split(":")
        os.set_inheritable(int(pipe), False)
        return cls(psutil.Process(int(pid)), int(pipe), Scoreboard(handle))

    def send(self, message: bytes) -> None:
        if self._pipe is not None:
            with suppress(OSError):  # It has just ended.
                os.write(self._pipe, message)

    def hang_up(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)

    def has_ended(self) -> bool:
        if self.status is None:
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                self.status = int(self._process.wait(0) or 0)
        return self.status is not None

    @property
    def is_suspended(self) -> bool:
        """As by SIGSTOP or a debugger."""
        with suppress(psutil.Error):
            status = psutil.Process(self.pid).status()
            return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return False

    @property
    def how_it_ended(self) -> str:
        status = self.status or 0
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def kill(self, wait: float = 0) -> None:
        """And what it has started, also in other sessions."""
        with suppress(psutil.Error):
            if not self.has_ended():
                process = psutil.Process(self.pid)
                process.suspend()  # So that it starts no more.
                for one in (*process.children(recursive=True), process):
                    with suppress(psutil.Error):
                        one.kill()
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):  # It may be in the kernel.
            if self.status is None:
                self.status = int(self._process.wait(wait) or 0)

    def close(self) -> None:
        self.hang_up()
        tally.forget(self.board.tally)
        self.scoreboard.close()
        if self._lifeline is not None:
            os.close(self._lifeline)


def _pipe(always: ExitStack, on_error: ExitStack) -> tuple[int, int]:
    theirs, ours = os.pipe()
    always.callback(os.close, theirs)
    on_error.callback(os.close, ours)
    return theirs, ours


def parents_pipe() -> int:
    """In the child. The pipe moves off stdin, so that users' subprocesses cannot read it."""
    pipe = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe
