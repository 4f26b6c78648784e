"""`manage.py pruneagents`: deletes finished work now."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from django_agents.core.durations import refuse_ambiguous, to_timedelta
from django_agents.core.options import check_choices
from django_agents.database.clock import clock
from django_agents.management.preflight import comma_separated, plain_errors, require_tables
from django_agents.retention import STATUSES, Cleanup, policy
from django_agents.retention.rules import Rule
from django_agents.retention.sweep import Sweep, preview, summary

# What fibers and schedules call the same thing.
SYNONYMS = {
    "completed": "complete",
    "failed": "errored",
    "cancelled": "terminated",
    "canceled": "terminated",
}
TERMINAL_SECONDS = 0.2
LOG_SECONDS = 5.0


class Command(BaseCommand):
    help = "Deletes finished work now. With no flags, it applies the retention policy."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--older-than",
            metavar="DURATION",
            help='Delete work that ended this long ago, such as "30 days", whatever its period.',
        )
        parser.add_argument(
            "--status",
            action="append",
            metavar="A,B",
            help=f"Only work in these statuses: {', '.join(STATUSES)}.",
        )
        parser.add_argument("--dry-run", action="store_true", help="Count, and delete nothing.")

    def handle(self, *args: Any, **options: Any) -> None:
        with plain_errors():
            make_rules = _rules_for(options["status"], options["older_than"])
            if options["dry_run"]:
                counts = preview(make_rules(), most=None)
                self.stdout.write(f"Would delete {summary(counts)}.")
                return
            sweep = Sweep()
            is_done = False
            with suppress(KeyboardInterrupt):
                self._run(sweep, make_rules, is_quiet=not options["verbosity"])
                is_done = True
        if options["verbosity"]:
            self.stdout.write(f"Deleted {summary(sweep.deleted)}.")
        if not is_done:
            raise CommandError("Interrupted. Run it again to delete the rest.", returncode=130)

    def _run(self, sweep: Sweep, make_rules: Callable[[], list[Rule]], is_quiet: bool) -> None:
        """A terminal gets one line that is rewritten, and a log gets a line now and then."""
        is_terminal = self.stdout.isatty()
        began = shown_at = time.monotonic()
        try:
            for _ in sweep.batches(make_rules):
                now = time.monotonic()
                if is_quiet or now - shown_at < (TERMINAL_SECONDS if is_terminal else LOG_SECONDS):
                    continue
                shown_at, total = now, sum(sweep.deleted.values())
                line = f"{total:,} deleted so far, {total / (now - began):,.0f} a second"
                self._show(f"\r\x1b[K{line}" if is_terminal else f"{line}\n")
        finally:
            if is_terminal and shown_at > began:
                self._show("\r\x1b[K")

    def _show(self, text: str) -> None:
        self.stdout.write(text, ending="")
        self.stdout.flush()


def _rules_for(status: str | list[str] | None, older_than: Any) -> Callable[[], list[Rule]]:
    names = [SYNONYMS.get(name.lower(), name) for name in comma_separated(status)]
    if status is not None and not names:  # An empty variable in a script must not mean "all".
        raise CommandError(f"--status is empty. Choose from {', '.join(STATUSES)}.")
    statuses = list(dict.fromkeys(check_choices(names, STATUSES, "--status")))
    refuse_ambiguous(older_than, "--older-than")
    age = None if older_than is None else to_timedelta(older_than, "--older-than")
    require_tables()
    if age is not None:
        return Cleanup(statuses or STATUSES, age).rules
    now = clock.now()
    return lambda: policy.automatic(now, statuses)
