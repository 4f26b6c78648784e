"""Runs a bank under faults, on servers of its own, and checks the guarantees afterwards."""

import argparse
import math
import multiprocessing
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.chaos import report, stage

# Fewer kinds of fault apply to SQLite, and each of them takes longer.
SHARES = {"sqlite": 1, "postgresql": 2, "mysql": 2}
MOST_SHOWN = 30
UNITS_A_FAULT = 20


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    add = parser.add_argument
    add("--database", choices=SHARES, action="append", help="default: all three")
    add("--faults", type=positive, default=1000, help="in all (default: %(default)s)")
    add(
        "--units", type=positive, help=f"at least, in all (default: {UNITS_A_FAULT} for each fault)"
    )
    add("--workers", type=positive, default=4, help="default: %(default)s")
    add("--producers", type=positive, default=2, help="default: %(default)s")
    add("--worker-timeout", type=float, default=1.5, help="seconds (default: %(default)s)")
    add("--seed", type=int, default=1, help="of the orders and the faults, but not their timing")
    add("--seeds", type=positive, default=1, help="how many, from --seed on (default: %(default)s)")
    add("--only", metavar="KIND", help='one kind of fault, such as "worker frozen"')
    add("--no-fencing", dest="fencing", action="store_false", help="to see the checker fail")
    add("--logs", type=Path, help="keep them here (default: only after a violation)")
    return parser.parse_args()


def run_trial(database, options, units, faults, directory):
    print(f"{report.NAMES[database]}, seed {options.seed}: {faults:,} faults", flush=True)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = process.submit(stage.run, database, options, units, faults, directory).result()
    except Exception:  # The other trials of a long run are still worth having.
        result = report.Result(report.Tally({}, {}, {}), [traceback.format_exc()], 0)
    for violation in result.violations[:MOST_SHOWN]:
        print(f"  {violation}", flush=True)
    return result


def main():
    options = parse()
    shares = {database: SHARES[database] for database in options.database or SHARES}
    directory = options.logs or Path(tempfile.mkdtemp(prefix="chaos-"))
    totals = options.units or UNITS_A_FAULT * options.faults, options.faults
    trials = {database: [] for database in shares}
    for seed in range(options.seed, options.seed + options.seeds):
        seeded = argparse.Namespace(**vars(options) | {"seed": seed})
        for database, share in shares.items():
            sizes = [math.ceil(n * share / sum(shares.values()) / options.seeds) for n in totals]
            logs = directory / f"{database}-{seed}"
            trials[database].append(run_trial(database, seeded, *sizes, logs))
    results = {database: report.merged(some) for database, some in trials.items()}
    print(f"\n{report.table(results)}")
    is_violated = any(result.violations for result in results.values())
    if is_violated or options.logs:
        print(f"\nThe logs are in {directory}")
    else:
        shutil.rmtree(directory)
    return int(is_violated)


if __name__ == "__main__":
    sys.exit(main())
