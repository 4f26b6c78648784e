"""`manage.py runagents`: a worker, or a parent that keeps several running."""

import argparse
import gc
import logging
import os
import sys
from contextlib import nullcontext
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import connections

from django_agents.core.durations import to_timedelta
from django_agents.core.names import check_name
from django_agents.core.options import check_count
from django_agents.core.sizes import to_bytes
from django_agents.database import lifecycle, lost_replies
from django_agents.database.routing import connection
from django_agents.execution import thread_state
from django_agents.execution.executors.threads import stuck_count
from django_agents.execution.scoreboard import Scoreboard
from django_agents.management import preflight
from django_agents.management.console import logging_to
from django_agents.management.heartbeat_file import HeartbeatFile
from django_agents.management.metrics_port import counting
from django_agents.management.processes import RELOAD_STATUS, ProcessSupervisor
from django_agents.management.stopping import Stopper, on_signals, reset_signals_in_forks
from django_agents.management.succession import Succession
from django_agents.worker.children import Launcher
from django_agents.worker.isolated import IsolatedWorker
from django_agents.worker.limits import Limits
from django_agents.worker.supervisor import Exit, Supervisor
from django_agents.worker.worker import (
    DEFAULT_ASYNC_CONCURRENCY,
    DEFAULT_GRACE_SECONDS,
    DEFAULT_MAX_THREADS,
    DEFAULT_THREADS,
    OWN_CONNECTIONS,
    Worker,
)

# Collecting more often than this walks the objects of each batch of claims again and again.
OBJECTS_IN_A_BATCH = 20_000
SIZES = ("threads", "max_threads", "async_concurrency", "max_connections")
WORKER_OPTIONS = (*SIZES, "queues", "once", "grace")
COUNTS = {
    "threads": (1, 10_000),
    "max_threads": (1, 10_000),
    "async_concurrency": (1, 100_000),
    "processes": (1, 1_000),
    "max_jobs": (1, 10**12),
    "max_connections": (OWN_CONNECTIONS + 2, 100_000),
    "metrics_port": (1, 65_535),
}


class NotGiven(int):
    """A default, as opposed to the same number on the command line."""


class Command(BaseCommand):
    help = "Runs tasks, schedules, workflows and fibers. Start as many as you like."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--threads",
            type=int,
            default=NotGiven(DEFAULT_THREADS),
            metavar="N",
            help="Threads for sync jobs; fibers get as many again (default: %(default)s).",
        )
        parser.add_argument(
            "--max-threads",
            type=int,
            metavar="N",
            help=f"Use up to N while jobs take under a second (default: {DEFAULT_MAX_THREADS}, "
            "but no more than --threads if that is given, or on SQLite).",
        )
        parser.add_argument(
            "--async-concurrency",
            type=int,
            default=DEFAULT_ASYNC_CONCURRENCY,
            metavar="N",
            help="How many async jobs run at once (default: %(default)s).",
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
        parser.add_argument(
            "--max-memory", metavar="SIZE", help="Replace a process that has grown past, say, 500M."
        )
        parser.add_argument(
            "--max-jobs", type=int, metavar="N", help="Replace a process after N jobs."
        )
        parser.add_argument(
            "--max-connections",
            type=int,
            metavar="N",
            help="Database connections for each worker (default: 5, and 2 for each thread).",
        )
        parser.add_argument(
            "--metrics-port",
            type=int,
            metavar="N",
            help="Serve the counts of all this command's processes to Prometheus on this port.",
        )
        parser.add_argument(
            "--metrics-host",
            default="0.0.0.0",
            metavar="ADDRESS",
            help="The address for --metrics-port (default: %(default)s, which is all of them).",
        )
        for flag in ("--child", "--child-isolated", "--child-counts", "--isolate"):
            parser.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
        for flag in ("--child-working", "--child-retiring"):
            parser.add_argument(flag, action="append", default=[], help=argparse.SUPPRESS)
        parser.add_argument(
            "--child-scoreboard", dest="scoreboard", type=Scoreboard, help=argparse.SUPPRESS
        )
        parser.add_argument("--child-counted", type=Scoreboard, help=argparse.SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        with preflight.plain_errors():
            _tidy(options)
        preflight.require_real_threads()
        lifecycle.leave_pools()
        # An isolated process works on this thread, and watches it by itself.
        with nullcontext() if options["child_isolated"] else lost_replies.watching():
            self._run(options)

    def _run(self, options: dict[str, Any]) -> None:
        if not options["child_isolated"] and not options["child_working"]:
            preflight.require_tables()
            preflight.require_fit_server()
        connections.close_all()
        self._launcher = Launcher(options["verbosity"])
        if options["metrics_port"] is not None or options["child_counts"]:
            self._launcher.command.append("--child-counts")
        is_child = options["child"] or options["child_isolated"]
        needs_parent = options["processes"] or options["reload"] or options["limits"].flags
        with (
            logging_to(self.stdout, options["verbosity"], names_process=is_child),
            counting(options),
        ):
            if options["child_isolated"]:
                self._take_over_process()
                IsolatedWorker(options["scoreboard"], options["limits"]).run()
            elif needs_parent and not is_child:
                self._supervise(options)
            else:
                self._work(options)

    @property
    def _is_own_process(self) -> bool:
        return getattr(self, "_called_from_command_line", False)

    def _take_over_process(self) -> None:
        thread_state.find_locals()
        if self._is_own_process:
            lifecycle.cover_all_threads()
            reset_signals_in_forks()
            gc.freeze()  # Or each full collection would stall the worker, walking all of Django.
            gc.set_threshold(max(gc.get_threshold()[0], OBJECTS_IN_A_BATCH))

    def _work(self, options: dict[str, Any]) -> None:
        self._take_over_process()
        with preflight.plain_errors():
            own = {name: options[name] for name in (*WORKER_OPTIONS, "limits", "scoreboard")}
            worker = Worker(**own, launcher=self._launcher)
        worker.limits.warn_if_too_low()
        stopper = Stopper(worker, is_child=options["child"])
        if options["child"]:
            stopper.watch_parent()
        if options["reload"]:
            stopper.watch_code()
        succession = Succession(worker, self._parent(options), self._launcher, _flags(options))
        file = options["heartbeat_file"]

        def on_tick() -> None:
            succession.tick()
            if file is not None:
                file.touch()

        def on_signal() -> None:
            stopper.on_signal()
            succession.stop()

        can_be_replaced = self._is_own_process and self._launcher.can_find_settings
        replace = succession.begin if can_be_replaced else None
        with on_signals(on_signal):
            exit = Supervisor(worker, on_tick=on_tick, replace=replace).run(stopper.may_begin)
            succession.finish(goes_on=exit is Exit.STOPPED and not stopper.was_signalled)
        if self._is_own_process and (stuck_count() or stopper.code_has_changed):
            # Python would wait for the threads that abandoned code has started.
            logging.shutdown()
            sys.stdout.flush()
            os._exit(RELOAD_STATUS if stopper.code_has_changed else exit is not Exit.STOPPED)
        if exit is not Exit.STOPPED:
            raise CommandError("The worker could not go on. The log above says why.")

    def _supervise(self, options: dict[str, Any]) -> None:
        if not self._launcher.can_find_settings:
            raise CommandError(
                "--processes, --reload, --max-memory and --max-jobs start new interpreters, which "
                "need manage.py or DJANGO_SETTINGS_MODULE."
            )
        parent = self._parent(options, options["heartbeat_file"])
        parent.inherit(options["child_working"], options["child_retiring"])
        with on_signals(parent.stop):
            went_well = parent.run()
        if not went_well:
            raise CommandError("A worker did not end well. The log above says why.")

    def _parent(
        self, options: dict[str, Any], heartbeat: HeartbeatFile | None = None
    ) -> ProcessSupervisor:
        return ProcessSupervisor(
            options["processes"] or 1,
            self._launcher,
            ["--child", *_flags(options | {"heartbeat_file": None, "metrics_port": None})],
            once=options["once"],
            grace=options["grace"],
            keeps_spare=bool(options["limits"].flags) and not options["reload"],
            heartbeat=heartbeat,
        )


def _tidy(options: dict[str, Any]) -> None:
    if options["isolate"]:
        raise CommandError(
            "Isolation is chosen in the code: isolate = True on an agent or a workflow, or "
            "@options(isolate=True) on a task."
        )
    for name, (least, most) in COUNTS.items():
        if options[name] is not None:
            check_count(options[name], _flag(name), least, most)
    options["max_threads"] = _max_threads(options["threads"], options["max_threads"])
    memory = options["max_memory"]
    size = None if memory is None else to_bytes(memory, "--max-memory")
    options["limits"] = Limits(options["max_jobs"], size)
    options["grace"] = to_timedelta(options["grace"], "--grace").total_seconds()
    names = preflight.comma_separated(options["queues"])
    options["queues"] = sorted({check_name(name, "--queues") for name in names})
    if options["once"] and options["reload"]:
        raise CommandError("--once exits, while --reload waits for changes. Choose one of them.")
    if options["heartbeat_file"] is not None:
        options["heartbeat_file"] = HeartbeatFile(options["heartbeat_file"])
        options["heartbeat_file"].create()


def _max_threads(threads: int, given: int | None) -> int:
    if given is None:
        may_grow = isinstance(threads, NotGiven) and connection().vendor != "sqlite"
        return DEFAULT_MAX_THREADS if may_grow else threads
    if given < threads:
        raise CommandError(f"--max-threads is {given}, which is below --threads ({threads}).")
    return given


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _flags(options: dict[str, Any]) -> list[str]:
    """What gives another process these options."""
    values = {name: options[name] for name in SIZES}
    values["queues"], values["grace"] = ",".join(options["queues"]), f"{options['grace']:f}"
    values["heartbeat_file"] = options["heartbeat_file"] and options["heartbeat_file"].path
    if options["metrics_port"] is not None:
        values |= {name: options[name] for name in ("metrics_port", "metrics_host")}
    return [
        *(f"{_flag(name)}={value}" for name, value in values.items() if value is not None),
        *(_flag(name) for name in ("once", "reload") if options[name]),
        *options["limits"].flags,
    ]
