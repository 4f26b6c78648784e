"""A second writer, which holds its transaction open."""

import threading
from contextlib import contextmanager

import pytest
from django.db import connections, transaction

from tests.support.waiting import PATIENCE


def with_two_writers(test):
    return pytest.mark.postgresql(pytest.mark.mysql(test))


@contextmanager
def uncommitted(action):
    """Another connection does `action`, and commits when the block ends."""
    has_acted, may_commit = threading.Event(), threading.Event()

    def run():
        with transaction.atomic():
            action()
            has_acted.set()
            may_commit.wait(PATIENCE)
        connections.close_all()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        assert has_acted.wait(PATIENCE)
        yield
    finally:
        may_commit.set()
        thread.join()
