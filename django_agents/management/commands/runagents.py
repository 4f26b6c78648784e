import argparse
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import connections

from django_agents.basics.durations import to_timedelta
from django_agents.basics.errors import AgentsError
from django_agents.basics.names import check_name
from django_agents.basics.options import check_count
from django_agents.database.upkeep import leave_pools
from django_agents.engine.apart import Handover
from django_agents.engine.stuck import stuck_count
from django_agents.engine.supervisor import Exit, Supervisor
from django_agents.engine.worker import DEFAULT_GRACE_SECONDS, DEFAULT_THREADS, Worker
from django_agents.management.readiness import require_tables

logger = logging.getLogger("django_agents")


class Command(BaseCommand):
    help = "Runs schedules, workflows and fibers. Start as many as you like."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--threads",
            type=int,
            default=DEFAULT_THREADS,
            help="Threads for callbacks and runs; fibers get as many again (default: %(default)s).",
        )
        parser.add_argument("--queues", default="", help="Take only these queues, as a,b.")
        parser.add_argument("--once", action="store_true", help="Exit when nothing is due.")
        parser.add_argument(
            "--grace",
            default=DEFAULT_GRACE_SECONDS,
            metavar="SECONDS",
            help="How long running work gets after SIGTERM (default: %(default)g).",
        )
        parser.add_argument("--apart", type=Handover.parse, help=argparse.SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            threads = check_count(options["threads"], "--threads", most=10_000)
            grace = to_timedelta(options["grace"], "--grace").total_seconds()
            names = [name.strip() for name in options["queues"].split(",")]
            queues = sorted({check_name(name, "--queues") for name in names if name})
        except AgentsError as error:
            raise CommandError(error) from error
        handover = options["apart"]
        leave_pools()
        require_tables()
        worker = Worker(
            threads=threads,
            queues=queues,
            once=options["once"],
            grace=grace,
            apart_as=handover and handover.worker_id,
        )
        connections.close_all()
        with self._log_to_console(options["verbosity"]), _stopping_on_signals(worker):
            exit = Supervisor(worker).run(handover)
        self._leave(exit)

    @contextmanager
    def _log_to_console(self, verbosity: int) -> Iterator[None]:
        """Unless the project's LOGGING already sends the app's records somewhere."""
        if logger.hasHandlers():
            yield
            return
        handler = logging.StreamHandler(self.stdout)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
        level = logger.level
        logger.addHandler(handler)
        logger.setLevel(level or (logging.INFO if verbosity else logging.WARNING))
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)

    def _leave(self, exit: Exit) -> None:
        is_own_process = getattr(self, "_called_from_command_line", False)
        if is_own_process and (exit is Exit.CLOGGED or stuck_count()):
            # Python would wait for the helper threads of abandoned async code.
            logging.shutdown()
            sys.stdout.flush()
            if exit is Exit.CLOGGED:
                os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
            os._exit(exit is Exit.BROKEN)
        if exit is not Exit.STOPPED:
            raise CommandError("The worker could not go on. The log above says why.")


@contextmanager
def _stopping_on_signals(worker: Worker) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    previous = {number: signal.signal(number, lambda *_: worker.stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
