"""Work for a worker to which every job counts as quick, however long a gate holds it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Lock

from django.db import transaction

from django_agents import Agent
from django_agents.database import pool as connection_pools
from django_agents.signals import worker_started
from django_agents.worker import pool
from tests.support.gates import stop_at_gate
from tests.testapp.models import Note

MODULES = [__name__]
lock = Lock()


def count_all_as_quick(**_):
    pool.QUICK_SECONDS = 600
    connection_pools.STALL_SECONDS = 2


worker_started.connect(count_all_as_quick)


class Spare(Agent):
    concurrency = None

    def query_under_a_lock(self, name):
        if name:
            with lock:
                stop_at_gate(f"{name} has the lock")
                Note.objects.write(name)

    def wait_for_the_lock_in_a_transaction(self, name):
        if name:
            with transaction.atomic():
                stop_at_gate(f"{name} is in a transaction")
                with lock:
                    Note.objects.write(name)

    def await_a_thread_in_a_transaction(self, is_for_real):
        if not is_for_real:
            return
        stop_at_gate("begun")
        with transaction.atomic(), ThreadPoolExecutor(1) as threads:
            stop_at_gate("in a transaction")
            threads.submit(Note.objects.write, "done").result()
