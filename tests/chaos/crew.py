"""The workers and producers of a chaos run. Each is replaced when it ends."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress

from tests.chaos import roles
from tests.chaos.proxy import Proxy
from tests.support.waiting import wait_until

# A process that is killed cannot end its session on the server, so the proxy must do it some time.
LINGER_SECONDS = 5

forks = multiprocessing.get_context("forkserver")
# Starting one process polls all the others, which only one thread may do at a time.
_polling = threading.RLock()


class Member:
    """A post that one process after another fills, each leading a process group."""

    def __init__(self, name, directory, server):
        self.name = name
        self.log_path = directory / f"{name}.log"
        self.proxy = server and Proxy(server.port, LINGER_SECONDS)
        self.in_hand = threading.Lock()  # Held while a fault is done to it.
        self.lives = 0
        self.surprises = {}  # By process id, the exit codes that no signal of ours explains.
        self._process = None
        self._expected_exits = ()

    def role(self):
        raise NotImplementedError

    @property
    def pid(self):
        return self._process.pid

    @property
    def has_ended(self):
        with _polling:
            return self._process.exitcode is not None

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def kill(self):
        self._expected_exits = (-signal.SIGKILL,)
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)  # It may be too young to lead a group.
        self.signal(signal.SIGKILL)
        self.wait()

    def terminate(self):
        # A process that is still starting has no handler yet, and no claim either.
        self._expected_exits = (0, -signal.SIGTERM)
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGTERM)

    def wait(self):
        wait_until(lambda: self.has_ended, describe=lambda: f"{self.name} has not exited.")
        code = self._process.exitcode
        if code not in (*self._expected_exits, roles.FOUND_NO_DATABASE):
            self.surprises[self.pid] = code
        self._expected_exits = (code,)

    def keep_filled(self):
        if self._process is not None:
            if not self.has_ended:
                return
            self.wait()
            self.signal(signal.SIGKILL)  # What it left behind.
        self.lives += 1
        self._expected_exits = ()
        role, *arguments = self.role()
        port = self.proxy and self.proxy.port
        process = forks.Process(target=roles.play, args=[role, port, self.log_path, *arguments])
        with _polling:
            process.start()
        self._process = process


class WorkerPost(Member):
    def __init__(self, number, directory, server, is_fenced):
        super().__init__(f"worker-{number}", directory, server)
        self.is_fenced, self.skips_dead_rows = is_fenced, number % 2 == 1

    def role(self):
        return roles.work, self.is_fenced, self.skips_dead_rows


class ProducerPost(Member):
    def __init__(self, number, directory, server, seed, is_open):
        super().__init__(f"producer-{number}", directory, server)
        self.number, self.seed, self.is_open = number, seed, is_open
        self.is_ordering = forks.RawValue("b", False)

    def role(self):
        self.is_ordering.value = False
        seed = f"{self.seed} {self.number} {self.lives}"
        return roles.produce, self.number, seed, self.is_open, self.is_ordering


class Crew:
    def __init__(self, options, directory, server):
        forks.set_forkserver_preload(["tests.chaos.warm"])
        self.is_open = forks.RawValue("b", True)
        self.workers = [
            WorkerPost(number, directory, server, options.fencing)
            for number in range(options.workers)
        ]
        self.producers = [
            ProducerPost(number, directory, server, options.seed, self.is_open)
            for number in range(options.producers)
        ]
        self.members = self.workers + self.producers

    def __enter__(self):
        self.keep_filled()
        return self

    def __exit__(self, *error):
        for member in self.members:
            if not member.has_ended:
                member.kill()

    def keep_filled(self):
        for member in self.members:
            if member.in_hand.acquire(blocking=False):
                try:
                    member.keep_filled()
                finally:
                    member.in_hand.release()

    def retire(self):
        for worker in self.workers:
            worker.terminate()
        for producer in self.producers:
            producer.kill()
        for worker in self.workers:
            worker.wait()
