"""Many conversations with a slow model, on a default worker, beside the same without durability.

`--only` takes plain, streamed and chat.
"""

import re
import sys
from statistics import median

from django.db import transaction
from django.db.models import Max

from django_agents.database.clock import clock
from django_agents.models import WorkflowRun
from tests.benchmarks import conversations_work as work
from tests.benchmarks.harness import process_status
from tests.benchmarks.stopwatch import watch
from tests.support.processes import free_port
from tests.worker.test_connections import other_connections

STARTS = {
    "plain": lambda number: work.BenchAnswer.start(work.QUESTION),
    "streamed": lambda n: work.BenchListener(n).run_workflow(work.BenchAnswer, work.QUESTION),
    "chat": lambda number: work.BenchChat(number).ask(work.QUESTION),
}


def start_model(bench):
    bench.reset()
    port = free_port()
    model = bench.processes.start(sys.executable, "-m", "tests.benchmarks.slow_model", port, 3)
    model.wait_for_output("listening")
    return model, {"BENCH_MODEL_URL": f"http://127.0.0.1:{port}/v1", "PYDANTIC_AI_NO_BANNER": "1"}


def without_durability(bench, kind, count):
    _, env = start_model(bench)
    plain = bench.processes.start(sys.executable, "-m", work.__name__, count, kind, env=env)
    assert plain.wait(600) == 0, plain.output
    return map(float, re.search(r"took (\S+) (\S+)", plain.output).groups())


def durably(bench, kind, count):
    model, env = start_model(bench)
    worker = bench.start_worker(modules=work.MODULES, env=env, fork=False)
    connections = []

    def have_ended():
        connections.append(len(other_connections()))
        return not WorkflowRun.objects.unfinished().exists()

    STARTS[kind]("first")  # It pays for imports.
    watch(have_ended, [worker], tick=0.25)
    with transaction.atomic():
        for number in range(count):
            STARTS[kind](number)
    began, cpu = clock.now(), process_status(worker.pid)["cpu"]
    watch(have_ended, [worker], tick=0.25)
    runs = WorkflowRun.objects.filter(status="complete")
    assert runs.count() == count + 1, worker.output
    seconds = (runs.aggregate(at=Max("finished_at"))["at"] - began).total_seconds()
    in_flight = int(re.findall(r"peak (\d+)", model.output)[-1])
    return seconds, in_flight, max(connections), process_status(worker.pid)["cpu"] - cpu


def run(bench):
    count = bench.size(300)
    for kind in bench.choose(STARTS)[0]:
        trials = [
            (*without_durability(bench, kind, count), *durably(bench, kind, count))
            for _ in range(bench.repeats)
        ]
        bare, bare_cpu, seconds, in_flight, connections, cpu = map(
            median, zip(*trials, strict=True)
        )
        bench.report(
            f"{count} conversations, {kind}: durable / without durability",
            f"{seconds:.1f} / {bare:.1f} s = {seconds / bare:.2f}",
            target="at most 1.3",
            met=seconds <= 1.3 * bare,
        )
        bench.report("  their process's CPU, likewise", f"{cpu:.1f} / {bare_cpu:.1f} s")
        bench.report(
            "  most requests at the model at once, and most connections",
            f"{in_flight:.0f}, {connections:.0f}",
            target="all, and under 20",
            met=in_flight == count and connections < 20,
        )
