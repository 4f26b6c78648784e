"""Times this app's workers on the benchmark's own database."""

from django_agents.models import Schedule, WorkflowRun
from django_agents.models.alarm import Stage
from tests.benchmarks import noops
from tests.benchmarks.stopwatch import time_to_finish
from tests.benchmarks.tally import Tally


def start_worker(bench, tally, *arguments, **options):
    return bench.start_worker(
        *arguments, modules=[noops.__name__], env=tally.environment, **options
    )


def has_unfinished():
    """Schedules for the future do not count."""
    under_way = Schedule.objects.filter(stage__in=[Stage.READY, Stage.BLOCKED, Stage.CLAIMED])
    return under_way.exists() or WorkflowRun.objects.unfinished().exists()


def drain(bench, count):
    """Start a worker on the `count` bodies that are due. Returns its seconds, and the tally."""
    tally = Tally(bench.directory)
    worker = start_worker(bench, tally, wait=False)
    return time_to_finish(tally, count, [worker], has_unfinished), tally
