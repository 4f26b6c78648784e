"""Limits and fairness. `--only` takes share, held and flood."""

import time
from statistics import median

from django.db import transaction

from django_agents import Limit
from django_agents.core.limits import check_rate
from django_agents.models import Alarm
from django_agents.queue.models import State
from tests.benchmarks.flow_work import BODY_SECONDS, MODULES, BenchFlow, BenchFlowRun
from tests.benchmarks.stopwatch import wait_for_bodies, watch
from tests.benchmarks.tally import Tally


def start(bench, count=1):
    tally = Tally.create(bench.directory)
    options = {"modules": MODULES, "env": tally.environment, "fork": False}
    return [bench.start_worker(**options) for _ in range(count)], tally


def share(bench):
    """From the first start to the one that opens the last period."""
    for rate in ("5/s", "50/s", "200/s", "100/5s"):
        bench.reset()
        starts, seconds = check_rate(rate)
        periods = max(bench.size(10 / seconds), 2)
        workers, tally = start(bench, 2)
        count = starts * (periods + 1)
        BenchFlow().queue_many("note", range(count), limit=Limit(rate, rate))
        wait_for_bodies(tally, count, workers)
        times = [entry.at for entry in tally.entries()]
        used = periods * seconds / (times[-starts] - times[0])
        closest = min(b - a for a, b in zip(times, times[starts:], strict=False))
        bench.report(
            f"A backlog at {rate}, on two workers: share of the rate, closest period",
            f"{used:.0%}, {closest:.3f} s",
            target=f"90%, {seconds:g} s",
            met=used >= 0.9 and closest >= seconds,
        )


def delays(tally, workers, name, count, pause):
    """Of single jobs, from the call to the body."""
    found = []
    for number in range(-1, -count - 1, -1):
        time.sleep(pause)
        known, began = len(tally), time.monotonic()
        BenchFlow(name).queue("note", number)

        def ran(known=known, number=number):
            return len(tally) > known and [one for one in tally.entries() if one.number == number]

        watch(ran, workers, tick=0.02)
        found.append(ran()[-1].at - began)
    return found


def held(bench):
    keys = bench.size(10_000)
    workers, tally = start(bench)
    idle = median(delays(tally, workers, "free", 50, 0.05))
    bench.reset()
    limit = Limit("held", rate="1/hour")
    with transaction.atomic():
        for key in range(keys):
            BenchFlow(key).queue_many("note", [0] * 11, limit=limit.per(key))
    workers, tally = start(bench)
    began, others = time.monotonic(), Alarm.objects.exclude(state=State.LIMITED)
    wait_for_bodies(tally, keys, workers)
    watch(lambda: not others.exists(), workers, others.count, tick=0.5)
    what = f"{keys * 10:,} jobs held over {keys:,} keys"
    bench.report(
        f"{what}: time to start one of each key, and hold the rest",
        f"{time.monotonic() - began:.0f} s",
    )
    beside = median(delays(tally, workers, "free", 50, 0.05))
    bench.report(
        f"{what}: delay of a free job, and when idle",
        f"{beside * 1000:.1f}, {idle * 1000:.1f} ms",
        target="twice",
        met=beside <= 2 * idle,
    )


def flood(bench):
    for kind, count, body in [("callbacks", 5000, BODY_SECONDS), ("runs", 500, 4 * BODY_SECONDS)]:
        bench.reset()
        with transaction.atomic():
            if kind == "runs":
                for _ in range(count):
                    BenchFlow("flood").run_workflow(BenchFlowRun)
            else:
                BenchFlow("flood").queue_many("work", [0] * count)
        workers, tally = start(bench)
        wait_for_bodies(tally, 1, workers)
        found = delays(tally, workers, "other", 10, 0.1)
        assert Alarm.objects.count() > count / 10, "The flood was over too soon."
        bench.report(
            f"Beside one instance's {count:,} {kind}: delay of another's job, median / worst",
            f"{median(found):.2f} / {max(found):.2f} s",
            target=f"{1 + body:g} s",
            met=max(found) <= 1 + body,
        )


def run(bench):
    parts = {"share": share, "held": held, "flood": flood}
    for name in bench.choose(list(parts))[0]:
        bench.reset()
        parts[name](bench)
