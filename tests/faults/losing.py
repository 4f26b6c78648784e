"""Work whose statements a proxy is to lose, and work that only looks as if it had."""

import time

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from django_agents import Agent, Retry, Workflow, current
from tests.faults.databases import execute
from tests.faults.work import ONCE, note
from tests.support import stop_at_gate
from tests.testapp.models import Note

MODULES = [__name__]


def count_one():
    """Takes a lock that the next try needs."""
    row = Note.objects.select_for_update().get(topic="count")
    Note.objects.filter(pk=row.pk).update(number=row.number + 1)


def sleep_on_the_server(seconds):
    execute(f"SELECT {'pg_sleep' if connection.vendor == 'postgresql' else 'SLEEP'}({seconds})")


class Losing(Agent):
    retry = ONCE
    concurrency = None
    initial_state = {}

    def stash(self, payload, fiber):
        if fiber.snapshot is None:
            with transaction.atomic():
                count_one()
                fiber.stash("the stash")

    async def astash(self, payload, fiber):
        await sync_to_async(self.stash)(payload, fiber)

    def dawdle(self, how):
        note(f"began {how}")
        if how == "a slow query":
            sleep_on_the_server(3)
        elif how == "a slow query in a transaction":
            with transaction.atomic():
                sleep_on_the_server(3)
        elif how == "a lock":
            self.merge_state({"waited": True})
        elif how == "an idle transaction":
            with transaction.atomic():
                Note.objects.exists()
                stop_at_gate("over")
        elif how == "a loop over a cursor":
            with connection.cursor() as cursor:
                cursor.execute("SELECT 1")
                for _ in cursor:
                    stop_at_gate("over")
        elif how == "a busy driver":
            with connection.wrap_database_errors:
                until = time.monotonic() + 3
                while time.monotonic() < until:
                    pass
        note(f"ended {how}")


class LosingIsolated(Losing):
    isolate = True


class LosingWait(Workflow):
    retry = ONCE

    def run(self, event, step):
        step.wait_for_event("the wait", "go")
        step.atomic("count", count_one)


class LosingTimeout(Workflow):
    def run(self, event, step):
        def count_and_hang():
            count_one()
            if current().attempt == 1:
                note("the last words")

        step.atomic(
            "count", count_and_hang, timeout=1, retry=Retry(50, delay=0, backoff="constant")
        )


class LosingIsolatedTimeout(LosingTimeout):
    isolate = True
