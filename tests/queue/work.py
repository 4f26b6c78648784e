"""Agents for the engine's tests, here so that worker processes can import them."""

import os
import signal
import threading
import time

from django.db import OperationalError, connection, transaction

from django_agents import Agent, ClaimLost, Retry, Workflow, current
from tests.support.gates import stop_at_gate
from tests.testapp.models import Note

MODULES = [__name__]


class EngineAgent(Agent):
    initial_state = {}
    retry = Retry(attempts=1)

    def note(self, number=None):
        Note.objects.write(self.name, number=number)

    def held(self, gate):
        stop_at_gate(gate)
        Note.objects.write(self.name, text=gate, number=current().attempt)

    def held_then_writes(self, gate):
        stop_at_gate(gate)
        writes = {
            "state": lambda: self.merge_state({str(os.getpid()): True}),
            "schedule": lambda: self.schedule("1 day", self.note),
            "run": lambda: self.run_workflow(EngineIdle),
            "broadcast": lambda: self.broadcast("hello"),
        }
        for name, write in writes.items():
            try:
                write()
            except ClaimLost:
                Note.objects.write("refused", text=name)

    def kill_process(self):
        Note.objects.write("killer")
        os.kill(os.getpid(), signal.SIGKILL)

    def hang_holding_a_lock(self, pk):
        with transaction.atomic():
            Note.objects.filter(pk=pk).update(text="uncommitted")
            stop_at_gate("hanging")

    def break_thread(self, name):
        """Make one of the worker's own threads die at its next round."""
        thread = next(thread for thread in threading.enumerate() if thread.name == name)
        thread.serve = lambda: 1 / 0
        thread.wake()

    def lose_connection(self):
        Note.objects.write("tries", number=current().attempt)
        if Note.objects.about("tries").count() == 1:
            sql = {
                "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
                "mysql": "KILL CONNECTION_ID()",
            }
            with connection.cursor() as cursor:
                cursor.execute(sql[connection.vendor])

    def idle_past_the_servers_timeout(self):
        sql = {"postgresql": "SET idle_session_timeout = 200", "mysql": "SET wait_timeout = 1"}
        with connection.cursor() as cursor:
            cursor.execute(sql[connection.vendor])
        stop_at_gate("idling")
        Note.objects.write(self.name, number=current().attempt)

    def brief(self, number):
        time.sleep(0.001)
        Note.objects.write(self.name, number=number)


class EngineWide(EngineAgent):
    concurrency = 3


class EngineUnlimited(EngineAgent):
    concurrency = None


class EngineElsewhere(EngineAgent):
    queue_name = "elsewhere"


class EngineIdle(Workflow):
    pass


class EngineConfused(EngineAgent):
    def pass_on_anothers_loss(self):
        Note.objects.write("confused")
        raise ClaimLost("Kept from other work.")

    def use_another_database(self):
        Note.objects.write("confused")
        raise OperationalError("no such table") from LookupError("another driver's error")
