"""`runagents --metrics-port`: every process counts, and the first serves the sum."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.core.management import CommandError

from django_agents.core.logs import logger
from django_agents.execution.scoreboard import Scoreboard
from django_agents.execution.tally import Table, tally


@contextmanager
def counting(options: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(tally.stop)
        if options["metrics_port"] is not None:
            tally.start(Table())
            if (earlier := options["child_counted"]) is not None:
                tally.follow(earlier.board.tally)
                tally.forget(earlier.board.tally)
                earlier.close()
            _serve(stack, options)
        elif options["child_counts"]:
            tally.start(options["scoreboard"].board.tally)
        yield


def bequeath_counts() -> list[str]:
    """The counts so far, as an argument for the program that replaces this one by `exec`."""
    if not tally.is_on:
        return []
    scoreboard = Scoreboard.create()
    tally.bequeath(scoreboard.board.tally)
    os.set_inheritable(int(scoreboard.handle), True)
    return [f"--child-counted={scoreboard.handle}"]


def _serve(stack: ExitStack, options: dict[str, Any]) -> None:
    host, port = options["metrics_host"], options["metrics_port"]
    try:
        from django_agents.contrib.prometheus.worker import serving
    except ImportError as error:
        raise CommandError(error) from error
    try:
        stack.enter_context(serving(host, port))
    except (OSError, UnicodeError) as error:
        words = f"Metrics cannot be served on {host}, port {port}: {error}"
        if not options["child_working"]:
            raise CommandError(words) from error
        logger.error(words)  # It has taken over from a worker, whose children must go on.
    else:
        logger.info("Metrics are served on %s, port %d", host, port)
