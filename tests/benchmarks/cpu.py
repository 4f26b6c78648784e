"""Where the processor's time goes in the drain and the 500 workflows of `peers`.

    python -m tests.benchmarks cpu

PostgreSQL must run on this machine. SQLite's time is in that of the threads which call it.
"""

from statistics import median

from tests.benchmarks.arena import Arena
from tests.benchmarks.contenders.roster import OURS

DATABASES = ["postgresql", "sqlite"]
STEPS = 10


def run(bench):
    callbacks, runs = bench.size(5000), bench.size(500)
    cases = [
        ("callback", "drain", callbacks, "fill", {"count": callbacks}),
        ("step", "steps", runs * STEPS, "start_workflows", {"count": runs, "steps": STEPS}),
    ]
    with Arena(bench) as arena:
        for item, workload, count, action, arguments in cases:
            samples = []
            for _ in range(bench.repeats):
                with arena.site(OURS, action, **arguments) as site:
                    flags = arena.settings(OURS, workload)
                    samples.append(site.call("profile", count=count, **flags))
            for part in samples[0]:
                if micros := round(1e6 * median(sample.get(part, 0) for sample in samples)):
                    bench.report(f"A {item}: {part}", f"{micros} µs")
