"""Ten minutes of steady load while an old transaction keeps PostgreSQL from removing dead rows.

    python -m tests.benchmarks old_transaction

A client keeps 5,000 callbacks waiting, so the rate is the most that one worker can do beside it.
`make bench` runs this only when it is named.
"""

import sys
import time
from contextlib import closing

from django_agents.models import Alarm
from tests.benchmarks.arena import Arena
from tests.benchmarks.contenders.roster import OURS
from tests.benchmarks.stopwatch import wait_for_bodies, watch

ON_REQUEST = True

ALARMS = Alarm._meta.db_table
PERIODS = 10


def run(bench):
    if bench.vendor != "postgresql":
        sys.exit("This benchmark runs on PostgreSQL only.")
    period, stop = 60 * bench.scale, bench.directory / "stop"
    with Arena(bench) as arena, arena.site(OURS) as site:
        bench.report("autovacuum", site.database.describe()["autovacuum"])
        worker = site.start_worker(arena.settings(OURS, "defaults"))
        feeder = site.start("feed", backlog=5000, until=str(stop))
        wait_for_bodies(site.tally, 1000, [worker, feeder])

        def report_rate(what, seconds, first=None):
            done, started = len(site.tally), time.monotonic()
            ended = watch(
                lambda: time.monotonic() > started + seconds,
                [worker, feeder],
                site.tally.__len__,
                tick=0.1,
            )
            rate = (len(site.tally) - done) / (ended - started)
            [(size,)] = site.database.query(f"SELECT pg_total_relation_size('{ALARMS}')")
            figure = f"{rate:,.0f}/s, {rate / (first or rate):.0%}"
            bench.report(f"{what}; alarms take {size / 2**20:,.0f} MiB", figure)
            return rate

        before, rates = report_rate("Before", period), []
        with closing(site.database.connect()) as old:
            old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            old.execute("SELECT 1")  # Takes the snapshot.
            for count in range(1, PERIODS + 1):
                rates.append(report_rate(f"Open for {count * period:g} s", period, before))
        kept = min(rates) / before
        bench.report("The worst minute", f"{kept:.0%}", target="at least 60%", met=kept >= 0.6)
        report_rate("Once it has ended", period / 2, before)
        site.database.query(f"VACUUM {ALARMS}")
        report_rate("After VACUUM", period / 2, before)

        stop.touch()
        site.finish(site.result_of(feeder, [worker]), [worker])
