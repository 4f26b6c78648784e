"""Work that hangs, crashes, leaks and starts processes, beside work that does no harm."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connection, transaction

from django_agents import Agent, Retry, StepError, Workflow, current
from django_agents.models import Worker
from django_agents.signals import worker_started, worker_stopping
from django_agents.tasks import options
from tests.support.gates import DIRECTORY_VARIABLE, Gates, stop_at_gate
from tests.support.waiting import wait_until
from tests.tasks.jobs import task
from tests.testapp.models import Note

MODULES = [__name__]

hoard = []
loops = set()


def arrive(name):
    Gates(Path(os.environ[DIRECTORY_VARIABLE])).arrive(name)


def hold_the_gil(seconds=600):
    arrive("gil")
    ctypes.PyDLL(None).sleep(seconds)


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def on_main_thread(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Any other thread is refused.
    loops.add(async_to_sync(running_loop)())
    Note.objects.write("main", current().work().kind)
    return current().idempotency_key


async def running_loop():
    return asyncio.get_running_loop()


async def async_on_main_thread():
    assert threading.current_thread() is threading.main_thread()
    loops.add(asyncio.get_running_loop())
    await Note.objects.acreate(topic="main", text="async", number=len(loops))


def start_a_family():
    command = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    for leaves in (False, True):
        Note.objects.write("family", number=subprocess.Popen(command, start_new_session=leaves).pid)
    hold_the_gil()


@task
@options(isolate=True, retry=Retry(attempts=2, delay=0))
def isolated_task(how):
    return {"main": on_main_thread, "segfault": segfault}[how]()


@task
@options(timeout=1)
def freezing_task():
    hold_the_gil()


class Shared(Agent):
    concurrency = None
    retry = Retry(attempts=1)

    def note(self, number):
        Note.objects.write("done", number=number)

    def hold(self, name):
        stop_at_gate(name)
        Note.objects.write("held", name)

    def hold_a_connection(self, name):
        with transaction.atomic():
            stop_at_gate(name)

    def write_in_time(self):
        stop_at_gate("about to write")
        Note.objects.write("in time")

    async def await_a_write_in_time(self):
        await sync_to_async(self.write_in_time)()

    def hang(self):
        threading.Event().wait()

    def gil(self, seconds):
        hold_the_gil(seconds)
        Note.objects.write("gil")

    def segfault(self):
        segfault()

    def family(self):
        start_a_family()

    def leak(self, number):
        hoard.append(bytearray(b"x" * (100 << 20)))
        self.note(number)

    def kill_the_container(self):
        """The worker and all that it has started."""
        wait_until(lambda: Note.objects.about("go").exists())
        pid = Worker.objects.filter(pk=current().claim.alarm.worker_id).get().pid
        os.kill(pid, signal.SIGKILL)
        threading.Event().wait()

    def terminate_a_process(self):
        for _ in range(5):
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
            process.start()
            process.terminate()
            process.join()
            Note.objects.write("exit code", number=process.exitcode)

    def query_in_a_fork(self):
        Note.objects.count()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(write_a_note, range(4))
        self.note(4)

    def use_own_threads(self):
        with ThreadPoolExecutor(20) as threads:
            list(threads.map(count_connections, range(60)))

    def on_error(self, error):
        Note.objects.write("on_error", type(error).__name__)


def write_a_note(number):
    Note.objects.write("done", number=number)


class Isolated(Shared):
    isolate = True

    main = staticmethod(on_main_thread)
    async_main = staticmethod(async_on_main_thread)

    def can_connect(self, user, scope):
        return True

    def speak(self):
        current().stream("hello")

    def set_an_alarm(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.alarm(1000)

    def look_for_an_alarm(self):
        left = [signal.alarm(0), signal.getsignal(signal.SIGTERM) is signal.SIG_IGN]
        Note.objects.write("left", json.dumps(left))

    def cancel_itself(self):
        self.cancel_schedule(key="own")
        self.hold("cancelled itself")

    def outlast_with_keep_alive(self):
        with self.keep_alive():
            hold_the_gil(4)
        self.note(1)

    def crawl(self, payload, fiber):
        if fiber.snapshot is None:
            fiber.stash(on_main_thread())
            if payload == "crash":
                segfault()
        if payload == "hang":
            hold_the_gil()
        return fiber.snapshot == current().idempotency_key


class Doomed(Isolated):
    timeout = 2

    def on_error(self, error):
        segfault()


class IsolatedInOrder(Isolated):
    concurrency = 1


class FreezesThenCrashes(Workflow):
    retry = Retry(attempts=1)

    def run(self, event, step):
        with suppress(StepError):
            step.do("freeze", hold_the_gil, timeout=0.2)
        step.do("crash", segfault)


class IsolatedSteps(Workflow):
    isolate = True
    retry = Retry(attempts=2, delay=0)

    def run(self, event, step):
        if event.payload == "main":
            step.do("do", on_main_thread, undo=on_main_thread)
            step.atomic("atomic", on_main_thread)
            step.sleep("nap", 0.01)
            step.map("items", on_main_thread, [1, 2])
            step.do("async", async_on_main_thread)
            raise ValueError("So that the step is undone.")
        if event.payload == "held":
            step.do("hang", hold_the_gil)
        step.do("once", write_a_note, 1)
        errors = []
        for name, function, timeout in (("crash", segfault, None), ("hang", hold_the_gil, 0.3)):
            try:
                step.do(name, function, timeout=timeout)
            except StepError as error:
                errors.append(error.error_type)
        return errors


class OneBadItem(Workflow):
    def run(self, event, step):
        def item(number):
            time.sleep(0.15 if number == event.payload else 0.01)
            if number == event.payload:
                segfault()

        step.map("items", item, range(200))


def count_connections(_):
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            )
        elif connection.vendor == "mysql":
            cursor.execute(
                "SELECT count(*) FROM information_schema.processlist WHERE db = database()"
            )
        else:
            cursor.execute("SELECT 0")
        count = cursor.fetchone()[0]
    time.sleep(0.01)
    Note.objects.write("connections", number=count)


class WideMap(Workflow):
    def run(self, event, step):
        step.map("items", count_connections, range(40), concurrency=20)


class Resumed(Workflow):
    def run(self, event, step):
        step.do("query", lambda: Note.objects.count())
        step.sleep("nap", 0.05)
        step.do("slow", stop_at_gate, "slow")


def tell(signal, **_):
    Note.objects.write("started" if signal is worker_started else "stopping")


async def tell_async(signal, **_):
    loops.add(asyncio.get_running_loop())
    await Note.objects.acreate(topic="async receiver", number=len(loops))


if os.environ.get("TEST_SIGNALS"):
    for one in (worker_started, worker_stopping):
        one.connect(tell)
        one.connect(tell_async)
