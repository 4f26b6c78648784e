"""What happens as the tables, the backlog and the number of workers grow. PostgreSQL only.

    python -m tests.benchmarks growth --only million,burst

`--only` takes million, callbacks, steps, rounds, children, one-agent, burst and workers. Runs are
timed and checked as in `peers`. Workers have their default settings, unless `--set ours.threads=N`
says otherwise.
"""

import sys
from collections import Counter
from functools import partial
from statistics import median

from django_agents.models import Alarm, StepRecord
from django_agents.queue.models import State
from tests.benchmarks import ballast, workloads
from tests.benchmarks.arena import Arena, alternate, medians
from tests.benchmarks.contenders.roster import CONTENDERS, OURS
from tests.benchmarks.stopwatch import wait_for_bodies, watch
from tests.benchmarks.workloads import PINGS, WARM_UP

ALARMS = Alarm._meta.db_table
STEPS = StepRecord._meta.db_table
# The quickest of the peers that keep a job through a crash.
BEST_PEERS = ["dbos", "absurd"]


def at_least(bench, what, ratio, limit):
    bench.report(what, f"{ratio:.2f}x", target=f"at least {limit:g}x", met=ratio >= limit)


def at_most(bench, what, ratio, limit):
    bench.report(what, f"{ratio:.2f}x", target=f"at most {limit:g}x", met=ratio <= limit)


def million(bench, arena, settings):
    rows, count = bench.size(1_000_000), bench.size(5000)

    def drain_rate(site):
        site.new_tally()
        site.call("fill", count=count)
        return site.finish(count, [site.start_worker(settings)]).rate

    def start_delay(site):
        site.new_tally()
        return workloads.start_delay_at(site, settings, bench.size(PINGS))

    # Both databases serve every repeat, since a million rows are slow to copy.
    with arena.site(OURS) as empty, arena.site(OURS) as full:
        ballast.load(full, rows)
        delays, rates = (
            medians(bench.repeats, {"empty": partial(trial, empty), "full": partial(trial, full)})
            for trial in (start_delay, drain_rate)
        )
    beside = f"beside {rows:,} schedules and as many runs"
    bench.report("Drain, empty database", f"{rates['empty']:,.0f}/s")
    at_least(bench, f"Drain {beside}", rates["full"] / rates["empty"], 0.8)
    bench.report("Start delay, empty database", f"{delays['empty']:.1f} ms")
    at_most(bench, f"Start delay {beside}", delays["full"] / delays["empty"], 1.2)


def tenfold(bench, what, size, trial):
    """Reports the times, and returns the worker's peak memory at each size."""
    sizes = (size, 10 * size)
    runs = alternate(bench.repeats, {size: partial(trial, size) for size in sizes})
    small, large = (median(run.seconds for run in runs[size]) for size in sizes)
    bench.report(f"{size:,} {what}, and ten times as many", f"{small:.2f} s, {large:.2f} s")
    at_most(bench, f"Time for ten times the {what}", large / small, 12)
    return [median(run.peak_memory for run in runs[size]) for size in sizes]


def callbacks(bench, arena, settings):
    trial = partial(workloads.drain, arena, OURS, settings)
    small, large = tenfold(bench, "callbacks", bench.size(5000), trial)
    bench.report("The worker's peak memory", f"{small:.0f} MiB, {large:.0f} MiB")
    at_most(bench, "Memory for ten times the backlog", large / small, 1.1)


def steps(bench, arena, settings):
    trial = partial(workloads.workflows, arena, OURS, settings, 1)
    tenfold(bench, "steps in one run", bench.size(1000), trial)


def rounds(bench, arena, settings):
    """Each delay is the median of the rounds around the one that it is named after."""
    half, dbos = PINGS // 2, CONTENDERS["dbos"]
    middles = (half, max(bench.size(2000), 3 * half))
    timed = [number for middle in middles for number in range(middle - half, middle + half)]
    count = timed[-1] + 1

    def talk(contender, settings, is_async):
        with arena.site(contender) as site:
            worker = site.start_worker(settings)
            sent = site.call("talk", rounds=count, is_async=is_async, timed=timed, beside=[worker])
            entries = site.finish(count, [worker]).entries
            rows = site.database.rows_read(STEPS) if contender is OURS else 0
        delays = (workloads.median_delay(part, entries) for part in (sent[:PINGS], sent[PINGS:]))
        return *delays, rows / count

    trials = {
        "async": partial(talk, OURS, settings, True),
        "plain": partial(talk, OURS, settings, False),
        "plain and cold": partial(talk, OURS, settings | {"warm_runs": 0}, False),
        "DBOS, async": partial(talk, dbos, arena.settings(dbos, "resume"), True),
        "DBOS, plain": partial(talk, dbos, arena.settings(dbos, "resume"), False),
    }
    early, late, rows = {}, {}, {}
    for name, runs in alternate(bench.repeats, trials).items():
        early[name], late[name], rows[name] = map(median, zip(*runs, strict=True))
        what = f"Event to step in rounds {middles[0]} and {middles[1]:,}, {name}"
        bench.report(what, f"{early[name]:.1f} ms, {late[name]:.1f} ms")
    best = min(late["DBOS, async"], late["DBOS, plain"])
    at_least(bench, "Async, late, against the quicker of DBOS's", best / late["async"], 1.5)
    at_most(bench, "Async, late against early", late["async"] / early["async"], 1.2)
    delay = late["plain"]
    bench.report("Plain, late", f"{delay:.1f} ms", target="under 20 ms", met=delay < 20)
    what = "Step rows read, on average over all rounds"
    for name in ("async", "plain"):  # A round adds two, and each may be looked up to be changed.
        bench.report(f"{what}, {name}", f"{rows[name]:.1f}", target="under 5", met=rows[name] < 5)
    bench.report(f"{what}, plain and cold", f"{rows['plain and cold']:.1f}")


def children(bench, arena, settings):
    def family(count, **kind):
        with arena.site(OURS) as site:
            worker = site.start_worker(settings)
            site.call("raise_children", count=count, **kind, beside=[worker])
            return site.finish(count + 1, [worker])

    for parent, is_async in [("awaited in turn", False), ("gathered", True)]:
        for ending, are_held in [("at once", False), ("singly", True)]:
            trial = partial(family, is_async=is_async, are_held=are_held)
            tenfold(bench, f"children {parent}, ending {ending}", bench.size(80), trial)


def one_agent(bench, arena, settings):
    count = bench.size(5000)

    def in_order():
        with arena.site(OURS, "burst", count=count) as site:
            finish = site.finish(count, [site.start_worker(settings)])
        check_order([entry.number for entry in finish.entries], first=0)
        return finish.rate

    peers = [CONTENDERS[name] for name in BEST_PEERS]
    trials = {
        peer.title: partial(workloads.drain_rate, arena, peer, arena.settings(peer, "drain"), count)
        for peer in peers
    }
    rates = medians(bench.repeats, {OURS.title: in_order} | trials)
    best = max(trials, key=rates.get)
    bench.report(f"{count:,} callbacks on one agent, in order", f"{rates[OURS.title]:,.0f}/s")
    at_least(bench, f"Against {best}, unordered", rates[OURS.title] / rates[best], 1)


def check_order(numbers, first):
    for expected, number in enumerate(numbers, first):
        assert number == expected, f"Callback {number} ran in the place of {expected}."


def burst(bench, arena, settings):
    # Never so small that it is gone before the pings are.
    count, pings = max(bench.size(100_000), 20_000), bench.size(PINGS)
    first = WARM_UP + pings  # The busy agent's bodies are numbered after the pings.

    def beside_burst():
        with arena.site(OURS, "burst", count=count, first=first) as site:
            worker = site.start_worker(settings)
            wait_for_bodies(site.tally, 1, [worker])
            # Taken in: its callbacks have left the line. Its lane's turn is not one of them.
            line = f"SELECT 1 FROM {ALARMS} WHERE stage = {State.READY} AND callback > '' LIMIT 1"
            watch(lambda: not site.database.query(line), [worker], site.tally.__len__, tick=0.1)
            sent = site.call("ping", first=0, count=first, beside=[worker])
            others = f"SELECT 1 FROM {ALARMS} WHERE agent_name LIKE 'agent-%' LIMIT 1"
            watch(lambda: not site.database.query(others), [worker], site.tally.__len__, tick=0.1)
            worker.kill()
            entries = site.tally.entries()
        busy = [entry.number for entry in entries if entry.number >= first]
        site.tally.check_once_each(range(first + len(busy)))
        check_order(busy, first)
        assert len(busy) < count, "The burst was over before the pings were. Raise --scale."
        return workloads.median_delay(sent[-pings:], entries)

    idle = partial(workloads.start_delay, arena, OURS, settings, pings)
    delays = medians(bench.repeats, {"idle": idle, "busy": beside_burst})
    bench.report("Start delay, idle", f"{delays['idle']:.1f} ms")
    ratio = delays["busy"] / delays["idle"]
    at_most(bench, f"Start delay beside an agent with {count:,} due", ratio, 3)


def workers(bench, arena, settings):
    each = bench.size(320)  # Two seconds' work for a worker of eight threads.

    def drain_with(count):
        with arena.site(OURS) as site:
            started = [site.start_worker(settings) for _ in range(count)]
            for worker in started:
                worker.wait_for_output("started", timeout=120)
            site.call("fill", count=count * each, callback="note_and_wait")
            finish = site.finish(count * each, started)
        done_by = Counter(entry.pid for entry in finish.entries)
        return finish.rate, min(done_by[worker.pid] for worker in started) / each

    runs = alternate(bench.repeats, {count: partial(drain_with, count) for count in (1, 2, 4, 8)})
    alone = median(rate for rate, _ in runs.pop(1))
    bench.report("One worker, bodies that wait 50 ms", f"{alone:,.0f}/s")
    for count, results in runs.items():
        rate, least = map(median, zip(*results, strict=True))
        at_least(bench, f"{count} workers, against linear", rate / (count * alone), 0.85)
        at_least(bench, f"{count} workers, the smallest share against an even one", least, 0.8)


PARTS = {
    "million": million,
    "callbacks": callbacks,
    "steps": steps,
    "rounds": rounds,
    "children": children,
    "one-agent": one_agent,
    "burst": burst,
    "workers": workers,
}


def run(bench):
    if bench.vendor != "postgresql":
        sys.exit("This benchmark runs on PostgreSQL only.")
    [chosen] = bench.choose(PARTS)
    with Arena(bench) as arena:
        for name in chosen:
            PARTS[name](bench, arena, arena.settings(OURS, "defaults"))
