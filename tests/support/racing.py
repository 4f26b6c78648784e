import threading
import time

from django.db import connections

from tests.support.waiting import PATIENCE


def race(*functions, return_exceptions=False, timeout=PATIENCE):
    """Start the functions at one moment, each on its own thread and connection.

    Returns their results in order. The first one's exception is raised once all have ended,
    unless `return_exceptions` puts exceptions among the results. Needs `transactional_db`.
    """
    barrier = threading.Barrier(len(functions))
    results = [None] * len(functions)
    errors = {}

    def run(index, function):
        try:
            try:
                # Connecting takes long enough to spread the racers out.
                connections["default"].ensure_connection()
            finally:
                barrier.wait(timeout)
            results[index] = function()
        except BaseException as error:
            results[index] = errors[index] = error
        finally:
            connections.close_all()

    threads = [threading.Thread(target=run, args=job, daemon=True) for job in enumerate(functions)]
    for thread in threads:
        thread.start()
    deadline = time.perf_counter() + timeout
    for thread in threads:
        thread.join(max(0, deadline - time.perf_counter()))

    stuck = [index for index, thread in enumerate(threads) if thread.is_alive()]
    assert not stuck, f"Racers {stuck} were still running after {timeout} s."
    if errors and not return_exceptions:
        raise errors[min(errors)]
    return results
