"""`manage.py runagents`: a worker, or a parent that keeps several running."""

import argparse
import gc
import logging
import os
import sys
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import connections

from django_agents.core.durations import to_timedelta
from django_agents.core.names import check_name
from django_agents.core.options import check_count
from django_agents.database.lifecycle import leave_pools
from django_agents.execution.executors.threads import stuck_count
from django_agents.management import preflight
from django_agents.management.console import logging_to
from django_agents.management.heartbeat_file import HeartbeatFile
from django_agents.management.processes import RELOAD_STATUS, ProcessSupervisor
from django_agents.management.stopping import Stopper, on_signals
from django_agents.worker.isolation import Handover
from django_agents.worker.supervisor import Exit, Supervisor
from django_agents.worker.worker import DEFAULT_GRACE_SECONDS, DEFAULT_THREADS, Worker

# Collecting more often than this walks the objects of each batch of claims again and again.
OBJECTS_IN_A_BATCH = 20_000


class Command(BaseCommand):
    help = "Runs schedules, workflows and fibers. Start as many as you like."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--threads",
            type=int,
            default=DEFAULT_THREADS,
            metavar="N",
            help="Threads for callbacks and runs; fibers get as many again (default: %(default)s).",
        )
        parser.add_argument(
            "--processes",
            type=int,
            metavar="N",
            help="Run N workers under a parent that replaces any that dies.",
        )
        parser.add_argument(
            "--queues", action="append", metavar="A,B", help="Take only these (default: all)."
        )
        parser.add_argument("--once", action="store_true", help="Exit when nothing is due.")
        parser.add_argument(
            "--grace",
            default=DEFAULT_GRACE_SECONDS,
            metavar="SECONDS",
            help="How long running work gets after SIGTERM (default: %(default)g).",
        )
        parser.add_argument(
            "--reload", action="store_true", help="Restart when the code changes, for development."
        )
        parser.add_argument(
            "--heartbeat-file",
            metavar="PATH",
            help="Touch this file each second while the worker is alive, for a liveness probe.",
        )
        parser.add_argument("--isolated", "--apart", type=Handover.parse, help=argparse.SUPPRESS)
        parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        with preflight.plain_errors():
            _tidy(options)
        leave_pools()
        preflight.require_tables()
        preflight.require_fit_server()
        is_parent = not options["child"] and (options["processes"] or options["reload"])
        with logging_to(self.stdout, options["verbosity"], names_process=options["child"]):
            if is_parent:
                _supervise_processes(options)
            else:
                self._work(options)

    def _work(self, options: dict[str, Any]) -> None:
        handover = options["isolated"]
        with preflight.plain_errors():
            worker = Worker(
                threads=options["threads"],
                queues=options["queues"],
                once=options["once"],
                grace=options["grace"],
                isolated_as=handover and handover.worker_id,
            )
        connections.close_all()
        if self._is_own_process:
            gc.freeze()  # Or each full collection would stall the worker, walking all of Django.
            gc.set_threshold(max(gc.get_threshold()[0], OBJECTS_IN_A_BATCH))
        stopper = Stopper(worker, is_child=options["child"])
        if options["child"]:
            stopper.watch_parent()
        if options["reload"]:
            stopper.watch_code()
        file = options["heartbeat_file"]
        supervisor = Supervisor(worker, on_tick=file.touch) if file else Supervisor(worker)
        with on_signals(stopper.on_signal):
            exit = supervisor.run(handover)
        self._leave(exit, stopper)

    @property
    def _is_own_process(self) -> bool:
        return getattr(self, "_called_from_command_line", False)

    def _leave(self, exit: Exit, stopper: Stopper) -> None:
        must_not_wait = exit is Exit.CLOGGED or stuck_count() or stopper.code_has_changed
        if self._is_own_process and must_not_wait:
            # Python would wait for the helper threads of abandoned async code.
            logging.shutdown()
            sys.stdout.flush()
            if exit is Exit.CLOGGED and not stopper.is_child and not stopper.was_signalled:
                os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
            os._exit(RELOAD_STATUS if stopper.code_has_changed else exit is not Exit.STOPPED)
        if exit is not Exit.STOPPED:
            raise CommandError("The worker could not go on. The log above says why.")


def _tidy(options: dict[str, Any]) -> None:
    check_count(options["threads"], "--threads", most=10_000)
    if options["processes"] is not None:
        check_count(options["processes"], "--processes", most=1_000)
    options["grace"] = to_timedelta(options["grace"], "--grace").total_seconds()
    names = preflight.comma_separated(options["queues"])
    options["queues"] = sorted({check_name(name, "--queues") for name in names})
    if options["once"] and options["reload"]:
        raise CommandError("--once exits, while --reload waits for changes. Choose one of them.")
    if options["heartbeat_file"] is not None:
        options["heartbeat_file"] = HeartbeatFile(options["heartbeat_file"])
        options["heartbeat_file"].create()


def _supervise_processes(options: dict[str, Any]) -> None:
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise CommandError(
            "--processes and --reload start new interpreters, which need DJANGO_SETTINGS_MODULE."
        )
    connections.close_all()
    arguments = [
        "--child",
        f"--threads={options['threads']}",
        f"--queues={','.join(options['queues'])}",
        f"--grace={options['grace']:f}",
        f"--verbosity={options['verbosity']}",
        *(f"--{flag}" for flag in ("once", "reload") if options[flag]),
    ]
    size = options["processes"] or 1
    processes = ProcessSupervisor(
        size,
        arguments,
        once=options["once"],
        grace=options["grace"],
        heartbeat=options["heartbeat_file"],
    )
    with on_signals(processes.stop):
        went_well = processes.run()
    if not went_well:
        raise CommandError("A worker did not end well. The log above says why.")
