"""`manage.py agentstatus`: prints the health of the workers and queues."""

import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from django_agents import health
from django_agents.core.durations import describe, refuse_ambiguous
from django_agents.core.names import printable
from django_agents.core.options import check_period
from django_agents.database.querysets import MOST_COUNTED
from django_agents.health.queues import OVERDUE
from django_agents.management.console import encodable
from django_agents.management.preflight import plain_errors, require_tables

MOST_NAMED = 5


class Command(BaseCommand):
    help = "Shows the live workers, how late work is, what has failed and what waits for people."
    # A probe runs this every few seconds, and a parser reads what it prints.
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print one JSON object.")
        parser.add_argument(
            "--check",
            action="store_true",
            help="Exit with status 1 if no worker is alive, a queue or an instance is late, or a "
            "recurring schedule keeps failing.",
        )
        parser.add_argument(
            "--late",
            default=describe(OVERDUE),
            metavar="DURATION",
            help="How long work may be overdue before that is a problem (default: %(default)s).",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        with plain_errors():
            refuse_ambiguous(options["late"], "--late")
            late = check_period(options["late"], "--late")
        require_tables()
        now = health.snapshot()
        problems = list(_problems(now, late))
        if options["json"]:
            self.stdout.write(json.dumps(_as_json(now, problems), indent=2))
        elif options["verbosity"]:
            for line in _as_lines(now):
                self.stdout.write(encodable(printable(line), self.stdout))
            for problem in [] if options["check"] else problems:
                self.stdout.write(self.style.WARNING(encodable(problem, self.stdout)))
        if options["check"] and problems:
            raise CommandError(" ".join(problems))


def _problems(now: health.Snapshot, late: timedelta) -> Iterator[str]:
    if all(worker.is_isolated for worker in now.workers):
        yield "No worker is alive. Start one with `manage.py runagents`."
    for queue in now.queues:
        if queue.lateness > late:
            cause = "" if queue.workers else ", and no live worker takes it"
            yield f'The queue "{printable(queue.name)}" is {_roughly(queue.lateness)} late{cause}.'
    behind = [instance for instance in now.instances if instance.lateness > late]
    for instance in behind[:MOST_NAMED]:
        yield f"The instance {instance.address} is {_roughly(instance.lateness)} behind."
    if more := behind[MOST_NAMED:]:
        yield f"Other instances are over {describe(late)} behind too: {len(more):,}."
    for failing in now.keep_failing:
        others = f", on {_count(failing.count)} instances" if failing.count > 1 else ""
        yield f"The schedule of {printable(failing.name)} keeps failing{others}."


def _as_lines(now: health.Snapshot) -> Iterator[str]:
    yield f"Live workers: {len(now.workers)}"
    for worker in now.workers:
        queues = f"queues {', '.join(worker.queues)}" if worker.queues else "all queues"
        age = _roughly(now.taken_at - worker.beat_at)
        yield f"  {worker}: {worker.threads} threads, {queues}, last heard {age} ago"
    yield f"Running: {_count(now.running)}"
    if now.orphaned:
        yield f"Left by dead workers: {_count(now.orphaned)}"
    yield f"Due: {_count(sum(queue.due for queue in now.queues))}"
    for queue in now.queues:
        state = "paused" if queue.paused_at else f"the oldest {_roughly(queue.lateness)} late"
        yield f"  {queue.name}: {_count(queue.due)}, {state}"
    yield f"Paused queues: {len(now.paused_queues)}"
    for queue in now.paused_queues:
        yield f"  {queue.name}: for {_roughly(now.taken_at - (queue.paused_at or now.taken_at))}"
    yield f"Instances with waiting callbacks: {len(now.instances):,}"
    for instance in now.instances[:MOST_NAMED]:
        waiting, late = _count(instance.count_waiting()), _roughly(instance.lateness)
        yield f"  {instance.address}: {waiting}, the oldest {late} late"
    yield f"Waiting for limits: {_count(now.waiting_for_limits)}"
    yield f"Put off: {_count(sum(work.count for work in now.put_off))}"
    for work in now.put_off:
        yield f"  {_count(work.count)}, such as {work.example}: {work.because}"
    yield f"Runs errored in the last day: {_count(now.errored_runs)}"
    yield f"Fibers errored in the last day: {_count(now.errored_fibers)}"
    yield f"Tasks errored in the last day: {_count(now.errored_tasks)}"
    yield f"Failed schedules: {_count(now.failing_schedules)}"
    yield f"Pending approvals: {_count(now.pending_approvals)}"


def _as_json(now: health.Snapshot, problems: list[str]) -> dict[str, Any]:
    return {
        "ok": not problems,
        "problems": problems,
        "taken_at": now.taken_at.isoformat(),
        "workers": [
            {
                "host": worker.host,
                "pid": worker.pid,
                "threads": worker.threads,
                "queues": worker.queues,
                "started_at": worker.started_at.isoformat(),
                "heartbeat_at": worker.beat_at.isoformat(),
            }
            for worker in now.workers
        ],
        "running": now.running,
        "orphaned": now.orphaned,
        "queues": [
            {
                "name": queue.name,
                "due": queue.due,
                "oldest_due_at": queue.oldest_due_at and queue.oldest_due_at.isoformat(),
                "late_seconds": queue.lateness.total_seconds(),
                "workers": queue.workers,
                "paused": queue.paused_at is not None,
            }
            for queue in now.queues
        ],
        "paused_queues": [
            {"name": queue.name, "paused_at": queue.paused_at and queue.paused_at.isoformat()}
            for queue in now.paused_queues
        ],
        "instances": [
            {
                "agent": instance.address.label,
                "name": instance.address.name,
                "due": instance.count_waiting(),
                "late_seconds": instance.lateness.total_seconds(),
            }
            for instance in now.instances[:MOST_NAMED]
        ],
        "put_off": [
            {"because": work.because, "count": work.count, "example": work.example}
            for work in now.put_off
        ],
        "waiting_for_limits": now.waiting_for_limits,
        "errored_runs": now.errored_runs,
        "errored_fibers": now.errored_fibers,
        "errored_tasks": now.errored_tasks,
        "failed_schedules": now.failed_schedules,
        "failing_schedules": now.failing_schedules,
        "pending_approvals": now.pending_approvals,
    }


def _count(count: int) -> str:
    return f"{count:,}{'+' if count >= MOST_COUNTED else ''}"


def _roughly(duration: timedelta) -> str:
    seconds = max(int(duration.total_seconds()), 0)
    return describe(timedelta(seconds=seconds if seconds < 600 else seconds - seconds % 60))
