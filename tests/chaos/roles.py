"""What the processes of the crew do."""

import json
import multiprocessing
import os
import signal
import threading

from django.core.management import CommandError, call_command
from django.db import connection

from django_agents.queue import dead_rows
from django_agents.queue.claim import Claim
from django_agents.queue.fence import Fence
from django_agents.workflows.warm import WarmRun
from tests.chaos.bank.producer import Producer

FOUND_NO_DATABASE = 75
# By what `WarmRun.catch_up` returns.
WAKINGS = {False: "Runs woken in memory", True: "Runs woken in memory, behind their records"}


def play(role, port, log_path, *arguments):
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with open(log_path, "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    print(f"Process {os.getpid()} begins", flush=True)
    if port is not None:
        connection.settings_dict["PORT"] = port
        # For the processes that a worker isolates work in.
        os.environ["TEST_DATABASE_OVERRIDES"] = json.dumps(
            json.loads(os.environ["TEST_DATABASE_OVERRIDES"]) | {"PORT": port}
        )
    role(*arguments)


def work(is_fenced, skips_dead_rows):
    if skips_dead_rows:  # As under an old snapshot.
        dead_rows.HARMLESS_SECONDS, dead_rows.LONGEST_PAUSE_SECONDS = -600, 0.5
    if not is_fenced:
        switch_fencing_off()
    log_warm_wakings()
    try:
        call_command("runagents", threads=4, max_threads=6, grace=1, verbosity=0)
    except CommandError as error:
        if "cannot be reached" not in str(error):
            raise
        raise SystemExit(FOUND_NO_DATABASE) from None


def produce(number, seed, is_open, is_ordering):
    Producer(number, seed).serve(is_open, is_ordering)


def switch_fencing_off():
    """Code that has lost its claim never learns of it, and its transactions commit."""
    assert callable(Fence.check)
    Fence.check = lambda fence: None
    Claim.is_lost = property(lambda claim: False, lambda claim, value: None)


def log_warm_wakings():
    """They leave no trace in the tables."""
    catch_up = WarmRun.catch_up

    def logged(*arguments):
        if (has_new_records := catch_up(*arguments)) is not None:
            os.write(1, f"[{WAKINGS[has_new_records]}]\n".encode())
        return has_new_records

    WarmRun.catch_up = logged


def _end_with_parent():
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)
