"""The process supervisor of `runagents --processes` and `--reload`: starts and restarts workers.

It sends commands through a pipe and not by signal. So a signal to the whole process group, as
from Ctrl-C or systemd, counts once; and a child sees that the parent died when the pipe closes.
"""

import math
import subprocess
import time
from contextlib import suppress

from django_agents.core.logs import logger
from django_agents.management.heartbeat_file import HeartbeatFile
from django_agents.worker.isolation import spawn_runagents

STOP, STOP_NOW = b"s", b"h"
RELOAD_STATUS = 3  # The one that Django's reloader uses.

TICK_SECONDS = 0.05
FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 15.0
# A child that has lived this long did start properly, whatever ended it.
STEADY_SECONDS = 30.0
MOST_EARLY_EXITS_WITH_ONCE = 5
# What a child gets beyond its grace period, to release its claims and deregister.
LEEWAY_SECONDS = 15.0


class Child:
    """A slot for one worker process, which is replaced when it exits."""

    def __init__(self, heartbeat: HeartbeatFile | None) -> None:
        self.heartbeat = heartbeat
        self.process: subprocess.Popen[bytes] | None = None
        self.starts_at = 0.0
        self.early_exits = 0

    def alive_at(self) -> float:
        """The time of its last heartbeat. A slot that awaits a restart counts as alive now."""
        if self.process is None or self.heartbeat is None:
            return time.time()
        started_at = time.time() - (time.monotonic() - self.starts_at)
        return max(started_at, self.heartbeat.modified_at())

    def send(self, command: bytes) -> None:
        if self.process is not None and self.process.stdin is not None:
            with suppress(OSError):  # It has just ended.
                self.process.stdin.write(command)
                self.process.stdin.flush()

    def release(self) -> None:
        """Close the pipe, which stops the process if it is still there."""
        if self.process is not None and self.process.stdin is not None:
            with suppress(OSError):
                self.process.stdin.close()
        self.process = None
        if self.heartbeat is not None:
            self.heartbeat.remove()


class ProcessSupervisor:
    def __init__(
        self,
        size: int,
        arguments: list[str],
        *,
        once: bool,
        grace: float,
        heartbeat: HeartbeatFile | None = None,
    ) -> None:
        self._children = [Child(heartbeat and heartbeat.of_child(n + 1)) for n in range(size)]
        self._heartbeat = heartbeat
        self._arguments = arguments
        self._once = once
        self._grace = grace
        self._signals = self._signals_forwarded = 0
        self._kill_at = math.inf
        self._succeeded = True

    def stop(self) -> None:
        """Begin to shut down. A second call skips the grace period. Signal-safe."""
        self._signals += 1

    def run(self) -> bool:
        """Returns when no child is left, with whether they all exited cleanly."""
        try:
            while self._children:
                self._forward_signals()
                self._children = [child for child in self._children if self._supervise(child)]
                if self._heartbeat is not None and self._children:
                    # Use the oldest heartbeat, so that one frozen child fails the probe.
                    self._heartbeat.touch(min(child.alive_at() for child in self._children))
                time.sleep(TICK_SECONDS)
        finally:
            for child in self._children:
                child.release()
        return self._succeeded

    def _forward_signals(self) -> None:
        signals = self._signals
        if signals > self._signals_forwarded:
            self._signals_forwarded = signals
            command, grace = (STOP, self._grace) if signals == 1 else (STOP_NOW, 0.0)
            self._kill_at = min(self._kill_at, time.monotonic() + grace + LEEWAY_SECONDS)
            for child in self._children:
                child.send(command)

    def _supervise(self, child: Child) -> bool:
        """Start, kill or replace the process as needed. False once the slot is finished."""
        process = child.process
        if process is None:
            return not self._signals and (time.monotonic() < child.starts_at or self._start(child))
        if (status := process.poll()) is None:
            if time.monotonic() > self._kill_at:
                logger.error("Process %d did not stop in time, and is killed", process.pid)
                process.kill()
                process.wait()
                self._succeeded = False
            return True
        child.release()
        if self._signals or (self._once and status == 0):
            return False
        if status == RELOAD_STATUS and "--reload" in self._arguments:
            child.early_exits = 0
            return True
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return self._replace(child, f"Process {process.pid} {how}")

    def _start(self, child: Child) -> bool:
        child.starts_at = time.monotonic()
        own = [f"--heartbeat-file={child.heartbeat.path}"] if child.heartbeat else []
        try:
            child.process = spawn_runagents(*self._arguments, *own, stdin=subprocess.PIPE)
        except OSError as error:
            return self._replace(child, f"A process could not be started: {error}")
        return True

    def _replace(self, child: Child, cause: str) -> bool:
        was_steady = time.monotonic() - child.starts_at > STEADY_SECONDS
        child.early_exits = 0 if was_steady else child.early_exits + 1
        if self._once and child.early_exits >= MOST_EARLY_EXITS_WITH_ONCE:
            logger.error("%s. That is %d in a row, so none follows", cause, child.early_exits)
            self._succeeded = False
            return False
        doublings = min(max(child.early_exits - 1, 0), 16)
        delay = min(FIRST_BACKOFF_SECONDS * 2**doublings, LONGEST_BACKOFF_SECONDS)
        logger.warning("%s. Another starts in %g s", cause, delay)
        child.starts_at = time.monotonic() + delay
        return True
