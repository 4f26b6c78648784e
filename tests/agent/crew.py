"""Agents for real workers. They leave notes, and stop at gates."""

import asyncio
import sys

from django_agents import Agent, Retry, current
from tests.support import stop_at_gate, wait_until
from tests.testapp.models import Note

MODULES = [__name__]


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("not even this")


class Crew(Agent):
    initial_state = {"count": 0}
    retry = Retry(attempts=1)

    def note(self, number):
        Note.objects.write(self.name, number=number)

    def in_and_out(self, number):
        Note.objects.write(self.name, "in", number)
        Note.objects.write(self.name, "out", number)

    def wait(self, gate):
        stop_at_gate(gate)
        Note.objects.write(self.name, f"passed {gate}")

    def wait_then_count(self, gate):
        stop_at_gate(gate)
        try:
            self.count()
        except BaseException as error:
            Note.objects.write(self.name, type(error).__name__)
            raise

    def wait_kept_alive(self, gate):
        with self.keep_alive():
            self.wait(gate)

    def dispose_then_wait(self, gate):
        dispose = self.keep_alive()
        dispose()
        dispose()
        stop_at_gate(gate)

    def wait_until_stopping(self):
        Note.objects.write(self.name, "begun")
        wait_until(lambda: current().stopping)
        Note.objects.write(self.name, "stopping")

    def count(self):
        with self.edit_state() as state:
            state["count"] += 1

    def cancel(self, key):
        self.cancel_schedule(key=key)

    def self_destruct(self):
        self.count()
        self.queue(self.note, 1)
        self.destroy()
        Note.objects.write(self.name, "destroyed")
        self.count()

    def misbehave(self, how):
        if how == "exit":
            sys.exit(3)
        raise {"unspeakable": Unspeakable(), "nul": ValueError("a\0b\ud800")}[how]

    async def count_async(self, number):
        await asyncio.sleep(0)
        await self.amerge_state({"count": number, "attempt": current().attempt})
        await self.aqueue(self.note, (await self.aget_state())["count"])

    async def sleep_for_ever(self):
        await asyncio.Event().wait()

    def on_error(self, error):
        Note.objects.write("errors", type(error).__name__)


class CrewOfThree(Crew):
    concurrency = 3


class CrewUnlimited(Crew):
    concurrency = None


class CrewForMail(Crew):
    queue_name = "mail"


class CrewInAHurry(Crew):
    priority = 10


class CrewImpatient(Crew):
    hung_timeout = 0.3
