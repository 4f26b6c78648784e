"""This app beside DBOS, Absurd, Procrastinate, django-tasks-db, Huey and Celery.

    python -m tests.benchmarks peers
    python -m tests.benchmarks peers --database postgresql --only steps,ours --set ours.threads=16

`--only` takes workloads (the keys of `WORKLOADS`), contenders (those of `contenders/roster.py`) or
both. `--set` changes what the roster gives a contender.
A target is judged only if all its rivals have run.

Everyone gets one worker, the same bodies, a fresh copy of a database that was filled
beforehand, and commits that wait for the disk. A rate is timed from the start of the first body to
the commit of the last outcome; a delay, from just before the client's call to the start of the
body. Every body must run exactly once. The contenders take turns, and a figure is a median.

The figures also go to build/benchmarks/peers-<database>.json, which `chart.py` draws.
"""

import json
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from statistics import median

from tests.benchmarks import workloads
from tests.benchmarks.arena import Arena, alternate
from tests.benchmarks.chart import figures_path, format_figure
from tests.benchmarks.contenders.roster import CONTENDERS, OURS
from tests.benchmarks.peers_venv import pinned_versions

DATABASES = ["postgresql", "sqlite"]


@dataclass(frozen=True)
class Workload:
    title: str
    measure: Callable
    size: int
    unit: str

    @property
    def more_is_better(self):
        return self.unit.endswith("/s")


@dataclass(frozen=True)
class Target:
    """Be `times` as fast as the best of `rivals`. `others` are measured, and only shown."""

    times: float = 1
    rivals: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    below: float | None = None  # A limit on the figure itself, in place of rivals.
    repeats: int | None = None


WORKLOADS = {
    "drain": Workload("Drain {:,} due callbacks", workloads.drain_rate, 5000, "/s"),
    "keyed": Workload("Drain {:,} callbacks with keys", workloads.keyed_rate, 5000, "/s"),
    "ordinary": Workload("{:,} ordinary jobs, by default", workloads.ordinary_rate, 1500, "/s"),
    "awaiting": Workload("{:,} async jobs of 1 s", workloads.awaiting_rate, 2000, "/s"),
    "steps": Workload("{:,} workflows of 10 steps", workloads.step_rate, 500, "steps/s"),
    "long": Workload("One workflow of {:,} steps", workloads.step_milliseconds, 1000, "ms a step"),
    "start": Workload(
        "Enqueue to start, idle worker", workloads.start_delay, workloads.PINGS, "ms"
    ),
    "idle": Workload("Processor use over {} idle seconds", workloads.idle_cpu_percent, 10, "%"),
    "resume": Workload("Event to resume", workloads.resume_delay, workloads.PINGS, "ms"),
    "enqueue": Workload("Enqueue {:,}, a commit each", workloads.enqueue_rate, 1000, "/s"),
}
TARGETS = {
    # Huey loses the running job in a crash, so it is a rival only on SQLite, which has few.
    "postgresql": {
        "drain": Target(10, ("dbos", "absurd", "procrastinate", "django-tasks-db"), ("huey",)),
        "keyed": Target(10, ("dbos",)),
        "ordinary": Target(1, ("celery", "dbos")),
        "awaiting": Target(2, ("dbos", "procrastinate")),
        "steps": Target(5, ("dbos", "absurd")),
        "long": Target(1.5, ("dbos", "absurd"), ("bare",)),
        "start": Target(1.5, ("procrastinate",), ("huey", "bare")),
        "idle": Target(below=1, repeats=1),
        "resume": Target(1.5, ("dbos", "absurd"), ("bare",)),
        "enqueue": Target(1, ("absurd", "django-tasks-db", "procrastinate"), ("huey", "bare")),
    },
    "sqlite": {
        "drain": Target(2.5, ("huey", "django-tasks-db")),
        "steps": Target(8, ("dbos",)),
    },
}


def run(bench):
    chosen_workloads, chosen_contenders = bench.choose(WORKLOADS, CONTENDERS)
    rows = []
    with Arena(bench) as arena:
        with arena.database() as database:
            facts = database.describe()
        print(f"  {', '.join(f'{name} {value}' for name, value in facts.items())}")
        for name, target in TARGETS[bench.vendor].items():
            lineup = [OURS.name, *target.rivals, *target.others]
            lineup = [entrant for entrant in lineup if entrant in chosen_contenders]
            if name in chosen_workloads and lineup:
                rows.append(measure(arena, name, target, lineup))
                show(bench, rows[-1])
    print()
    for row in rows:
        row["verdict"] = judge(bench, row, TARGETS[bench.vendor][row["workload"]])
    save(bench, facts, rows)


def measure(arena, name, target, lineup):
    bench, workload = arena.bench, WORKLOADS[name]
    trials, results = {}, {}
    for entrant in lineup:
        contender = CONTENDERS[entrant]
        settings = arena.settings(contender, name)
        size = bench.size(workload.size * settings.pop("share", 1))
        trials[entrant] = partial(workload.measure, arena, contender, settings, size)
        results[entrant] = {"title": contender.title, "settings": settings, "size": size}
    for entrant, runs in alternate(target.repeats or bench.repeats, trials).items():
        results[entrant] |= {"median": median(runs), "runs": runs}
    size = bench.size(workload.size)
    return {
        "workload": name,
        "title": workload.title.format(size),
        "size": size,
        "unit": workload.unit,
        "more_is_better": workload.more_is_better,
        "results": results,
    }


def lead_over(row, peer):
    """How many times as fast as `peer` this app is."""
    ratio = row["results"][OURS.name]["median"] / row["results"][peer]["median"]
    return ratio if row["more_is_better"] else 1 / ratio


def show(bench, row):
    print(f"\n  {row['title']}")
    for name, result in row["results"].items():
        notes = [f"{key}={value}" for key, value in result["settings"].items()]
        notes += [f"size {result['size']:,}"] * (result["size"] != row["size"])
        is_compared = name != OURS.name and OURS.name in row["results"]
        lead = f"ours {lead_over(row, name):.2f}x" if is_compared else ""
        figure = format_figure(result["median"], row["unit"])
        runs = " ".join(format_figure(figure) for figure in result["runs"])
        line = f"    {result['title']:<16}{figure:>16}  {lead:<13} {f'({runs})':<24}"
        print(f"{line} {', '.join(notes)}".rstrip(), flush=True)


def judge(bench, row, target):
    results = row["results"]
    if not {OURS.name, *target.rivals} <= results.keys():
        return None
    if target.below is None:
        best = min(target.rivals, key=partial(lead_over, row))
        lead = lead_over(row, best)
        figure, wanted = f"{lead:.2f}x {results[best]['title']}", f"at least {target.times:g}x"
        met = lead >= target.times
    else:
        own = results[OURS.name]["median"]
        figure, wanted = format_figure(own, row["unit"]), f"under {target.below:g}{row['unit']}"
        met = own < target.below
    bench.report(row["title"], figure, target=wanted, met=met)
    return {"figure": figure, "target": wanted, "met": met}


def save(bench, facts, rows):
    """A partial run has a file of its own, so that tuning never overwrites the full figures."""
    versions = pinned_versions() | {OURS.distribution: version(OURS.distribution)}
    is_full = bench.scale == 1 and bench.repeats >= 5 and not (bench.only or bench.overrides)
    figures = {
        "database": bench.vendor,
        "database_settings": facts,
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "repeats": bench.repeats,
        "versions": {name: versions[each.distribution] for name, each in CONTENDERS.items()},
        "workloads": rows,
    }
    path = figures_path(bench.vendor, is_full)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(figures, indent=2) + "\n")
    print(f"\n  Figures: {os.path.relpath(path)}")
