"""Work for a worker to which every job counts as quick, however long a gate holds it."""

from concurrent.futures import ThreadPoolExecutor

from django.db import transaction

from django_agents import Agent
from django_agents.signals import worker_started
from django_agents.worker import pool
from tests.support.gates import stop_at_gate
from tests.testapp.models import Note

MODULES = [__name__]


def count_all_as_quick(**_):
    pool.QUICK_SECONDS = 600


worker_started.connect(count_all_as_quick)


class Spare(Agent):
    concurrency = None

    def pass_by(self):
        pass

    def await_a_thread_in_a_transaction(self):
        stop_at_gate("begun")
        with transaction.atomic(), ThreadPoolExecutor(1) as threads:
            stop_at_gate("in a transaction")
            threads.submit(Note.objects.write, "done").result()
